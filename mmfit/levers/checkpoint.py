"""Recompute activations in the backward pass instead of keeping them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.core.tree import Edit
from mmfit.levers.base import AlreadyApplied, Lever, Option, PeakParts, Situation, Unavailable


def options(situation: Situation) -> list[Option]:
    """The backbone alone, then every part that can be checkpointed."""
    dialect = dialect_for(situation.config)
    # Wrapping modules by name is the fallback for parts without a key, where the runner has it.
    can_wrap = bool(dialect.checkpoint_modules(['backbone']))
    found = situation.ask(
        'switches',
        probe_shape=situation.before.training.input_shape if can_wrap else None,
        wrapped=dialect.checkpointed_modules(),
    )
    switches = [switch for switch in found['switches'] if not switch['on']]
    blocks, untried = found['blocks'], found.get('untried')
    if not switches and not blocks:
        if found['switches'] or dialect.checkpointed_modules():
            raise AlreadyApplied('Every part that can be checkpointed already is.')
        reason = 'none of its blocks can be wrapped safely' if can_wrap else 'its runner has none'
        if untried:
            reason = f'its blocks could not be tried: {untried}'
        raise Unavailable(f'No trainable part of this model has a checkpointing key, and {reason}.')
    distributed = dialect.is_distributed(situation.before.target.gpus)
    if distributed and dialect.settings().find_unused_parameters:
        raise Unavailable(
            'DDP cannot combine checkpointing with find_unused_parameters, which this job uses.'
        )

    in_backbone = (
        [switch for switch in switches if 'backbone' in switch['path']],
        [block for block in blocks if block.startswith('backbone.')],
    )
    everywhere = (switches, blocks)
    grades = [in_backbone] if any(in_backbone) and in_backbone != everywhere else []
    *milder, strongest = (_option(situation, *grade) for grade in (*grades, everywhere))
    if untried:
        left_out = f'Parts without a checkpointing key were left as they are: {untried}.'
        strongest = replace(strongest, warnings=(*strongest.warnings, left_out))
    return [*milder, strongest]


def _option(situation: Situation, switches: list[dict[str, Any]], blocks: list[str]) -> Option:
    edits = tuple(Edit(('model', *each['path'], each['key']), each['value']) for each in switches)
    parts = [_part(switch['path']) for switch in switches]
    warnings = [
        f'{edit.key} needs fairscale where you train: pip install fairscale'
        for edit, switch in zip(edits, switches)
        if switch['fairscale']
    ]
    needs = ' Needs fairscale.' if warnings else ''
    if blocks:
        edits += dialect_for(situation.config).checkpoint_modules(blocks)
        parts += [block.partition('.')[0] for block in blocks]
        needs += ' Needs mmengine 0.9 or later.'
        warnings.append(
            'Checkpointing by module name needs mmengine 0.9.0 or later; older versions ignore it. '
            'Fit again if you freeze more of the model: a wrapped block that follows a frozen '
            'one gets no gradient.'
        )
    where = _listed(list(dict.fromkeys(parts)))
    why = f'recompute the activations of the {where} in the backward pass.{needs}'
    roots = [str((*switch['path'], '')[0]) for switch in switches]
    roots += [block.partition('.')[0] for block in blocks]
    return Option(Change('checkpoint', edits, why), tuple(warnings), modules=tuple(roots))


def _part(path: list[str | int]) -> str:
    names = [key for key in path if isinstance(key, str)]
    return 'backbone' if 'backbone' in names else names[-1].replace('_', ' ') if names else 'model'


def _listed(names: list[str]) -> str:
    return ' and '.join(filter(None, (', '.join(names[:-1]), names[-1])))


def _least_left(peak: PeakParts, option: Option) -> PeakParts:
    """What the parts that are not recomputed hold."""
    held = peak.step.modules
    outside = [mib for module, mib in held if module.partition('.')[0] not in option.modules]
    # With none inside, the config's names for the parts may not be the model's.
    left = sum(outside) - peak.assignment if len(outside) < len(held) else 0
    return peak._replace(activations=min(peak.activations, max(0, left)))


LEVER = Lever(
    'checkpoint',
    'train',
    options,
    changes_results=False,
    order=50,
    tried_first=True,
    depends_on=('freeze',),
    least_left=_least_left,
    time_factor=lambda grade, card: 1.3 if grade else 1.2,
    effect='recomputes',
    drawback='it slows training',
    undone_by_resume=False,
)
