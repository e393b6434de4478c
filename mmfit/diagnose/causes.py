"""Decides among the signs in a log."""

from __future__ import annotations

import re
from dataclasses import replace

from mmfit.core.job import PHASE_NAMES
from mmfit.core.units import format_mib
from mmfit.diagnose import remedies
from mmfit.diagnose.cuda_errors import Figures, read_figures, read_request
from mmfit.diagnose.diagnosis import Diagnosis
from mmfit.diagnose.place import Place, find_place
from mmfit.diagnose.scan import Scan
from mmfit.diagnose.signs import Sign, shorten
from mmfit.diagnose.stream import decode
from mmfit.diagnose.tried import Tried, read_tried

_EXCEPTION = re.compile(r'^.{0,40}?\b[\w.]*(Error|Exception|Interrupt)(:.*)?$', re.MULTILINE)
_OF_THE_GROUP = re.compile(
    # The wait itself, and what it does to the other ranks, their loaders and the launcher.
    r'collective operation|between collectives|Timed out waiting \d+ms|(Socket|wait) Timeout'
    r'|NCCL.*(aborted|time[d ]*out)|ncclRemoteError|remote process exited|SignalException'
    r'|Connection ?(closed|reset)|BrokenPipe|EOFError|signal: (Terminated|Aborted)|Interrupt'
    r'|(ChildFailed|CalledProcess)Error|Process(Raised|Exited)Exception',
    re.I,
)
_PAGING = re.compile(r'WinError 1455|<1455>|paging file|页面文件', re.I)
_ARRAY = re.compile(r'array with shape (\([\d, ]{1,60}\))')
_NO_CARD_HAS_MIB = 2**20
_NO_LACK = 'Nothing in this log shows a lack of memory.'
_SITE_WORDS = {
    'overlaps': ', on a crowded image',
    'crowd': ', most likely on a crowded image',
    'results': ", as results were enlarged to the file's size",
    'optimizer': ", in the optimizer's step",
    'evaluator': ', in the evaluator',
    'save': ', while it saved a checkpoint',
}


def name_cause(scan: Scan, tried: Tried | None) -> Diagnosis:
    tried = tried or read_tried(scan)
    cuda, host, shm = scan.first('cuda'), scan.first('host'), scan.first('shm')
    no_space, stalled = scan.first('no-space'), scan.first('stalled')
    if shm is None and no_space and b'SemLock' in no_space.before[-1000:]:
        shm = no_space
    # Later errors are the other ranks falling over. /dev/shm counts towards a cgroup's limit.
    if cuda and _precedes(cuda, host, shm):
        return _garbled_size(scan, cuda) or _cuda(scan, scan.signs['cuda'], tried)
    if host:
        return _garbled_size(scan, host) or _host(scan, tried)
    if shm:
        return _shared_memory(scan, shm, 'The data loader filled /dev/shm.', tried)
    killed, bus, vague = scan.first('killed'), scan.first('bus'), scan.first('vague')
    if vague and _precedes(vague, killed, bus) and b'device-side assert' not in vague.before:
        return _likely_cuda(vague, tried)
    if killed and not scan.first('stopped') and _precedes(killed, stalled):
        return _host(scan, tried).advised(
            'To be sure, look for the kill in `dmesg -T` or in `sacct -j JOB -o State,MaxRSS`.'
        )
    if bus:
        summary = 'A bus error, which mostly means that /dev/shm is full.'
        return _shared_memory(scan, bus, summary, tried)
    if scan.signs['recovered']:
        return _cuda(scan, scan.signs['recovered'], tried)
    return _stalled(scan, stalled) if stalled else _no_cause(scan)


def overflow_figures(signs: list[Sign]) -> tuple[Sign, Figures | None]:
    """Of the ranks' errors, the one that says the most."""
    read = [(sign, read_figures(sign)) for sign in signs]
    return max(read, key=lambda pair: (bool(pair[1]), bool(pair[1] and pair[1].shared)))


def _precedes(sign: Sign, *others: Sign | None) -> bool:
    return all(other is None or sign.position < other.position for other in others)


def _is_beyond_any_card(sign: Sign) -> bool:
    figures = read_figures(sign)
    return (read_request(sign) or 0) > (figures.total if figures else _NO_CARD_HAS_MIB)


def _garbled_size(scan: Scan, sign: Sign) -> Diagnosis | None:
    """Objects are sent as a length and then bytes. Out of step, other data is read as a length."""
    place, stalled = find_place(sign), scan.first('stalled')
    is_absurd = _is_beyond_any_card(sign)
    if place.site == 'collective':
        is_garbled = is_absurd or (stalled and stalled.position < sign.position)
    else:  # with no traceback, only a size that no tensor has
        is_garbled = not place.frames and is_absurd and (stalled or '1EB' in sign.line)
    if not is_garbled:
        return None
    summary = (
        'The ranks fell out of step, and one read other data as a size. This is no lack of memory.'
    )
    evidence = _distinct(*place.shown_by, sign.line, stalled.line if stalled else '')
    return Diagnosis('ranks-out-of-step', summary, evidence, remedies.OUT_OF_STEP)


def _stalled(scan: Scan, sign: Sign) -> Diagnosis:
    # Ranks flush at different times, so the error may also come after the timeout.
    for text in (decode(sign.before), sign.message.rpartition('\n')[0], decode(scan.tail)):
        errors = [error for error in _errors(text) if not _OF_THE_GROUP.search(error)]
        if errors and 'Traceback' in text:
            advice = 'One rank hit this other error, and the rest waited for it.'
            return Diagnosis('none', _NO_LACK, (shorten(errors[-1]), sign.line), (advice,))
    summary = 'The ranks fell out of step: some waited in a collective that another never joined.'
    silent = 'A rank that the kernel killed looks the same, so check `dmesg -T` on every machine.'
    return Diagnosis('ranks-out-of-step', summary, (sign.line,), (*remedies.OUT_OF_STEP, silent))


def _cuda(scan: Scan, signs: list[Sign], tried: Tried) -> Diagnosis:
    sign, figures = overflow_figures(signs)
    place = find_place(sign)
    if signs[0].kind == 'recovered' and any('in validation' in each.line for each in signs):
        place = Place('train' if any('forward/backward' in each.line for each in signs) else 'val')
    if place.site == 'collective' and place.stage == 'val':
        place = replace(place, site='evaluator')
    warned = [each.line for each in scan.signs['recovered'][:2]]
    evidence = _distinct(*place.shown_by, sign.line, *warned)
    at_site = remedies.at_gpu_site(place, tried)
    if figures and figures.shared and figures.fits_alone and not figures.capped:
        summary = (
            f'Other processes held {format_mib(figures.others)} of the '
            f"card's {format_mib(figures.total)}."
        )
        return Diagnosis('shared-gpu', summary, evidence, (*remedies.OTHER_PROCESSES, *at_site))
    if figures is None and place.stage == 'startup':
        summary = 'The card was already full as the job started, most likely with another process.'
        return Diagnosis('shared-gpu', summary, evidence, remedies.OTHER_PROCESSES)
    if figures and figures.fragmented:
        return _fragmentation(figures, sign, evidence, tried.torch).advised(*at_site)
    advice = remedies.on_gpu(place, tried) if place.stage == 'val' or not scan.fairseq else at_site
    diagnosis = _overflow(place, 'ran', evidence, advice)
    if figures and figures.capped and figures.allowed:
        summary = (
            f'{diagnosis.summary} The process was allowed only {format_mib(figures.allowed)}, '
            f"{figures.allowed / figures.total:.0%} of the card's {format_mib(figures.total)}."
        )
        lift = 'Raise or remove torch.cuda.set_per_process_memory_fraction, if the card is yours.'
        diagnosis = replace(diagnosis, summary=summary, advice=(lift, *advice))
    return diagnosis.advised(*_remarks(sign, figures))


def _overflow(
    place: Place, ran: str, evidence: tuple[str, ...], advice: tuple[str, ...]
) -> Diagnosis:
    validating = place.stage == 'val'
    where = f'in {PHASE_NAMES["val" if validating else "train"]}{_SITE_WORDS.get(place.site, "")}'
    if place.site == 'resume':
        where = 'while it loaded a checkpoint'
    summary = f'The GPU {ran} out of memory {where}.'
    return Diagnosis('cuda-val' if validating else 'cuda-train', summary, evidence, advice, place)


def _remarks(sign: Sign, figures: Figures | None) -> list[str]:
    remarks = []
    if _is_beyond_any_card(sign):
        remarks.append(
            f'One tensor of {format_mib(read_request(sign) or 0)} is larger than the whole card: '
            'look for a huge image, an image with very many objects, or a shape that is wrong.'
        )
    if figures is None or figures.capped:
        return remarks
    if figures.shared:
        remarks.append(
            f'Other processes also held {format_mib(figures.others)}, but the job would have '
            'overflowed without them.'
        )
    if figures.free > 2 * figures.wanted + 512:
        remarks.append(
            f'Yet {format_mib(figures.free)} was free, so it was refused for another reason: '
            'set_per_process_memory_fraction, a process that came and went, `ulimit -v`, or on '
            'Windows a full paging file.'
        )
    return remarks


def _likely_cuda(sign: Sign, tried: Tried) -> Diagnosis:
    place = find_place(sign)
    others = (
        'cuDNN and cuBLAS say this when they get no workspace. If it persists on a free card '
        'with small inputs, the cause is another: an install whose CUDA, cuDNN and driver do not '
        'match (check LD_LIBRARY_PATH), a card or type that the build does not support, or an '
        'earlier bad index, which CUDA_LAUNCH_BLOCKING=1 shows.'
    )
    advice = (*remedies.on_gpu(place, tried), others)
    return _overflow(place, 'most likely ran', _distinct(*place.shown_by, sign.line), advice)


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


def _host(scan: Scan, tried: Tried) -> Diagnosis:
    signs = sorted(scan.signs['host'][:2] + scan.signs['killed'][:2], key=lambda s: s.position)
    place, first = find_place(signs[0]), signs[0].line
    # A worker's death is raised wherever the main process happened to be.
    if any('DataLoader worker' in sign.line for sign in (signs[:1] if place.site else signs)):
        place = replace(place, site='worker')
    where = ' in validation' * (place.stage == 'val')
    if scan.first('host'):
        summary = f'The job ran out of host RAM{where}, not GPU memory.'
    else:
        summary = f'The job was killed from outside{where}, most likely for using up host RAM.'
    advice = remedies.on_host(place, tried)
    array = _ARRAY.search(first)
    if _PAGING.search(first):
        paging = (
            'Windows must back every process in RAM or the paging file, and each one that imports '
            "torch commits gigabytes for CUDA's libraries. Enlarge the paging file."
        )
        advice = (paging, *advice[:-1])
    elif array:
        advice = (*advice, f'The array that failed has the shape {array[1]}: is that intended?')
    evidence = _distinct(*place.shown_by, *(sign.line for sign in signs))
    return Diagnosis('host-memory', summary, evidence, advice, place)


def _shared_memory(scan: Scan, sign: Sign, summary: str, tried: Tried) -> Diagnosis:
    advice = (
        'Enlarge /dev/shm: `docker run --shm-size=8g` or `--ipc=host`; on Kubernetes, mount an '
        'emptyDir with `medium: Memory` there. `df -h /dev/shm` shows its size.',
        'Or use fewer data loader workers, whose batches wait there. With none, it is not used.',
    )
    evidence = _distinct(sign.line, *(each.line for each in scan.signs['shm'][-1:]))
    return Diagnosis('shared-memory', summary, evidence, advice[: 1 if tried.workers == 0 else 2])


def _no_cause(scan: Scan) -> Diagnosis:
    stopped = scan.first('stopped')
    if stopped:
        return Diagnosis('none', _NO_LACK, (stopped.line,), ('The scheduler ended the job.',))
    errors = _errors(decode(scan.tail))
    if scan.signs['traceback'] and errors:
        advice = 'The job hit this other error.'
        if any('exited unexpectedly' in error for error in errors):
            advice = (
                'A data loader worker died and did not say why. Host RAM and /dev/shm are the '
                'usual causes: check `dmesg -T` and `df -h /dev/shm`.'
            )
        return Diagnosis('none', _NO_LACK, (shorten(errors[-1]),), (advice,))
    return Diagnosis('none', _NO_LACK)


def _errors(text: str) -> list[str]:
    return [match[0].strip() for match in _EXCEPTION.finditer(text)]


def _distinct(*lines: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, lines)))
