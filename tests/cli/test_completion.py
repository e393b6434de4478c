import pytest
from click.testing import CliRunner

from mmfit.cli import main
from mmfit.cli.program import COMMANDS


@pytest.mark.parametrize(
    'typed, offered',
    [
        ('', [f'plain,{name}' for name in COMMANDS]),
        ('c', ['plain,compare', 'plain,check']),
        ('--v', ['plain,--version']),
        ('fit a.py --fas', ['plain,--fastest']),
        ('fit a.py --batch max --gpu A100', ['plain,a100-40gb', 'plain,a100-80gb']),
        ('compare a.py --gpu l4 --gpu t4', ['plain,t4']),
        ('diagnose a.log --gpu cards/', ['file,cards/']),
        ('fit a.py --cfg-options a=1 b=2 --with che', ['plain,checkpoint']),
        ('fit a.py --without amp,fre', ['plain,amp,freeze']),
        ('estimate conf', ['file,conf']),
        ('check a.py b', ['file,b']),
        ('fit a.py -o ', ['file,']),
        ('setup mme', ['plain,mmengine']),
        ('nonsense zz', []),
    ],
)
def test_what_tab_offers(typed, offered, monkeypatch):
    monkeypatch.setenv('_MMFIT_COMPLETE', 'bash_complete')
    monkeypatch.setenv('COMP_WORDS', f'mmfit {typed}')
    monkeypatch.setenv('COMP_CWORD', str(1 + typed.count(' ')))
    result = CliRunner().invoke(main)
    assert (result.exit_code, sorted(result.output.split())) == (0, sorted(offered))


def test_the_shell_gets_its_script(monkeypatch):
    monkeypatch.setenv('_MMFIT_COMPLETE', 'zsh_source')
    assert '#compdef mmfit' in CliRunner().invoke(main).stdout
