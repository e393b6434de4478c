import pytest

from mmfit.arguments import completed_target, make_target
from mmfit.diagnose.logged_job import read_machine
from mmfit.estimation.context import outside_allocator
from mmfit.stacks.environment import Environment
from tests.support.commands import SMALL, document


@pytest.mark.parametrize(
    'torch, mib',
    [('1.12.1+cu116', 1700), ('1.13.1+cu116', 1700), ('1.13.1+cu117', 500), ('1.13', 500)],
)
def test_the_small_context_needs_torch_1_13_and_cuda_11_7(torch, mib):
    assert outside_allocator(make_target('3090', torch=torch)) == {'context': mib, 'nccl': 0}


@pytest.mark.parametrize(
    'logged, cuda',
    [
        (b'PyTorch: 1.13.1+cu116\n', (11, 6)),
        (b'PyTorch: 1.13.1\nPyTorch compiling details:\n  - CUDA Runtime 11.6\n', (11, 6)),
        (b'PyTorch: 1.13.1\nNVCC: Cuda compilation tools, release 11.1\n', None),
    ],
)
def test_a_log_gives_the_cuda_that_torch_was_built_for(logged, cuda):
    assert read_machine(logged, None).cuda == cuda


@pytest.mark.parametrize('line, cuda', [("cuda = '11.6'", (11, 6)), ('cuda = None', None)])
def test_an_installed_torch_gives_it(line, cuda, tmp_path, monkeypatch):
    (tmp_path / 'version.py').write_text(f"__version__ = '1.13.1'\n{line}\ngit_version = '11.1'\n")
    monkeypatch.setattr(Environment, 'locate', lambda self, name: tmp_path)
    assert Environment().cuda == cuda


def test_another_torch_does_not_inherit_the_recorded_cuda():
    recorded = make_target('t4', torch='1.13+cu116')
    assert completed_target(make_target(local=False), None, recorded).cuda == (11, 6)
    assert completed_target(make_target(torch='2.1', local=False), None, recorded).cuda is None


def test_a_child_remembers_the_build(job_folder):
    fitted = document('fit', 'job.py', '--memory', '3GiB', '--torch', '1.13.1+cu116')
    assert '--torch 1.13+cu116' in fitted['text']
    (row,) = document('check', fitted['output'])
    assert row['train']['overheads']['context'] == 1700
    unsaid = document('estimate', 'job.py', *SMALL, '--torch', '1.13')
    assert any('--torch 1.13+cu116' in line for line in unsaid['assumptions'])


def test_the_allowance_covers_the_largest_context_measured_on_an_h100():
    assert outside_allocator(make_target('h100', torch='2.11+cu130'), False)['context'] >= 779
