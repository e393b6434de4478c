import pytest

from mmfit.arguments import make_target
from mmfit.core.kernel_work import KernelWork, StepWork
from mmfit.estimation.pace import FITTED, pace_of


def seconds(gpu, torch='2.1', gpus=1, gradient_bytes=0, **work):
    step = StepWork([KernelWork(**work)], gradient_bytes=gradient_bytes)
    return pace_of(step, make_target(gpu, gpus=gpus, torch=torch)).iteration_seconds(1)


def test_arithmetic_runs_at_a_share_of_the_cards_peak():
    assert seconds('v100-16gb', products=15e12) == pytest.approx(1 / FITTED.arithmetic)


def test_tensor_cores_serve_what_the_card_and_its_torch_allow():
    assert seconds('p100', half=1e12) == seconds('p100', products=1e12)
    assert seconds('t4', half=1e12) < seconds('t4', products=1e12) / 2
    assert seconds('3090', half=1e12) <= seconds('3090', winograd=1e12)
    in_tf32 = seconds('a100-80gb', '1.11', products=1e12)
    assert in_tf32 == seconds('a100-80gb', convolutions=1e12)
    assert in_tf32 < seconds('a100-80gb', '1.12', products=1e12) / 2


def test_a_faster_card_gains_nothing_where_python_sets_the_pace():
    work = dict(calls=5000, launches=2000, streamed=1e6)
    assert seconds('t4', **work) == seconds('a100-80gb', **work) > 0


def test_the_all_reduce_counts_only_where_backward_does_not_hide_it():
    alone = seconds('3090', products=1e13)
    assert seconds('3090', gpus=8, gradient_bytes=1e8, products=1e13) == alone
    assert seconds('3090', gpus=8, gradient_bytes=1e10, products=1e13) > 2 * alone
