"""What decides a `tight` verdict, and how to settle it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from mmfit.core.job import PHASE_NAMES, LoadedConfig, Phase
from mmfit.core.results import Estimate, HostEstimate, PhaseEstimate
from mmfit.core.units import format_mib
from mmfit.estimation.break_even import BreakEven
from mmfit.estimation.phase import distinct

if TYPE_CHECKING:
    from mmfit.estimation.estimator import Estimator


def with_doubts(
    estimate: Estimate, estimator: Estimator, config: LoadedConfig, break_even: bool
) -> Estimate:
    """`estimate` with its `depends_on`, and if asked its `break_even`. The data comes first."""
    card = estimate.target.card
    if card is None or estimate.verdict == 'no':
        return estimate
    mib, limits, of_data, doubts = card.memory_mib, [], [], []
    for phase, step in estimate.phases.items():
        found = BreakEven(estimator, config, phase, step, mib).sentences() if break_even else []
        limits += found
        if step.required_mib > mib:
            worst = estimator.least(config, phase, lucky=False)
            if not found and step.least_mib < worst:
                found = _assumed_data(phase, estimator, config)
            of_data += found
            doubt = _overhead_doubt(phase, step, mib, worst)
            if doubt or not found:
                doubts.append(doubt or _batch_doubt(phase, step))
    growing = (each for step in estimate.phases.values() for each in step.could_overflow(mib))
    doubts += map(str, distinct(growing))
    if 'host' in estimate.overflows:
        doubts.append(_host_doubt(estimate.host))
    depends_on = tuple(dict.fromkeys(of_data + doubts))
    return replace(estimate, depends_on=depends_on, break_even=tuple(limits))


def _overhead_doubt(phase: Phase, step: PhaseEstimate, card_mib: int, least_mib: int) -> str:
    """`least_mib` is that of the worst batch."""
    last = step.overheads.get('last batch', 0)
    if step.required_mib - last <= card_mib:
        return (
            f"Training fits but for an epoch's last batch, which needs {format_mib(last)} more "
            'if it mixes very wide and very tall images.'
        )
    if least_mib > card_mib:
        return ''
    parts = ', '.join(part for part, mib in step.overheads.items() if mib)
    return (
        f'The worst {PHASE_NAMES[phase]} batch allocates {format_mib(step.allocated_mib)}, so it '
        f'depends on the {format_mib(step.required_mib - step.allocated_mib)} allowed for '
        f'overheads ({parts}). Run `mmfit measure` on the card.'
    )


def _assumed_data(phase: Phase, estimator: Estimator, config: LoadedConfig) -> list[str]:
    facts, traces = estimator.traced_data(config, phase), estimator.traces(config, phase)
    assumed = {
        '--image-size': facts.size_basis == 'assumed' and any(it.varying for it in traces),
        '--objects': facts.objects_basis == 'assumed' and any(it.has_objects for it in traces),
    }
    options = ' and '.join(option for option, matters in assumed.items() if matters)
    said = (
        f'The {PHASE_NAMES[phase]} data is assumed, and milder data needs less. Run mmfit where '
        f'the dataset is, or set {options}.'
    )
    return [said] if options else []


def _batch_doubt(phase: Phase, step: PhaseEstimate) -> str:
    return (
        f'It depends on whether the run draws its worst {PHASE_NAMES[phase]} batch '
        f'({" x ".join(map(str, step.input_shape))}), which is too large. A mild one may fit.'
    )


def _host_doubt(host: HostEstimate) -> str:
    return (
        f'Host RAM holds {format_mib(host.least_mib)} for certain, and the rest of '
        f"{format_mib(host.required_mib)} is allowances. Measure a short run's peak."
    )
