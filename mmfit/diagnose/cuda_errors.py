"""Reads a CUDA out-of-memory error: its figures, and where in the job it struck."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mmfit.diagnose.signs import Sign, shorten
from mmfit.diagnose.stream import decode

_UNITS = {'bytes': 2**-20, 'KiB': 2**-10, 'MiB': 1, 'GiB': 2**10}
_AMOUNT = r'(\d{1,12}(?:\.\d+)?)(bytes|[KMG]iB)'
# What a process holds outside torch's allocator, at worst: an eager CUDA context and NCCL.
_OWN_OVERHEAD_MIB = 2560

_TRAINING = re.compile(
    r'\b(train_step|training_step|forward_train|backward|train_one_epoch|_?update_params)\b'
)
_VALIDATION = re.compile(
    r'\b(val_step|test_step|valid_step|validation_step|(val|test|evaluation)_loop'
    r'|(single|multi)_gpu_test|forward_test|(simple|aug)_test\w*|_do_evaluate|eval_hooks'
    r'|inference_(on_dataset|detector|segmentor|model)|postprocess_result)\b'
    r'|\bin (validate|evaluate|validation|val|eval|test|predict)\b|tools[/\\]test\.py'
)
_STARTUP = re.compile(r'\b(set_device|_lazy_init|init_process_group|_apply|barrier)\b')
_TRAIN_PROGRESS = re.compile(r'(Epoch|Iter)(\(train\))? *\[[^\n]*(lr|loss)')
_VAL_PROGRESS = re.compile(r'(Epoch|Iter)\((val|test)\).*\beta:|\] \d+/\d+, .*(task/s|elapsed)')
_VAL_DONE = re.compile(r'(Epoch|Iter)\((val|test)\)')


@dataclass(frozen=True)
class Figures:
    """In MiB, for the card that overflowed."""

    wanted: float
    total: float
    free: float
    allocated: float
    unused: float  # reserved by torch, and holding no tensor
    own: float | None  # all that this process holds, which torch 2.1 and later say

    @property
    def others(self) -> float:
        own = self.allocated + self.unused if self.own is None else self.own
        return self.total - self.free - own

    @property
    def shared(self) -> bool:
        """Others hold more than overheads explain."""
        floor = _OWN_OVERHEAD_MIB if self.own is None else 1024
        return self.others > max(floor, min(0.15 * self.total, 2 * _OWN_OVERHEAD_MIB))

    @property
    def fits_alone(self) -> bool:
        return self.wanted <= self.free + self.unused + self.others

    @property
    def fragmented(self) -> bool:
        return self.unused >= 0.12 * self.total and self.free < self.wanted <= (
            self.free + self.unused
        )


def read_figures(sign: Sign) -> Figures | None:
    # Without white space, it does not matter where a terminal wrapped the message.
    text = ''.join(sign.message.split()).partition('Triedtoallocate')[2]
    text = f'wanted{text.partition("Triedtoallocate")[0]}'

    def amount(*patterns: str) -> float | None:
        found = (re.search(pattern.format(_AMOUNT), text) for pattern in patterns)
        return next((float(match[1]) * _UNITS[match[2]] for match in found if match), None)

    wanted = amount('^wanted{}')
    total = amount(';{}totalcapacity', 'totalcapaci?tyof{}')  # torch 2.1 misspells it
    free = amount(';{}free', 'ofwhich{}isfree')
    allocated = amount(';{}alreadyallocated', 'allocatedmemory{}isallocated')
    reserved = amount(';{}reservedintotal')
    unused = amount(';{}cached', 'and{}isreservedbyPyTorchbutunallocated')
    if wanted is None or total is None or free is None or allocated is None:
        return None
    if reserved is not None:
        unused = reserved - allocated
    if unused is None:  # cut off
        return None
    own = amount('thisprocesshas{}')
    if own is None:
        # In a container torch cannot tell which process it is.
        listed = re.findall(rf'Process\d+has{_AMOUNT}', text)
        held = (float(number) * _UNITS[unit] for number, unit in listed)
        own = min((mib for mib in held if mib >= allocated + unused), default=None)
    return Figures(wanted, total, free, allocated, unused, own)


def find_stage(sign: Sign) -> tuple[str, str]:
    """'train', 'val' or 'startup', and the line that shows it ('' where none does)."""
    if 'in validation' in sign.line or 'mmfit: validation' in sign.line:
        return 'val', ''
    if sign.kind == 'recovered' or 'mmfit: training' in sign.line:
        return 'train', ''
    lines = decode(sign.before).splitlines()
    progress = max((at for at, line in enumerate(lines) if _is_progress(line)), default=-1)
    start = max((at for at, line in enumerate(lines) if 'Traceback' in line), default=0)
    # Other ranks may log their progress, or begin tracebacks, in the middle of this one.
    frames = [line for line in lines[min(start, progress + 1) :] if _is_frame(line)]
    # Training comes first, because a teacher or an RPN predicts inside a training step.
    for stage, pattern in (('train', _TRAINING), ('val', _VALIDATION)):
        frame = next((line for line in reversed(frames) if pattern.search(line)), None)
        if frame:
            return stage, shorten(frame.strip())
    if progress < 0:
        frame = next((line for line in reversed(frames) if _STARTUP.search(line)), '')
        return 'startup' if frame else 'train', shorten(frame.strip())
    last = lines[progress]
    return 'val' if _VAL_PROGRESS.search(last) else 'train', shorten(last.strip())


def _is_progress(line: str) -> bool:
    start = line[:400]
    return any(each.search(start) for each in (_TRAIN_PROGRESS, _VAL_PROGRESS, _VAL_DONE))


def _is_frame(line: str) -> bool:
    """Python's, IPython's and rich's tracebacks all name a file, then `in`, then a function."""
    return '.py' in line and ' in ' in line
