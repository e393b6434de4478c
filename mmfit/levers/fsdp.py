"""Shard the weights, their gradients and the optimizer's state over all GPUs."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.config.optimizers import OWN_FSDP, OWN_RUNNER
from mmfit.core.results import Change, StepFacts
from mmfit.core.tree import Edit
from mmfit.estimation.host_ram import GPUS_PER_MACHINE
from mmfit.levers.base import (
    AlreadyApplied,
    Lever,
    Option,
    Situation,
    Unavailable,
    as_sentence,
    needs_mmfit,
)
from mmfit.levers.weight_copies import check_ranks, check_worth, torchs_optimizer

MODULE = 'mmfit.hooks.fsdp'
_FROM_TORCH = (2, 1)  # in which a unit may mix frozen and trained weights
_WORTHWHILE = 0.25  # of the card
_TIME = 1.2


def options(situation: Situation) -> list[Option]:
    dialect, target = dialect_for(situation.config), situation.before.target
    check_ranks(situation)
    if dialect.fsdp():
        raise AlreadyApplied('The config already uses FSDP.')
    if dialect.fsdp_refusal():
        raise Unavailable(as_sentence(dialect.fsdp_refusal()))
    if (target.torch or (0, 0)) < _FROM_TORCH:
        raise Unavailable('It needs torch 2.1 or later.')
    torchs_optimizer(situation)  # another may need a tensor's norm or shape, which shards lose
    check_worth(situation, copies=5, share=_WORTHWHILE)
    types = list(situation.before.training.facts.block_types)
    if not types:
        raise Unavailable('The model has no large, repeated blocks that FSDP could take in turn.')
    policy = {'type': f'{MODULE}.blocks_of_type', 'types': types}
    strategy = {'type': OWN_FSDP, 'model_wrapper': {'auto_wrap_policy': policy}}
    if dialect.checkpointed_modules():
        strategy['recomputed'] = list(dialect.checkpointed_modules())
    edits = [Edit(('runner_type',), OWN_RUNNER), Edit(('strategy',), strategy)]
    if situation.config.tree.get('env_cfg') is None:  # only the plain Runner has a default
        edits.append(Edit(('env_cfg',), {'dist_cfg': {'backend': 'nccl'}}))
    why = f'each of the {target.gpus} GPUs keeps only its share of every {" and ".join(types)}.'
    notes = [needs_mmfit(MODULE), 'Its checkpoints are whole: test them with the original config.']
    if target.gpus > GPUS_PER_MACHINE:
        notes.append(
            'On several machines, run the command on each with its own GPU count, and with '
            'NNODES, NODE_RANK and MASTER_ADDR set.'
        )
    change = Change('fsdp', (*edits, *dialect.add_import(MODULE)), why)
    return [Option(change, notes=tuple(notes), doubt='it sends the weights round in every step')]


def _hazard(facts: StepFacts) -> str:
    if facts.bypassed_units:
        return f'FSDP would not gather {facts.bypassed_units[0]}, whose weights others use'
    if facts.without_gradient or facts.frozen_late:
        first = min(facts.without_gradient | facts.frozen_late)
        return f'FSDP would update {first}, which gets no gradient'
    return ''


LEVER = Lever(
    'fsdp',
    'train',
    options,
    changes_results=False,
    order=69,
    tried_first=True,  # so that the strongest plan has it, and not what it excludes
    depends_on=('checkpoint', 'freeze'),
    excludes=('bucket-view', 'zero'),
    least_left=lambda peak, option: peak._replace(static=0),
    time_factor=lambda grade, card: _TIME,
    hazard=_hazard,
    rules_out_trials=True,
)
