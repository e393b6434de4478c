"""Hold fewer copies of the weights: as temporaries, as gradients and as the optimizer's state."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.config.optimizers import ZERO, ZERO_HOOK, is_zero, update_rule
from mmfit.core.results import Change
from mmfit.core.tree import Edit, KeyPath, Tree, type_name, walk
from mmfit.core.units import format_mib
from mmfit.levers.base import (
    AlreadyApplied,
    Lever,
    Option,
    PeakParts,
    Situation,
    Unavailable,
    as_sentence,
    needs_mmfit,
)

ZERO_MODULE = 'mmfit.hooks.zero'
# Torch's own, by the copies of the weights that they keep.
_STATE_COPIES = {'SGD': 1, 'RMSprop': 1, 'Adam': 2, 'AdamW': 2, 'NAdam': 2, 'RAdam': 2}
_FOREACH_FROM, _ZERO_GROUPS_FROM, _BUCKET_VIEW_FROM = (2, 0), (1, 12), (1, 7)
_ADAMS_BETAS = (0.9, 0.999)
_WORTHWHILE = 0.04  # of the card
_IN_THE_UPDATE = 0.25  # a peak with less than this beside the copies comes after backward
_ZERO_TIME = 1.05


def lean_options(situation: Situation) -> list[Option]:
    path, optimizer = torchs_optimizer(situation)
    if optimizer.get('fused') or optimizer.get('foreach') is False:
        raise AlreadyApplied('The optimizer already updates without large temporaries.')
    if _torch(situation) < _FOREACH_FROM and not optimizer.get('foreach'):
        raise AlreadyApplied('Before torch 2.0 the optimizer updates one tensor at a time anyway.')
    check_worth(situation, copies=2)
    why = 'update one tensor at a time, with no temporary copy of all the weights.'
    return [Option(Change('lean-optimizer', (Edit((*path, 'foreach'), False),), why))]


def bucket_view_options(situation: Situation) -> list[Option]:
    dialect = dialect_for(situation.config)
    check_ranks(situation)
    if dialect.settings().bucket_view:
        raise AlreadyApplied("The gradients already live in DDP's buckets.")
    if not dialect.bucket_view() or _torch(situation) < _BUCKET_VIEW_FROM:
        raise Unavailable("This job's DDP wrapper takes no such option.")
    check_worth(situation, copies=1)
    why = "keep the gradients in DDP's buckets, not beside them."
    return [Option(Change('bucket-view', dialect.bucket_view(), why))]


def zero_options(situation: Situation) -> list[Option]:
    config, gpus = situation.config, situation.before.target.gpus
    dialect = dialect_for(config)
    check_ranks(situation)
    path, optimizer = torchs_optimizer(situation)
    if is_zero(optimizer):
        raise AlreadyApplied('The optimizer is already sharded.')
    if dialect.zero_refusal():
        raise Unavailable(as_sentence(dialect.zero_refusal()))
    if _torch(situation) < _ZERO_GROUPS_FROM:
        raise Unavailable('ZeRO takes parameter groups only from torch 1.12.')
    rule = update_rule(optimizer)
    check_worth(situation, _STATE_COPIES[rule] * (1 - 1 / gpus))
    edits = [Edit((*path, 'type'), ZERO), Edit((*path, 'optimizer_type'), rule)]
    schedulers = (type_name(node) for _, node in walk(config.tree.get('param_scheduler')))
    if 'Adam' in rule and 'betas' not in optimizer and any('Momentum' in it for it in schedulers):
        edits.append(Edit((*path, 'betas'), _ADAMS_BETAS))  # ZeRO's defaults are only those given
    hook = {'type': dialect.component(ZERO_MODULE, ZERO_HOOK)}
    edits += [*dialect.add_import(ZERO_MODULE), *dialect.add_hook('zero_checkpoint', hook)]
    why = f"each of the {gpus} GPUs keeps only its share of {rule}'s state."
    return [Option(Change('zero', tuple(edits), why), notes=(needs_mmfit(ZERO_MODULE),))]


def _torch(situation: Situation) -> tuple[int, int]:
    return situation.before.target.torch or (0, 0)


def torchs_optimizer(situation: Situation) -> tuple[KeyPath, Tree]:
    (path, optimizer), *others = dialect_for(situation.config).optimizers().items()
    if others or update_rule(optimizer) not in _STATE_COPIES:
        raise Unavailable(f'It needs a single optimizer, one of {", ".join(_STATE_COPIES)}.')
    return path, optimizer


def check_ranks(situation: Situation) -> None:
    if situation.before.target.gpus == 1:
        raise Unavailable('It needs several GPUs.')


def check_worth(situation: Situation, copies: float, share: float = _WORTHWHILE) -> None:
    card = situation.before.target.card
    most = copies * situation.before.training.breakdown.get('parameters', 0)
    if card and not situation.forced and most < share * card.memory_mib:
        raise Unavailable(f'It could save only {format_mib(most)}.')


def _without(peak: PeakParts, category: str) -> PeakParts:
    return peak._replace(static=max(0, peak.static - peak.step.breakdown.get(category, 0)))


def _without_temporaries(peak: PeakParts, option: Option) -> PeakParts:
    is_in_update = peak.activations < _IN_THE_UPDATE * peak.static
    return _without(peak, 'optimizer') if is_in_update else peak


LEAN_OPTIMIZER = Lever(
    'lean-optimizer',
    'train',
    lean_options,
    changes_results=False,
    order=64,
    depends_on=(),
    least_left=_without_temporaries,
    rebuilds_model=False,
)
BUCKET_VIEW = Lever(
    'bucket-view',
    'train',
    bucket_view_options,
    changes_results=False,
    order=66,
    depends_on=('freeze',),  # whose find_unused_parameters it must carry over
    least_left=lambda peak, option: _without(peak, 'gradients'),
    undone_by_resume=False,
    rules_out_trials=True,
)
SHARDED_STATE = Lever(
    'zero',
    'train',
    zero_options,
    changes_results=False,
    order=68,
    depends_on=(),
    least_left=lambda peak, option: _without(peak, 'optimizer'),
    time_factor=lambda grade, card: _ZERO_TIME,
    drawback='the child would need mmfit',
    undone_by_resume=False,
    rules_out_trials=True,
)
