import click
import pytest
from click.testing import CliRunner

from mmfit.arguments import make_fit_options, make_target, make_workload
from mmfit.cli import options
from mmfit.core.errors import MMFitError
from mmfit.core.job import Workload
from mmfit.core.units import format_mib, parse_size


@pytest.mark.parametrize(
    'text, mib',
    [
        ('11GiB', 11264),
        (' 1.5 gib ', 1536),
        ('32G', 32768),
        ('16GB', 15258),
        ('900MiB', 900),
        ('1T', 1048576),
    ],
)
def test_sizes(text, mib):
    assert parse_size(text) == mib


@pytest.mark.parametrize('text', ['16', '', '-1GiB', '0GiB', 'lots', 'nanGiB', '1,5GiB', 16])
def test_nonsense_sizes_are_refused(text):
    with pytest.raises(MMFitError, match='11GiB'):
        parse_size(text)


def test_sizes_are_shown_in_the_handier_unit():
    assert [format_mib(mib) for mib in (0, 0.25, 900, 14913)] == [
        '0 MiB',
        '0.2 MiB',
        '900 MiB',
        '14.6 GiB',
    ]


@pytest.mark.parametrize('written', ['1.10', '1.10.2+cu113', (1, 10)])
def test_torch_versions(written):
    assert make_target(memory='8G', torch=written).torch == (1, 10)


def test_a_float_torch_version_is_refused_because_it_loses_its_zero():
    with pytest.raises(MMFitError, match='as text'):
        make_target(memory='8G', torch=1.10)


def test_workload_takes_modules_as_the_shell_completes_them():
    assert make_workload('4000X3000', 7, ['projects/', './my/models.py', 'projects']) == Workload(
        (4000, 3000), 7, ('projects', 'my.models')
    )


def test_levers_may_be_repeated_or_listed():
    chosen = make_fit_options(with_levers=['amp,val_cap', 'checkpoint'], without_levers='freeze')
    assert (chosen.forced, chosen.forbidden) == ({'amp', 'val-cap', 'checkpoint'}, {'freeze'})


@click.command(cls=options.WorkloadCommand)
@click.argument('config')
@options.target_options
@options.workload_options
def repeat(config, **_):
    click.echo(options.command_line('fit', config))


@pytest.mark.parametrize(
    'arguments',
    [
        ['my job.py', '--gpu', 't4', '--cfg-options', 'a.b=1', 'c=[(1, 2)]'],
        ['--cfg-options', 'a.b=1', 'c=[(1, 2)]', 'my job.py', '--gpu=t4'],
        ['my job.py', '--cfg-options=a.b=1', 'c=[(1, 2)]', '--gpu', 't4'],
        ['my job.py', '--cfg-options', 'a.b=1', '--gpu', 't4', '--cfg-options', 'c=[(1, 2)]'],
    ],
)
def test_cfg_options_takes_many_values_and_is_repeated_back_quoted(arguments):
    assert CliRunner().invoke(repeat, arguments).output == (
        "mmfit fit 'my job.py' --gpu t4 --cfg-options a.b=1 'c=[(1, 2)]'\n"
    )
