"""The JSON that --json prints. Scripts depend on these keys: add to them, never rename."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from mmfit.core.results import Change, Comparison, Estimate, FitResult, PhaseEstimate, TimeEstimate
from mmfit.report import SCHEMA
from mmfit.report.other_cards import cards_that_hold


def estimate_document(estimate: Estimate) -> dict[str, Any]:
    target = estimate.target
    card = target.card
    return {
        'schema': SCHEMA,
        'config': estimate.config,
        'package': estimate.package,
        'generation': estimate.generation,
        'gpus': target.gpus,
        'torch': '.'.join(map(str, target.torch)) if target.torch else None,
        'train': _phase(estimate.train) if estimate.train else None,
        'val': _phase(estimate.val) if estimate.val else None,
        'test': _phase(estimate.test) if estimate.test else None,
        'host': {
            'required_mib': estimate.host.required_mib,
            'least_mib': estimate.host.least_mib,
            'memory_mib': target.host_memory_mib,
            'breakdown': estimate.host.breakdown,
        },
        'time': _time(estimate.time),
        'target': {'name': card.name, 'memory_mib': card.memory_mib} if card else None,
        'fits': estimate.fits,
        'verdict': estimate.verdict,
        'depends_on': list(estimate.depends_on),
        'break_even': list(estimate.break_even),
        'overflows': list(estimate.overflows),
        'assumptions': list(estimate.assumptions),
        'warnings': list(estimate.warnings),
    }


def fit_document(result: FitResult) -> dict[str, Any]:
    return {
        'schema': SCHEMA,
        'fits': result.fits,
        'verdict': result.after.verdict,
        'before': estimate_document(result.before),
        'after': estimate_document(result.after),
        'output': str(result.output) if result.output else None,
        'changes': list(map(_change, result.changes)),
        'rejected': [asdict(rejection) for rejection in result.rejected],
        'cards': [card.key for card in cards_that_hold(result.after)],
        'recipe': result.recipe,
        'launch': result.launch,
        'text': result.text,
        'notes': list(result.notes),
        'warnings': list(result.warnings),
    }


def comparison_document(row: Comparison) -> dict[str, Any]:
    after = row.plan.after if row.plan else None
    return {
        'schema': SCHEMA,
        'config': row.config,
        'gpu': row.gpu,
        'fits': row.fits,
        'verdict': after and after.verdict,
        'required_mib': after and after.required_mib,
        'largest_batch': row.largest_batch,
        'changes': list(map(_change, row.changes)),
        'time': _time(row.time),
        'cost': _rough(row.cost),
        'error': row.error or None,
    }


def _change(change: Change) -> dict[str, Any]:
    return {
        'lever': change.lever,
        'keys': list(change.keys),
        'why': change.why,
        'changes_results': change.changes_results,
        'saves_mib': change.saves_mib,
        'cost': change.cost,
    }


def _time(time: TimeEstimate | None) -> dict[str, Any] | None:
    if time is None:
        return None
    return {
        'iteration_s': _rough(time.iteration_s),
        'total_hours': _rough(time.total_hours),
        'bound': time.bound,
        'samples_per_s': _rough(time.samples_per_s),
        'loader_s': _rough(time.loader_s),
    }


def _rough(number: float | None) -> float | None:
    return number and float(f'{number:.3g}')


def _phase(phase: PhaseEstimate) -> dict[str, Any]:
    return {
        'allocated_mib': phase.allocated_mib,
        'required_mib': phase.required_mib,
        'least_mib': phase.least_mib,
        'input_shape': list(phase.input_shape),
        'breakdown': phase.breakdown,
        'overheads': phase.overheads,
        'modules': [{'name': name, 'mib': mib} for name, mib in phase.modules],
        'tensors': [{**asdict(tensor), 'mib': round(tensor.mib, 1)} for tensor in phase.tensors],
    }
