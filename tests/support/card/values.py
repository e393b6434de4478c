"""Give the card's tensors the values that decide sizes and branches.

Each CUDA kernel is wrapped. It runs first, for its allocations. Then the CPU either computes its
result, or the result gets a sketch (see `contents`) that turns into noise only if it is read.

The wrappers sit at the dispatcher's BackendSelect key, just above the kernels. A TorchDispatchMode
would change what is measured: while one is active, autograd sums gradients out of place and
composite ops such as `linear` take other paths.
"""

import functools
import re
import threading
from collections import Counter
from contextlib import contextmanager

import numpy as np
import torch

from .contents import ZEROS, Sketch, read, set_sketch, sketch_of, whole_of, write

SMALL = 1 << 16  # elements; larger fills and products are only sketched
MOST_ON_NOISE = 1 << 20  # enough to decode a box for every anchor
_MOST_UPLOADED = 1 << 18  # floats
most_computed = 1 << 24

too_large = Counter()  # ops whose real inputs were over `most_computed`
failed = Counter()  # ops that the CPU refused, with its reason

_UNWRAPPED = re.compile(r'(_foreach_.*_|_fused_(adam|sgd).*|_amp_.*|resize_|set_|record_stream)$')
_PASSES_A_NUMBER_ON_THE_CARD = 'pow.Tensor_Tensor_out'  # which torch cannot hand to Python
_COMPOSITES = ('aten::copy_', 'aten::convolution', 'aten::convolution_backward')
_KINDS = {
    'layer': r'conv|(batch|layer|group|rms)_norm|attention|dropout|rnn|grid_sampler|_foreach_',
    'product': r'^_?(add|b|badd)?(b?mm|mv)(_activation)?_?$',
    'counts': r'^(nonzero|_?unique.*|bincount|repeat_interleave)$',
    'gathers': r'^(index|index_select|gather|masked_select)$',
    'fills': r'^(fill|zero)_$',
    'draws': r'^(normal|uniform)_$',
    # Applied to noise alone, these give noise that is as good.
    'keeps_noise': r'^(copy|cat|add|mul|div|roll|erfinv|(leaky_)?relu|gelu|silu|hard\w+|mish)_?$'
    r'|pool|upsample|_pad|im2col|col2im',
}
_TAKES_NUMBERS = re.compile(r'(add|sub|mul|div)_?$')

_thread = threading.local()
_libraries = []


def install():
    """For the rest of this process and its forks. It does not touch the card."""
    if _libraries:
        return
    _libraries.append(torch.library.Library('aten', 'IMPL'))
    if torch.__version__ < (2, 0):
        torch.Tensor.__new__ = staticmethod(_new_tensor)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in {*torch._C._dispatch_get_registrations_for_dispatch_key('CUDA'), *_COMPOSITES}:
        namespace, _, overloaded = qualified.partition('::')
        name, _, overload = overloaded.partition('.')
        if namespace != 'aten' or _UNWRAPPED.match(name) or has_kernel(qualified, 'BackendSelect'):
            continue
        if overloaded == _PASSES_A_NUMBER_ON_THE_CARD:
            continue
        op = getattr(getattr(torch.ops.aten, name), overload or 'default')
        is_view = any(r.alias_info and not r.alias_info.is_write for r in op._schema.returns)
        if not is_view:
            _libraries[0].impl(overloaded, _Kernel(qualified, name, op), 'BackendSelect')


def _new_tensor(cls, *args, **kwargs):
    """On torch 1.13, `Tensor(array)` refuses a result that a Python kernel has seen."""
    if cls is torch.Tensor and len(args) == 1 and isinstance(args[0], np.ndarray):
        return torch.from_numpy(args[0]).float()
    return torch._C._TensorBase.__new__(cls, *args, **kwargs)


@contextmanager
def allocating_only():
    """Inside, ops on the card allocate and compute nothing."""
    before, _thread.busy = getattr(_thread, 'busy', False), True
    try:
        yield
    finally:
        _thread.busy = before


@functools.lru_cache(maxsize=None)
def _key_of_kernel(qualified, backend):
    """Calling an op at a key that has no kernel of its own crashes the process."""
    for key in (backend, 'CompositeExplicitAutogradNonFunctional', 'CompositeExplicitAutograd'):
        if torch._C._dispatch_has_kernel_for_dispatch_key(qualified, key):
            return getattr(torch._C.DispatchKey, key)
    raise NotImplementedError(f'{qualified} has no {backend} kernel')


def _tensors(items):
    found = []
    for item in items:
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            found += _tensors(item)
    return found


def _in_backward():
    if hasattr(torch._C, '_current_graph_task_id'):
        return torch._C._current_graph_task_id() != -1
    # Torch 1.13 cannot say, but autograd runs the card's nodes in threads of its own.
    return threading.current_thread() is not threading.main_thread()


def _is_large_weight(tensor):
    return isinstance(tensor, torch.nn.Parameter) and tensor.numel() > _MOST_UPLOADED


def _viewed(item, old, new):
    if isinstance(item, tuple):
        return tuple(_viewed(each, old, new) for each in item)
    return item.view(new) if isinstance(item, torch.Tensor) and item.dtype == old else item


def _for_host(item):
    if isinstance(item, torch.Tensor):
        return read(item)
    return [_for_host(each) for each in item] if isinstance(item, (list, tuple)) else item


class _Kernel:
    def __init__(self, qualified, name, op):
        self.qualified, self.name, self.op = qualified, name, op
        self.kind = next((kind for kind, names in _KINDS.items() if re.search(names, name)), '')
        arguments = op._schema.arguments
        self.in_place = bool(arguments[0].alias_info) if arguments else False
        self.out_names = {a.name for a in arguments if a.kwarg_only and a.alias_info}
        # The dispatcher hands a wrapped number to Python as a number, and few ops take it back.
        self.tensor_places = [
            place
            for place, argument in enumerate(arguments)
            if str(argument.type) == 'Tensor' and not _TAKES_NUMBERS.match(name)
        ]

    def __call__(self, *args, **kwargs):
        for place in self.tensor_places:
            if place < len(args) and isinstance(args[place], (int, float)):
                args = (*args[:place], torch.tensor(args[place]), *args[place + 1 :])
        tensors = _tensors((*args, *kwargs.values()))
        key = _backend(tensors)
        # Indexing with a mask calls nonzero from inside its kernel, and sizes its result by it.
        nested = getattr(_thread, 'busy', False) and self.name != 'nonzero'
        if key == 'CPU' and self.in_place and _is_large_weight(args[0]):
            return args[0]  # initialising it is wasted: it reaches the card as a sketch
        if key != 'CUDA' or nested:
            return self._run(key, args, kwargs)
        with allocating_only():
            if self.kind == 'counts':
                return self._count(args, kwargs)
            if self.name.startswith('convolution') and args[0].dtype == torch.bfloat16:
                # cuDNN's older API, the one that is simulated, has no bfloat16. Torch would fall
                # back to im2col, with buffers that no real card sees.
                as_half = _viewed(args, torch.bfloat16, torch.float16)
                result = _viewed(self._run(key, as_half, kwargs), torch.float16, torch.bfloat16)
            else:
                result = self._run(key, args, kwargs)
            if isinstance(result, (bool, int, float)):
                return self._on_cpu(args, kwargs)
            self._fill_in(_tensors([result]), args, kwargs)
            return result

    def _run(self, backend, args, kwargs):
        return self.op._op_dk(_key_of_kernel(self.qualified, backend), *args, **kwargs)

    def _on_cpu(self, args, kwargs):
        args = _for_host(args)
        if self.name in ('_softmax', '_log_softmax'):
            args[2] = False  # half_to_float
        kwargs = {
            name: torch.float32 if value is torch.float16 else _for_host(value)
            for name, value in kwargs.items()
        }
        return self._run('CPU', args, kwargs)

    def _count(self, args, kwargs):
        """These kernels read their result's size back from the card, so they cannot run."""
        results = self._on_cpu(args, kwargs)
        made = []
        for values in _tensors([results]):
            dtype = args[0].dtype if values.is_floating_point() else values.dtype
            tensor = kwargs['out'].resize_(values.shape) if 'out' in kwargs else None
            made.append(args[0].new_empty(values.shape, dtype=dtype) if tensor is None else tensor)
            write(made[-1], values)
        return made[0] if isinstance(results, torch.Tensor) else tuple(made)

    def _fill_in(self, outputs, args, kwargs):
        if not any(output.numel() for output in outputs):
            return
        overwrites = self.name == 'copy_' or self.kind in ('fills', 'draws')
        named = (value for name, value in kwargs.items() if name not in self.out_names)
        inputs = _tensors((*args[overwrites:], *named))
        sketch = self._sketch(outputs, inputs, args)
        if sketch is None:
            try:
                if self.name == 'copy_':
                    results = [read(args[1])]
                else:
                    results = _tensors([self._on_cpu(args, kwargs)])
                for output, values in zip(outputs, results):
                    write(output, values)
                return
            except (RuntimeError, IndexError) as error:
                failed[f'{self.name}: {str(error)[:80]}'] += 1
                sketch = Sketch()
        for output in outputs:
            # A weight keeps its initial values, because a bias sets the level of its layer's noise.
            if not (self.in_place and sketch.from_backward and output.requires_grad):
                set_sketch(output, sketch)

    def _sketch(self, outputs, inputs, args):
        """What to note in place of the result, or None to compute it."""
        if self.kind == 'layer':
            bias = args[2] if self.name == 'convolution' else None
            return Sketch(from_backward=True) if _in_backward() else _around(bias)
        sketches = [sketch_of(tensor) for tensor in inputs if tensor.numel() > 1]
        noise = [sketch for sketch in sketches if sketch and sketch.spread]
        made = max(output.numel() for output in outputs)
        work = max([made, *(tensor.numel() for tensor in inputs)])
        floats = all(output.is_floating_point() for output in outputs)
        whole = whole_of(outputs[0]) if self.in_place or self.out_names else outputs[0]
        partial = whole is not outputs[0]

        if not outputs[0].is_cuda:
            unread = noise and made > MOST_ON_NOISE
            return ZEROS if unread or work > most_computed else None
        if floats and made > 1 and (_in_backward() or any(s.from_backward for s in noise)):
            return Sketch(from_backward=True)
        if partial and whole.numel() > (MOST_ON_NOISE if noise else most_computed):
            return noise[0] if noise else sketch_of(whole) or Sketch()
        if self.kind == 'fills' and made > SMALL and not partial:
            return Sketch(float(_for_host(args[1])) if len(args) > 1 else 0, spread=0)
        if self.kind == 'draws' and made > SMALL and not partial:
            if self.name == 'uniform_':
                return Sketch(through_sigmoid=True)
            mean, std = (*args[1:], *(0.0, 1.0)[len(args) - 1 :])
            # Narrower than asked: trunc_normal_ redraws outliers, and a sketch repeats itself.
            return Sketch(mean, std / 4)
        if self.kind == 'product' and (noise or work > SMALL):
            return _around(args[0] if 'add' in self.name else None)
        if self.name == 'copy_' and floats and not inputs[0].is_cuda and made > _MOST_UPLOADED:
            return Sketch()  # weights and images
        if not noise:
            if work <= most_computed:
                return None
            too_large[self.name] += 1
            return Sketch(spread=0.1)  # mostly overlaps of boxes, and few boxes overlap
        only_noise = len(noise) == len(sketches)
        if self.kind == 'keeps_noise' and only_noise and not partial:
            return noise[0]
        if work <= MOST_ON_NOISE:
            return None
        selects = self.kind == 'gathers' and made <= MOST_ON_NOISE
        if (selects or not floats) and work <= most_computed:
            return None
        if self.name == '_softmax':
            share = 1 / args[0].shape[args[1]]
            return Sketch(share, share / 2)
        return noise[0]._replace(through_sigmoid=True) if 'sigmoid' in self.name else noise[0]


def _around(bias):
    if bias is None or bias.numel() > SMALL or sketch_of(bias):
        return Sketch()
    return Sketch(float(read(bias).numpy().mean()))


def _backend(tensors):
    key = 'CPU'
    for tensor in tensors:
        if tensor.is_sparse:
            return 'SparseCUDA' if tensor.is_cuda else 'SparseCPU'
        if tensor.is_cuda:
            key = 'CUDA'
        elif tensor.is_meta:
            return 'Meta'
    return key
