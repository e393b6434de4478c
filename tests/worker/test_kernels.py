"""The kernels that research code compiles, reached through its own import statements."""

import pytest
import torch

import mmfit
from mmfit.core.errors import ModelError
from mmfit.core.units import MIB
from mmfit.worker.steps.failures import explained
from tests.worker.hollow_meter import device

pytestmark = pytest.mark.worker


def on_card(*shape, dtype=torch.float32, grad=False):
    return torch.empty(*shape, device='cuda', dtype=dtype, requires_grad=grad)


def test_deformable_attention_makes_its_output_and_three_gradients(own_code):
    ext = own_code('import MultiScaleDeformableAttention as ext').ext
    with device() as meter:
        value, where = on_card(2, 1024, 8, 32), on_card(2, 512, 8, 4, 4, 2)  # 2 and 1 MiB
        operands = value, None, None, where, on_card(2, 512, 8, 4, 4)
        before = meter.now
        output = ext.ms_deform_attn_forward(*operands, 64)
        gradients = ext.ms_deform_attn_backward(*operands, output, 64)
        assert output.shape == (2, 512, 256) and len(gradients) == 3
        assert meter.peak - before == (1 + 2 + 1 + 0.5) * MIB


def test_a_function_that_asks_for_floats_gets_them_under_autocast(own_code):
    mine = own_code("""
        import torch, MultiScaleDeformableAttention as ext
        class Attend(torch.autograd.Function):
            @staticmethod
            @torch.cuda.amp.custom_fwd(cast_inputs=torch.float32)
            def forward(ctx, value):
                return ext.ms_deform_attn_forward(value, None, None, value)
    """)
    with device(amp=True) as meter, torch.autocast('cuda'):
        halves = on_card(1, 4, 2, 8, dtype=torch.half)
        assert mine.Attend.apply(halves).dtype == torch.float32
        assert not meter.mode.amp_hazards
        mine.ext.ms_deform_attn_forward(halves, None, None, halves)
        assert meter.mode.amp_hazards


@pytest.mark.parametrize(('before', 'after', 'results'), [(0, 1, 3), (1, 1, 3), (3, 2, 4)])
def test_a_causal_convolution_writes_into_the_gradient_it_is_given(
    own_code, before, after, results
):
    ext = own_code('import causal_conv1d_cuda as ext').ext
    with device() as meter:
        x, weight = on_card(1, 256, 1024), on_card(256, 4)
        start = meter.now
        output = ext.causal_conv1d_fwd(x, weight, None, True)
        options = [*[None] * before, output, *[True] * after]
        gradients = ext.causal_conv1d_bwd(x, weight, None, output, *options)
        assert len(gradients) == results and gradients[0] is output
        assert meter.peak - start == MIB + 256 * 4 * 4


def test_dcn_sums_the_gradients_of_halves_as_floats(own_code):
    mine = own_code('import DCNv3\nfrom DCNv4.functions import DCNv4Function')
    with device() as meter:
        image, offset, mask = (on_card(1, 128, 128, n, dtype=torch.half) for n in (64, 64, 32))
        gradients = mine.DCNv3.dcnv3_backward(image, offset, mask, 3, 3)
        assert (meter.now, meter.peak) == ((5 + 5) * MIB, (5 + 10 + 5) * MIB)
        assert gradients[0].dtype == torch.half
        strided = mine.DCNv4Function.apply(image.requires_grad_(), offset[:, ::2, ::2], 3, 3)
        assert strided.shape == (1, 64, 64, 64)
        strided.sum().backward()
        assert image.grad.shape == image.shape


def test_the_selective_scan_keeps_one_state_for_each_chunk(own_code):
    mine = own_code("""
        import selective_scan_cuda_oflex as oflex
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
    """)
    with device() as meter:
        u, delta, z = (on_card(2, 128, 4096, dtype=torch.half, grad=True) for _ in range(3))
        a, b = on_card(128, 16), on_card(2, 4, 16, 4096, dtype=torch.half)  # u has 2 MiB, b 1
        before = meter.now
        output, states = mine.oflex.fwd(u, delta, a, b, b, None, None, True, 1, True)
        assert states.shape == (2, 128, 2, 32)
        assert meter.now - before == 4 * MIB + states.nbytes
        before = meter.now
        mine.oflex.bwd(u, delta, a, b, b, None, None, output, states, True, 1)
        assert meter.peak - before == (2 + 2 + 2 * 2 + 2 * 1) * MIB + a.nbytes

        gated = mine.selective_scan_fn(u, delta, a, b, b, z=z)
        assert meter.now - before == (2 + 2) * MIB + states.nbytes  # the ungated output too
        gated.sum().backward()
        assert z.grad.shape == u.grad.shape == u.shape


@pytest.mark.parametrize(
    'source',
    [
        'import xformers.ops as x\nrun = lambda t: x.memory_efficient_attention(*x.unbind(t, 2))',
        'from flash_attn import flash_attn_qkvpacked_func as run',
        'from flash_attn.flash_attn_interface import flash_attn_varlen_qkvpacked_func as attend\n'
        'run = lambda qkv: attend(qkv.flatten(0, 1), None, 4096).view(1, 4096, 8, 64)',
    ],
)
def test_attention_never_holds_its_weights(own_code, source):
    run = own_code(source).run
    with device() as meter:
        packed = on_card(1, 4096, 3, 8, 64, dtype=torch.half, grad=True)  # 12 MiB
        output = run(packed)
        row_sums = 4096 * 8 * 4
        assert meter.now == (12 + 4) * MIB + row_sums
        output.backward(torch.empty_like(output))
        assert meter.peak == (12 + 4 + 4 + 12 + 8) * MIB + 2 * row_sums


@pytest.mark.parametrize('dtype, kept', [(torch.half, 2), (torch.float32, 4)])
def test_swiglu_keeps_less_in_half_precision(own_code, dtype, kept):
    layer = own_code('from xformers.ops import SwiGLU').SwiGLU(64, 256).to(dtype)
    with device(layer) as meter:
        tokens = on_card(1024, 64, dtype=dtype)
        before = meter.now
        output = layer(tokens)
        assert meter.now - before == (kept * 256 + 64) * 1024 * tokens.element_size()
        output.sum().backward()
        assert layer.w12.weight.grad.shape == (512, 64)


def test_a_triton_kernel_allocates_nothing(own_code):
    mine = own_code("""
        import triton, triton.language as tl
        @triton.autotune([triton.Config({'BLOCK': 64}, num_warps=2)], key=[])
        @triton.jit
        def double(x, y, BLOCK: tl.constexpr):
            tl.store(y, 2 * tl.load(x))
        def run(x):
            y = x.new_empty(x.shape)
            double[(triton.cdiv(x.numel(), 64),)](x, y)
            return y
    """)
    with device() as meter:
        mine.run(on_card(512, 512))
        assert meter.peak == 2 * MIB


@pytest.mark.parametrize(
    'source',
    [
        'import warp_cuda',
        'from torch.utils.cpp_extension import load\nwarp_cuda = load("warp_cuda", ["absent.cu"])',
    ],
)
def test_another_extension_is_named_and_can_be_declared(own_code, source):
    mine = own_code(source)
    with device() as meter:
        image = on_card(512, 512)
        with pytest.raises(ModelError, match='compiled extension') as refusal, explained('run'):
            mine.warp_cuda.forward(image, 2)
        example = refusal.value.remedy.partition('\n')[2]
        exec(f'if True:\n{example}', {})
        assert mine.warp_cuda.forward(image, 2).shape == image.shape
        assert meter.peak == 2 * MIB


def test_an_extension_that_loads_never_gets_a_hollow_tensor(own_code):
    mine = own_code('from pycocotools import _mask as ext')
    assert mine.ext.area([{'size': [2, 2], 'counts': b'04'}]) == [4]
    with device(), pytest.raises(ModelError, match='compiled extension'), explained('run'):
        mine.ext.area([on_card(1)])


def test_a_declaration_changes_nothing_in_training():
    def rule(x):
        return x

    assert mmfit.kernel('json.dumps')(rule) is rule
    mmfit.core.kernels.DECLARED.clear()
    with pytest.raises(ValueError, match='needs a name'):
        mmfit.kernel(rule)


def test_ordinary_cuda_code_runs(own_code):
    mine = own_code("""
        import torch
        def run(x):
            assert x.is_cuda and x.device.type == 'cuda' and x.get_device() == 0
            assert torch.cuda.get_device_capability(x.device) >= (8, 0)
            assert torch.cuda.get_device_properties(0).major == 8
            side, done = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.device(x.device), torch.cuda.stream(side), torch.cuda.nvtx.range('a'):
                with torch.autocast(x.device.type, enabled=False):
                    y = x + torch.ones(512, 512).pin_memory().to(x.device, non_blocking=True)
                y.record_stream(side)
                done.record()
            done.synchronize()
            torch.cuda.synchronize(x.device)
            torch.cuda.max_memory_allocated()
            return y
    """)
    with device() as meter:
        mine.run(on_card(512, 512))
        assert meter.peak == 3 * MIB
