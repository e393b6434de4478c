"""Ops from `torch.library`: followed where they can be, and otherwise counted and named."""

import re

import pytest
import torch

from mmfit.core.errors import ModelError
from mmfit.core.units import MIB
from tests.worker.hollow_meter import device

pytestmark = pytest.mark.worker


@pytest.fixture
def define(request):
    """define(Key=kernel, ...) makes an op from one tensor to one, in a namespace of its own."""
    namespace = re.sub(r'\W', '_', request.node.name)
    library = torch.library.Library(namespace, 'DEF')

    def make(schema='(Tensor x) -> Tensor', **kernels):
        library.define(f'op{schema}')
        for key, kernel in kernels.items():
            library.impl('op', kernel, key)
        return getattr(torch.ops, namespace).op

    return make


def one_mib():
    return torch.randn(512, 512, device='cuda')


def eight_times(x):
    return x.repeat(8, 1)


def compiled(x):
    raise RuntimeError('expected a CUDA tensor')


def test_an_op_made_of_other_ops_is_followed_inside(define):
    op = define(CompositeExplicitAutograd=lambda x: eight_times(x).t().reshape(-1, 4).sum(1))
    with device() as meter:
        image = one_mib()
        output = op(image)
        assert output.shape == (512 * 512 * 2,)
        assert meter.now == (1 + 2) * MIB
        assert meter.peak == (1 + 8 + 8) * MIB  # the reshape copies
        assert not meter.mode.unfollowed


@pytest.mark.parametrize('kernel', ['CUDA', 'CompositeExplicitAutograd'])
def test_a_compiled_op_with_a_fake_kernel_is_counted_and_named_with_a_bound(define, kernel):
    op = define(Meta=eight_times, **{kernel: compiled})
    with device() as meter:
        image = one_mib()
        outputs = [op(image[:256]), op(image), op(image[:256])]
        assert meter.now == MIB + sum(4 * output.numel() for output in outputs) == 17 * MIB
        (named,) = meter.mode.unfollowed.values()
        assert '::op has no memory rule' in named.what and named.most_mib == 1 + 8


def test_an_op_without_a_fake_kernel_gets_its_shape_from_the_cpu(define):
    op = define(CPU=eight_times)
    with device() as meter:
        output = op(one_mib())
        assert output.is_meta and meter.now == 8 * MIB
        assert len(meter.mode.unfollowed) == 1


def test_a_gpu_op_that_only_writes_into_its_input_is_named(define):
    op = define('(Tensor(a!) x) -> ()', CUDA=compiled)
    with device() as meter:
        op(one_mib())
        assert [each.most_mib for each in meter.mode.unfollowed.values()] == [1]


def test_a_gpu_op_of_unknown_shape_is_refused_by_name(define):
    op = define(CUDA=compiled)
    with device(), pytest.raises(ModelError, match='refused_by_name::op runs only on a GPU'):
        op(one_mib())


def test_an_op_on_the_host_and_the_profiler_are_left_alone(define):
    op = define(CPU=eight_times)
    with device() as meter, torch.autograd.profiler.record_function('step'):
        assert op(torch.ones(1, 1)).sum() == 8
        assert meter.peak == 0 and not meter.mode.unfollowed


@pytest.mark.skipif(not hasattr(torch.library, 'custom_op'), reason='from torch 2.4')
def test_a_decorated_op_is_counted_in_both_passes():
    @torch.library.custom_op('decorated::stack', mutates_args=())
    def stack(x: torch.Tensor) -> torch.Tensor:
        return eight_times(x)

    stack.register_autograd(lambda _, gradient: gradient.reshape(8, 512, 512).sum(0))
    with device() as meter:
        image = one_mib().requires_grad_()
        stack(image).sum().backward()
        assert meter.peak == pytest.approx(9 * MIB, abs=16)
        assert image.grad.shape == image.shape and not meter.mode.unfollowed
