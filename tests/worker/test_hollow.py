"""Tiny nets whose memory can be worked out by hand."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mmfit.runtime.trained_model import confident_positions, confident_scores
from mmfit.worker.hollow.mmcv_ops import run_kernel
from mmfit.worker.hollow.rules import Rules
from mmfit.worker.steps.hollow_steps import Observer
from tests.worker.hollow_meter import device

pytestmark = pytest.mark.worker

ROWS, WIDTH = 4096, 256
ACTIVATION = ROWS * WIDTH * 4
WEIGHT = WIDTH * WIDTH * 4


def layers(count):
    pairs = ((nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh()) for _ in range(count))
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


def rows(**options):
    return torch.randn(ROWS, WIDTH, device='cuda', **options)


def test_forward_keeps_one_activation_per_layer_and_backward_frees_them():
    model = layers(3)
    with device(model) as meter:
        loss = model(rows()).sum()
        assert meter.now == 3 * WEIGHT + 4 * ACTIVATION + 4
        loss.backward()
        assert meter.now == 6 * WEIGHT + 4
        # The last tanh's gradient is made before its saved output goes.
        assert meter.peak == pytest.approx(3 * WEIGHT + 5 * ACTIVATION, abs=WEIGHT + 16)


def test_frozen_layers_keep_nothing():
    model = layers(3)
    model[:4].requires_grad_(False)
    with device(model) as meter:
        output = model(rows())
        assert meter.now == 3 * WEIGHT + 2 * ACTIVATION
        assert output.requires_grad


@pytest.mark.parametrize('reentrant', [True, False])
def test_a_checkpoint_keeps_only_its_ends(reentrant):
    model = layers(4)
    with device(model) as meter:
        output = checkpoint(model, rows(requires_grad=True), use_reentrant=reentrant)
        assert meter.now == 4 * WEIGHT + 2 * ACTIVATION
        output.sum().backward()
        assert meter.peak >= 4 * WEIGHT + 5 * ACTIVATION
        assert meter.mode.checkpointed_calls == 1
        assert all(weight.grad is not None for weight in model.parameters())


def test_autocast_halves_activations_and_casts_a_reused_weight_once():
    model = layers(1)
    with device(model, amp=True) as meter:
        with torch.autocast('cuda'):
            output = model(model(rows()))
            assert output.softmax(-1).dtype == output.sum().dtype == torch.float32
        assert output.dtype == torch.float16
        assert meter.now == WEIGHT + WEIGHT // 2 + 3 * ACTIVATION // 2
        assert model(rows()).dtype == torch.float32


def test_autocast_is_restored_when_a_checkpoint_recomputes():
    model, seen = layers(1), []
    model.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    with device(model, amp=True):
        with torch.autocast('cuda'):
            output = checkpoint(model, rows(requires_grad=True), use_reentrant=True)
        output.sum().backward()
    assert seen == [torch.float16, torch.float16]


def test_what_autocast_refuses_is_reported():
    with device(amp=True) as meter:
        functional.binary_cross_entropy(rows().sigmoid(), rows())
        assert not meter.mode.amp_hazards
        with torch.autocast('cuda'):
            functional.binary_cross_entropy(rows().sigmoid(), rows())
        assert 'binary cross entropy' in next(iter(meter.mode.amp_hazards))


def test_dropout_keeps_a_byte_per_element():
    with device() as meter:
        output = functional.dropout(rows(requires_grad=True), 0.1)
        assert meter.now == 2 * ACTIVATION + output.numel()


@pytest.mark.parametrize(('version', 'kept'), [((1, 10), 3), ((1, 11), 2)])
def test_old_softmax_keeps_its_input(version, kept):
    with device(version=version) as meter:
        leaf = rows(requires_grad=True)
        output = (leaf + 1).softmax(-1)
        assert meter.now == kept * ACTIVATION
        output.sum().backward()
        assert meter.now == 3 * ACTIVATION  # the leaf, its gradient and the output


def test_attention_weights_are_stored_only_before_torch_2():
    held = {}
    for version in ((1, 13), (2, 1)):
        with device(version=version) as meter:
            tokens = torch.randn(1, 2, 1024, 32, device='cuda', requires_grad=True)
            output = functional.scaled_dot_product_attention(tokens, tokens, tokens)
            held[version] = meter.now - 2 * output.numel() * 4
    assert held == {(1, 13): 2 * 1024 * 1024 * 4, (2, 1): 2 * 1024 * 4}


def test_tensors_leave_the_card_with_cpu_and_come_back_with_cuda():
    with device() as meter:
        on_host = rows().cpu()
        assert (meter.now, on_host.is_cuda) == (0, False)
        copies = [on_host.cuda(), on_host.to('cuda:0'), on_host.to(torch.cuda.current_device())]
        assert meter.now == 3 * ACTIVATION
        assert all(copy.is_cuda for copy in copies)


def test_tied_weights_count_once():
    model = layers(2)
    model[2].weight = model[0].weight
    with device(model) as meter:
        assert meter.now == WEIGHT


def test_a_terabyte_costs_no_memory():
    with device() as meter:
        image = torch.zeros(1 << 12, 64, 1 << 10, 1 << 10, device='cuda')
        assert (image + 1).cpu().shape == image.shape
        assert meter.peak == 2 << 40


def test_values_follow_views_masks_and_writes():
    def compute(where):
        boxes = torch.tensor([[0.0, 0, 4, 4], [1, 1, 2, 9], [5, 5, 6, 6]], device=where)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1)
        labels = boxes.new_zeros(3, dtype=torch.long)
        before = labels + 1
        labels[areas > 2] = 7
        labels[[0]] += 1
        boxes.t()[0].add_(labels)
        picked = boxes[labels.bool()]
        return [
            item.tolist() for item in (before, labels, picked, labels.nonzero(), labels.unique())
        ]

    with device():
        hollow = compute('cuda')
    assert hollow == compute('cpu')


def test_a_long_chain_of_writes_does_not_overflow_the_stack():
    with device():
        counter = torch.zeros(2, device='cuda')
        for _ in range(3000):
            counter += 1
        assert counter.tolist() == [3000, 3000]


def test_a_layers_output_is_the_same_noise_every_time():
    def read():
        model = layers(1)
        with device(model):
            output = model(rows())
            assert torch.equal(output.cpu(), output.cpu())
            return output.cpu()

    assert torch.equal(read(), read())
    assert 0.1 < read().std() < 1


def test_an_mmcv_op_without_a_rule_is_reported():
    with device() as meter:
        run_kernel('roi_align_forward')
        assert not meter.mode.unfollowed
        run_kernel('ball_query_forward')
        (named,) = meter.mode.unfollowed.values()
        assert 'ball_query_forward has no memory rule' in named.what and named.most_mib is None


def test_a_second_rule_for_an_op_is_refused():
    rules = Rules()
    rules.register('add', 'mul')(abs)
    with pytest.raises(ValueError, match='mul already has the rule abs'):
        rules.register('mul')(round)
    assert rules == {'add': abs, 'mul': abs}


@pytest.mark.parametrize('kind', [nn.Conv2d, nn.ConvTranspose2d])
def test_a_convolution_takes_the_time_of_its_multiplications(kind):
    model = kind(256, 256, 3, padding=1, bias=False)
    with device(model) as meter:
        image = torch.empty(8, 256, 64, 64, device='cuda')
        model(image)
        assert meter.mode.kernels.total.winograd == 2 * image.numel() * 256 * 9


def backward_peak(loss_of, version=(2, 1)):
    """In activations, beside the input."""
    with device(version=version) as meter:
        start = rows(requires_grad=True)
        loss_of(start).backward()
        return round(meter.peak / ACTIVATION) - 1


@pytest.mark.parametrize(('version', 'peak'), [((1, 13), 3), ((2, 0), 2)])
def test_gradients_are_summed_in_place_from_torch_2(version, peak):
    assert backward_peak(lambda x: sum((x * k).sum() for k in (2, 3, 4)), version) == peak


def test_a_gradient_that_another_input_still_needs_is_not_overwritten():
    def loss_of(x):
        early = x * 2  # its backward comes last, and reads the gradient that `x` got first
        return ((x * 3 + x + early) * 4).sum()

    with device() as meter:
        loss = loss_of(rows(requires_grad=True))
        before = len(meter.mode.ledger.events)
        loss.backward()
        assert max(meter.levels()[before:]) // ACTIVATION == 1 + 3


@pytest.mark.parametrize(
    'select',
    [
        lambda x, first: x[first],
        lambda x, first: x.index_select(0, first),
        lambda x, first: x.gather(0, first[None]),
        lambda x, first: x.max(0).values,
    ],
    ids=['index', 'index_select', 'gather', 'max'],
)
def test_a_selections_gradient_is_written_into_its_zeros(select):
    assert backward_peak(lambda x: select(x, torch.arange(8, device='cuda')).sum()) == 1


def test_a_linear_layer_adds_its_bias_in_place():
    layer = nn.Linear(4, WIDTH)
    with device(layer) as meter, torch.no_grad():
        layer(torch.empty(1, 4, 64, ROWS // 64, device='cuda').permute(0, 2, 3, 1))
        assert meter.peak == pytest.approx(ACTIVATION, rel=0.05)


def test_a_product_with_a_vector_needs_the_blas_workspace():
    with device() as meter:
        rows() @ torch.empty(WIDTH, device='cuda')
        assert meter.mode.used_blas


@pytest.mark.parametrize(('classes', 'bytes_per_pixel'), [(511, 8), (513, 8 + 16)])
def test_argmax_over_two_gibibytes_keeps_its_partial_results(classes, bytes_per_pixel):
    with device() as meter:
        torch.empty(classes, 1024, 1024, device='cuda').argmax(0)
        assert meter.peak == (4 * classes + bytes_per_pixel) << 20


def test_topk_copies_a_strided_input():
    with device() as meter:
        rows().t().topk(1)
        assert meter.peak == pytest.approx(2 * ACTIVATION, rel=0.01)


@pytest.mark.parametrize(('place', 'refused'), [('cuda', True), ('cpu', False)])
def test_a_wider_scalar_is_assigned_through_a_mask_only_from_the_cpu(place, refused):
    with device(amp=True) as meter:
        weights = torch.zeros(8, dtype=torch.float16, device='cuda')
        weights[weights == 0] = torch.ones((), device=place)
        weights[weights == 0] = 2.0
        assert bool(meter.mode.amp_hazards) == refused


def confident_mask(meter, *shape):
    meter.mode.score_thresholds = frozenset({0.05})
    scores = torch.empty(*shape, device='cuda')
    return scores, scores > 0.05


@pytest.mark.parametrize('priors', [151_200, 1 << 30])  # no host could hold the second mask
def test_few_scores_pass_however_many_there_are(priors):
    classes = 1203
    expected = range(priors * classes)[confident_positions(priors * classes)]
    with device() as meter:
        scores, passed = confident_mask(meter, priors, classes)
        assert len(scores[passed]) == len(expected)
        assert passed.nonzero().tolist() == [list(divmod(place, classes)) for place in expected]
        assert meter.peak == pytest.approx(5 * priors * classes, abs=1 << 20)


@pytest.mark.parametrize(
    'part', [lambda m: m, lambda m: m[1], lambda m: m[2, 7:], lambda m: m[:, :, 3], lambda m: ~m]
)
def test_any_part_of_the_passing_scores_is_what_a_trial_gets(part):
    with confident_scores({'model': {'score_thr': 0.05}}):
        expected = part(torch.zeros(3, 101, 80) > 0.05).nonzero().tolist()
    with device() as meter:
        assert part(confident_mask(meter, 3, 101, 80)[1]).nonzero().tolist() == expected


def test_an_op_that_fails_on_made_up_values_is_named_once_its_result_is_read():
    with device() as meter:
        beyond = torch.arange(4, device='cuda') + 10
        picked = torch.ones(4, device='cuda').gather(0, beyond)
        assert not meter.mode.unfollowed
        assert len(picked.nonzero()) <= 4
        (named,) = meter.mode.unfollowed.values()
        assert named.what.startswith('gather failed on made-up values (index 10 is out of bounds')


@pytest.mark.parametrize('op', [torch._softmax, torch._log_softmax])
def test_a_softmax_from_half_to_float_has_values(op):
    with device() as meter:
        scores = op(torch.arange(4, device='cuda').half(), 0, True)
        assert (scores.dtype, int(scores.argmax())) == (torch.float32, 3)
        assert not meter.mode.unfollowed


@pytest.mark.parametrize(
    ('step', 'suits'),
    [
        (lambda x: x.relu().argmax(1).cpu().numpy(), True),
        (lambda x: x.relu().cpu().numpy(), False),
        (lambda x: nn.functional.grid_sample(x, x[..., :2], align_corners=False), False),
    ],
)
def test_a_step_tells_whether_it_could_run_in_bf16(step, suits):
    with device() as meter:
        step(torch.ones(1, 4, 4, 4, device='cuda'))
        assert meter.mode.suits_bf16 == suits


def test_a_traced_step_does_not_outlive_its_model():
    with device() as meter:
        observer = weakref.ref(Observer(layers(1).cuda(), meter.mode))
    gc.collect()
    assert observer() is None
