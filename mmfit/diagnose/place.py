"""Where in the job an error struck, read from its traceback or else from the last progress line."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mmfit.diagnose.signs import Sign, shorten
from mmfit.diagnose.stream import decode

Stage = Literal['train', 'val', 'startup']

_LOOSE_LINES = 3  # before the error, which stand for a traceback that was trimmed away
_LINE_CHARACTERS = 600
# As Python, IPython, rich and pytest print one.
_FRAME = re.compile(r'(\.py"?(:\d+)?|\bline \d+)[,:]? +in [\w<]')
_NEARBY_SOURCE = re.compile(r'[\s│]*\d+( |$)(?! *[\w.]*:)')  # numbered, and without the arrow
_OTHER_ERROR = re.compile(r'^(?!.*(?i:memory|alloc|cud[an]|nccl|blas)).{0,40}?\w(Error|Exception):')
_RESIZING = re.compile(r'\bin (resize|interpolate|_?pad)\b')  # stands for its caller
_MODEL_CALL = re.compile(r'\bin \w*(forward|backward|closure|_call_impl)|\.backward\(')

_TRAINING = re.compile(
    r'\b(train_step|training_step|forward_train|backward|train_one_epoch|_?update_params)\b'
)
_VALIDATION = re.compile(
    r'\b(val_step|test_step|valid_step|validation_step|(val|test|evaluation)_loop'
    r'|(single|multi)_gpu_test|forward_test|(simple|aug)_test\w*|_do_evaluate|(eval\w*|predict)(?=\.py)'
    r'|inference_(on_dataset|detector|segmentor|model)|postprocess_result)\b'
    r'|\bin (validate|evaluate|validation|val|eval|test|predict)\b|tools[/\\]test\.py'
)
_STARTUP = re.compile(r'\b(set_device|_lazy_(init|new)|init_process_group|_apply|barrier)\b')
_PROGRESS = re.compile(
    r'(?P<val>(Epoch|Iter)\((val|test)\).*\beta:|\] *\d+/\d+, [^[]*(task/s|elapsed)'
    r'|\bEvaluating\b|\bValidat(ing|ion)\b.*\d/\d|Loading and preparing results'
    r'|Running per image evaluation|Accumulating evaluation results)'
    # The line with a validation's metrics says that it is over.
    r'|(Epoch|Iter)(\((val|test)\)|(\(train\))? *\[.*(lr|loss))|\bloss[:=] ?\d'
)


class _Site(NamedTuple):
    name: str
    pattern: str
    stage: Stage | None = None  # the only one that it can belong to
    is_last: bool = False  # it counts only where it did not go on to call the model
    is_innermost: bool = False  # it counts only as the last frame


# The first that any frame matches is the site.
_SITES = (
    _Site('collective', r'\b_?(all_gather|gather|broadcast|scatter)_object(_list)?\b'),
    _Site(
        'resume',
        r'in (resume|_?load_checkpoint|load_state_dict)\b'
        r'|torch[/\\]serialization\.py.*in \w*(load|restore|deserialize)'
        r'|(torch\.load|\.resume|load_checkpoint|load_state_dict)\(',
        is_last=True,
    ),
    _Site(
        'save', r'in save_checkpoint\b|serialization\.py.*in \w*save|torch\.save\(', is_last=True
    ),
    _Site('loader', r'_utils[/\\](worker|fetch|collate)\.py|in DataLoader worker'),
    _Site('annotations', r'in (load_annotations|load_data_list|full_init)\b|annotations into mem'),
    _Site(
        'optimizer',
        r'torch[/\\]optim[/\\]|optimizer\w*(\.step\(|\.py.*in step\b)|\bexp_avg|torch\._foreach_',
        'train',
        is_last=True,
    ),
    _Site('overlaps', r'max_(convex_)?iou_assigner', 'train'),
    _Site(
        'crowd',
        r'assigners?(\.py|[/\\]|\.assign\()|in assign\b|bbox_overlaps|iou_calculator|pairwise_iou'
        r'|match_cost|matcher\.py|loss_masks?|_?mask_loss|mask_target|in _get_targets?_single',
        'train',
    ),
    _Site(
        'results',
        r'post_?process|_do_paste_mask|get_seg_masks|paste_masks'
        r'|fusion_head|_mask_post_process|mask_matrix_nms|mask_head\.py.*in _?predict_by_feat',
        'val',
    ),
    # Every segmentor validates through one of these, so an outer frame says nothing.
    _Site('results', r'in (whole|slide)_inference\b', 'val', is_innermost=True),
    _Site(
        'evaluator',
        r'collect_results|compute_metrics|evaluator[/\\]|evaluation[/\\](metrics|functional)'
        r'|cocoeval|results2json|format_results|eval_metrics|intersect_and_union|loadRes\b',
        'val',
    ),
    # After the evaluator, which may start a pool of its own.
    _Site(
        'loader',
        r'multiprocessing[/\\]popen_|os\.fork\(|\bw\.start\(|_MultiProcessingDataLoaderIter\(',
        is_last=True,
    ),
)


@dataclass(frozen=True)
class Place:
    stage: Stage
    site: str = ''  # the name of one of _SITES, or 'worker' for a loader's that was killed
    shown_by: tuple[str, ...] = ()
    frames: tuple[str, ...] = ()  # outermost first, with their source lines


def find_place(sign: Sign) -> Place:
    if 'in validation' in sign.line or 'mmfit: validation' in sign.line:
        return Place('val')
    if sign.kind == 'recovered' or 'mmfit: training' in sign.line:
        return Place('train')
    lines = [line[-_LINE_CHARACTERS:].strip() for line in decode(sign.before).splitlines()]
    lines = [*filter(None, lines), sign.line]  # a kill lands on the progress bar
    progress = next((at for at in reversed(range(len(lines))) if _PROGRESS.search(lines[at])), -1)
    frames = _frames(_traceback(lines, progress)) or _frames(sign.message.splitlines()[1:])
    trail = frames or lines[max(progress + 1, len(lines) - _LOOSE_LINES - 1, 0) :]
    stage, stage_line = _stage(trail)
    site, site_line = _site(trail, stage)
    stage = stage or (site and site.stage) or None
    if stage is None and progress >= 0:
        *_, last = _PROGRESS.finditer(lines[progress])
        stage, stage_line = 'val' if last['val'] else 'train', lines[progress]
    elif stage is None:
        stage_line = _innermost(_STARTUP, trail)
        stage = 'startup' if stage_line else 'train'
    shown = tuple(shorten(line.strip()) for line in (stage_line, site_line) if line)
    return Place(stage, site.name if site else '', shown, tuple(frames))


def _traceback(lines: list[str], progress: int) -> list[str]:
    start = max((at for at, line in enumerate(lines) if 'Traceback' in line), default=0)
    # Other ranks may log their progress, or begin tracebacks, in the middle of this one.
    start = min(start, progress + 1)
    survived = (at + 1 for at in range(start, len(lines) - 1) if _OTHER_ERROR.match(lines[at]))
    return lines[max(survived, default=start) : -1]


def _frames(lines: list[str]) -> list[str]:
    """The frames, and the source lines that were running in them."""
    found: list[str] = []
    follows_frame = False
    for at, line in enumerate(lines):
        is_frame = bool(_FRAME.search(line))
        if is_frame and not found:  # a paste may begin in the middle of a frame
            lead = lines[max(0, at - _LOOSE_LINES) : at]
            found += lead * (not any('Traceback' in each for each in lead))
        is_marked = bool(re.search(r'(-> ?|❱ *)\d+ ', line))
        is_source = follows_frame and '(' in line and not _NEARBY_SOURCE.match(line)
        if is_frame or is_marked or is_source:
            found.append(line)
        follows_frame = is_frame
    return found


def _stage(trail: list[str]) -> tuple[Stage | None, str]:
    # Training comes first, because a teacher or an RPN predicts inside a training step.
    stages: dict[Stage, re.Pattern[str]] = {'train': _TRAINING, 'val': _VALIDATION}
    for stage, pattern in stages.items():
        line = _innermost(pattern, trail)
        if line:
            return stage, line
    return None, ''


def _site(trail: list[str], stage: Stage | None) -> tuple[_Site | None, str]:
    model = max((at for at, line in enumerate(trail) if _MODEL_CALL.search(line)), default=-1)
    callers = [line for line in trail if _FRAME.search(line) and not _RESIZING.search(line)]
    for site in _SITES:
        lines = trail[model + 1 :] if site.is_last else trail
        line = _innermost(re.compile(site.pattern), callers[-1:] if site.is_innermost else lines)
        if line and (stage is None or site.stage in (None, stage)):
            return site, line
    return None, ''


def _innermost(pattern: re.Pattern[str], trail: list[str]) -> str:
    return next((line for line in reversed(trail) if pattern.search(line)), '')
