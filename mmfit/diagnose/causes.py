"""Decides among the signs in a log, and says what to do about the cause."""

from __future__ import annotations

import re

from mmfit.core.units import format_mib
from mmfit.diagnose.cuda_errors import Figures, find_stage, read_figures
from mmfit.diagnose.diagnosis import Diagnosis
from mmfit.diagnose.scan import Scan
from mmfit.diagnose.signs import Sign, shorten
from mmfit.diagnose.stream import decode

_EXCEPTION = re.compile(r'^.{0,40}?\b[\w.]*(Error|Exception|Interrupt)(:.*)?$', re.MULTILINE)


def name_cause(scan: Scan, torch: tuple[int, int] | None) -> Diagnosis:
    cuda, host, shm = scan.first('cuda'), scan.first('host'), scan.first('shm')
    no_space = scan.first('no-space')
    if shm is None and no_space and b'SemLock' in no_space.before[-1000:]:
        shm = no_space
    # Later errors are the other ranks falling over. /dev/shm counts towards a cgroup's limit.
    if cuda and all(other is None or cuda.position < other.position for other in (host, shm)):
        return _cuda(scan, scan.signs['cuda'], torch)
    if host:
        return _host(scan, 'The job ran out of host RAM, not GPU memory.')
    if shm:
        return _shared_memory(scan, shm, 'The data loader filled /dev/shm.')
    if scan.first('killed') and not scan.first('stopped'):
        summary = 'The job was killed from outside, most likely for using up host RAM.'
        return _host(scan, summary).advised(
            'To be sure, look for the kill in `dmesg -T` or in `sacct -j JOB -o State,MaxRSS`.'
        )
    bus = scan.first('bus')
    if bus:
        return _shared_memory(scan, bus, 'A bus error, which mostly means that /dev/shm is full.')
    if scan.signs['recovered']:
        return _cuda(scan, scan.signs['recovered'], torch)
    return _no_cause(scan)


def overflow_figures(signs: list[Sign]) -> tuple[Sign, Figures | None]:
    """Of the ranks' errors, the one that says the most."""
    read = [(sign, read_figures(sign)) for sign in signs]
    return max(read, key=lambda pair: (bool(pair[1]), bool(pair[1] and pair[1].shared)))


def _cuda(scan: Scan, signs: list[Sign], torch: tuple[int, int] | None) -> Diagnosis:
    sign, figures = overflow_figures(signs)
    stage, shown_by = find_stage(sign)
    if signs[0].kind == 'recovered' and any('in validation' in each.line for each in signs):
        stage = 'train' if any('forward/backward' in each.line for each in signs) else 'val'
    warned = [each.line for each in scan.signs['recovered'][:2]]
    evidence = _distinct(shown_by, sign.line, *warned)
    if figures and figures.shared and figures.fits_alone:
        summary = (
            f'Other processes held {format_mib(figures.others)} of the '
            f"card's {format_mib(figures.total)}."
        )
        return Diagnosis('shared-gpu', summary, evidence, _SHARED_ADVICE)
    if figures is None and stage == 'startup':
        summary = 'The card was already full as the job started, most likely with another process.'
        return Diagnosis('shared-gpu', summary, evidence, _SHARED_ADVICE)
    if figures and figures.fragmented:
        return _fragmentation(figures, sign, evidence, torch)
    if stage == 'val':
        diagnosis = Diagnosis('cuda-val', 'The GPU ran out of memory in validation.', evidence)
        diagnosis = diagnosis.advised(*_VALIDATION_ADVICE[: 2 if scan.openmmlab else 1])
    else:
        diagnosis = Diagnosis('cuda-train', 'The GPU ran out of memory in training.', evidence)
        diagnosis = diagnosis.advised(*(() if scan.fairseq else _TRAINING_ADVICE))
    if figures and figures.wanted > figures.total:
        diagnosis = diagnosis.advised(
            f'One tensor of {format_mib(figures.wanted)} is larger than the whole card: look for '
            'a huge image, an image with very many objects, or a shape that is wrong.'
        )
    if figures and figures.shared:
        diagnosis = diagnosis.advised(
            f'Other processes also held {format_mib(figures.others)}, but the job would have '
            'overflowed without them.'
        )
    return diagnosis


def _fragmentation(
    figures: Figures, sign: Sign, evidence: tuple[str, ...], torch: tuple[int, int] | None
) -> Diagnosis:
    summary = (
        f'GPU memory is fragmented: {format_mib(figures.unused)} was reserved and unused, yet no '
        f'piece of it could hold {format_mib(figures.wanted)}.'
    )
    # The wording dates a torch that the log does not name.
    if torch >= (2, 1) if torch else 'unallocated' in sign.message:
        setting = 'Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True before launching.'
    elif torch is None or torch >= (1, 10):
        setting = 'Set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128 (torch 1.10 and later).'
    else:
        setting = 'This torch has no setting for it; 1.10 adds max_split_size_mb.'
    headroom = 'Inputs of varying size cause it. Fewer sizes, or more headroom, also cure it.'
    return Diagnosis('fragmentation', summary, evidence, (setting, headroom))


def _host(scan: Scan, summary: str) -> Diagnosis:
    signs = sorted(scan.signs['host'][:2] + scan.signs['killed'][:2], key=lambda s: s.position)
    advice = (
        'Use fewer data loader workers: every rank starts its own, and each holds prefetched '
        'batches and a growing copy of the annotations.',
        "Or ask for more RAM: slurm's --mem or --mem-per-cpu, docker's --memory.",
    )
    return Diagnosis('host-memory', summary, _distinct(*(sign.line for sign in signs)), advice)


def _shared_memory(scan: Scan, sign: Sign, summary: str) -> Diagnosis:
    advice = (
        'Enlarge /dev/shm: `docker run --shm-size=8g` or `--ipc=host`; on Kubernetes, mount an '
        'emptyDir with `medium: Memory` there. `df -h /dev/shm` shows its size.',
        'Or use fewer data loader workers, whose batches wait there. With none, it is not used.',
    )
    evidence = _distinct(sign.line, *(each.line for each in scan.signs['shm'][-1:]))
    return Diagnosis('shared-memory', summary, evidence, advice)


def _no_cause(scan: Scan) -> Diagnosis:
    summary = 'Nothing in this log shows a lack of memory.'
    stopped = scan.first('stopped')
    if stopped:
        return Diagnosis('none', summary, (stopped.line,), ('The scheduler ended the job.',))
    errors = [match[0].strip() for match in _EXCEPTION.finditer(decode(scan.tail))]
    if scan.signs['traceback'] and errors:
        advice = 'The job hit this other error.'
        if any('exited unexpectedly' in error for error in errors):
            advice = (
                'A data loader worker died and did not say why. Host RAM and /dev/shm are the '
                'usual causes: check `dmesg -T` and `df -h /dev/shm`.'
            )
        return Diagnosis('none', summary, (shorten(errors[-1]),), (advice,))
    return Diagnosis('none', summary)


def _distinct(*lines: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, lines)))


_SHARED_ADVICE = (
    '`nvidia-smi` lists who is on the card. Pick a free one with CUDA_VISIBLE_DEVICES, or end '
    'what is left of an earlier run of yours.',
    "If they are this job's other ranks, load checkpoints with map_location='cpu' and give each "
    'rank its own device.',
)
_TRAINING_ADVICE = (
    'Lower the batch per GPU and accumulate gradients to keep the total, or use mixed precision '
    'or activation checkpointing. More GPUs do not help: each holds a whole model and its batch.',
)
_VALIDATION_ADVICE = (
    'The training batch does not matter here. Lower the validation batch, and check that '
    'validation runs under torch.no_grad().',
    'Logits and masks are enlarged to the size of the original file, which a smaller Resize does '
    'not bound: see `--with val-cap` of `mmfit fit`, and pass --image-size for your largest file.',
)
