"""Trial steps on the simulated card: what they take, and that they leave nothing."""

import gc
from unittest import mock

import pytest
import torch

from mmfit.core.job import Workload
from mmfit.hooks.faults import StateLostError, exhausted
from mmfit.hooks.leftovers import Leftovers
from mmfit.hooks.memory import memory_of
from mmfit.hooks.trial import measure
from tests.hooks.trial_steps import STRIP, stock_steps
from tests.support.card.cases import precision

pytestmark = pytest.mark.in_stack('card-mmengine', 'card-mmcv1')
engine_only = pytest.mark.in_stack('card-mmengine')

MIB = 1 << 20
NO_ENGINE = 'GET was unable to find an engine to execute this computation'


@pytest.fixture(autouse=True)
def quick_collections(card):
    gc.freeze()  # or each collection walks through all that has been imported
    yield
    gc.unfreeze()


def classifier(generation, options=None, device='cuda'):
    legacy = generation == 'mmcv1'
    batch = 'data.samples_per_gpu' if legacy else 'train_dataloader.batch_size'
    narrow = {'model.backbone.base_channels': 8, 'model.head.in_channels': 64}
    options = {batch: 8, **narrow, **(options or {})}
    package = 'mmcls' if legacy else 'mmpretrain'
    return stock_steps(generation, package, 'resnet/resnet18_8xb32_in1k.py', options, device)


def train_trial(steps, **arguments):
    return measure(steps, STRIP, memory_of(steps.model), validates=False, **arguments)['train']


def card_use(device=0):
    return torch.cuda.memory_allocated(device), torch.cuda.memory_reserved(device)


def settled_use():
    gc.collect()
    torch.cuda.empty_cache()
    return card_use()


def run_out(*_):
    torch.empty(1 << 40, dtype=torch.uint8, device='cuda')


def test_nothing_stays_on_the_card_wherever_a_step_runs_out(card, generation):
    options = {**precision(generation, '', 'float16'), 'model.backbone.with_cp': True}
    steps = classifier(generation, options)
    before = settled_use()
    peak = train_trial(steps).allocated_mib
    assert card_use() == before
    for share in (0.95, 0.5):
        card.resize(round(peak * share))
        assert train_trial(steps).out_of_memory
        assert card_use() == before


@engine_only
def test_a_cublas_workspace_keeps_no_segment_reserved(generation):
    def leave_one_large_free_segment(module, inputs):
        torch.cuda.empty_cache()
        torch.empty(906 * MIB, dtype=torch.uint8, device='cuda')

    steps = classifier(generation)
    steps.model.head.fc.register_forward_pre_hook(leave_one_large_free_segment)
    before = settled_use()
    train_trial(steps)
    assert card_use() == before


@engine_only
def test_autograds_thread_is_waited_for_after_a_failed_backward_pass():
    model = torch.nn.Embedding(1, MIB).cuda()

    def fail_with_a_gradient_pending():
        first, second = model.weight * 2, model.weight * 3
        second.register_hook(run_out)
        with pytest.raises(RuntimeError):
            (first * second + model.weight).sum().backward()

    before = settled_use()
    for _ in range(40):  # that thread is only sometimes the last to let go
        with Leftovers(model, memory_of(model)):
            fail_with_a_gradient_pending()
        assert card_use() == before


@engine_only
def test_a_kept_exception_holds_no_activations(generation):
    steps = classifier(generation)
    steps.model.head.fc.register_forward_pre_hook(lambda *_: {}['a bug'])
    before = settled_use()
    with pytest.raises(KeyError) as kept:
        train_trial(steps)
    assert card_use() == before
    assert 'linear_head.py' in str(kept.value.__cause__)  # a log still shows where it arose


@engine_only
def test_running_out_in_the_update_is_a_misfit_of_training_alone(card, generation):
    steps = classifier(generation, {'optim_wrapper.optimizer': {'_delete_': True, 'type': 'AdamW'}})
    in_validation = []

    def note_gradients(module, inputs):
        if not module.training:
            in_validation.append(module.conv1.weight.grad)

    steps.model.backbone.register_forward_pre_hook(note_gradients)
    with mock.patch.object(torch.optim.AdamW, '_init_group', run_out):
        found = measure(steps, STRIP, memory_of(steps.model))
    assert (found['train'].out_of_memory, found['val'].out_of_memory) == (True, False)
    assert in_validation == [None, None]


@pytest.mark.in_stack('card-mmcv1')
def test_a_model_on_another_card_than_the_current_one(generation):
    steps = classifier(generation, device='cuda:1')
    current = set()

    def reseed(module, inputs):
        torch.manual_seed(7)

    def empty_cache(real=torch.cuda.empty_cache):
        current.add(torch.cuda.current_device())
        real()

    steps.model.backbone.register_forward_pre_hook(reseed)
    torch.manual_seed(1)
    before = [state.tolist() for state in torch.cuda.get_rng_state_all()]
    on_card_0 = torch.cuda.memory_stats(0)['allocation.all.allocated']
    with mock.patch.object(torch.cuda, 'empty_cache', empty_cache):
        assert not train_trial(steps).out_of_memory
    assert [state.tolist() for state in torch.cuda.get_rng_state_all()] == before
    assert (current, torch.cuda.current_device()) == ({1}, 0)
    assert torch.cuda.memory_stats(0)['allocation.all.allocated'] == on_card_0


@engine_only
def test_no_engine_means_memory_only_on_a_full_card(card, generation):
    def find_no_engine(*_):
        raise RuntimeError(NO_ENGINE)

    steps = classifier(generation)
    steps.model.head.fc.register_forward_pre_hook(find_no_engine)
    card.resize(1000)
    assert train_trial(steps, withhold_mib=600).out_of_memory
    with pytest.raises(RuntimeError, match=NO_ENGINE):
        train_trial(steps)


@engine_only
@pytest.mark.parametrize(('used_mib', 'kind'), [(0, None), (600, None), (900, 'gpu')])
def test_no_engine_outside_a_trial(card, used_mib, kind):
    card.resize(1000)
    held = torch.empty(used_mib * MIB, dtype=torch.uint8, device='cuda:1')
    assert exhausted(RuntimeError(NO_ENGINE)) == kind
    del held


@engine_only
def test_a_lost_context_is_not_hidden_by_the_cleaning_up(generation):
    steps = classifier(generation)
    lost = mock.Mock(side_effect=RuntimeError('CUDA error: device-side assert triggered'))

    def lose_context(*_):
        patch.setattr(torch.Tensor, 'cpu', lost)
        patch.setattr(torch.cuda, 'empty_cache', lost)
        lost()

    steps.model.backbone.register_forward_pre_hook(lose_context)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StateLostError):
        train_trial(steps)


@pytest.mark.parametrize('prior', [-10.0, 10.0], ids=['none pass', 'all pass'])
def test_validation_sorts_no_more_scores_than_the_estimate_assumes(generation, prior):
    classes = 600
    options = {'model.bbox_head.num_classes': classes, 'model.bbox_head.stacked_convs': 1}
    steps = stock_steps(generation, 'mmdet', 'retinanet/retinanet_r18_fpn_1x_coco.py', options)
    steps.model._is_init = True
    steps.model.bbox_head.retina_cls.bias.data.fill_(prior)
    sorted_sizes = []

    def sort(scores, *args, real=torch.Tensor.sort, **kwargs):
        sorted_sizes.append(scores.numel())
        return real(scores, *args, **kwargs)

    with mock.patch.object(torch.Tensor, 'sort', sort), mock.patch.object(steps, 'train'):
        measure(steps, Workload((1333, 32), objects=1, one_size=True), memory_of(steps.model))
    assert 2000 <= sorted_sizes[0] < 2100  # of the finest level's 3.6 million
    assert max(sorted_sizes) <= 5 * 1000  # NMS gets `nms_pre` from each level
