"""The JSON that --json prints. Scripts depend on these keys: add to them, never rename."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from mmfit.core.results import Estimate, FitResult, PhaseEstimate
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
        'changes': [
            {
                'lever': change.lever,
                'keys': list(change.keys),
                'why': change.why,
                'changes_results': change.changes_results,
                'saves_mib': change.saves_mib,
                'cost': change.cost,
            }
            for change in result.changes
        ],
        'rejected': [asdict(rejection) for rejection in result.rejected],
        'cards': [card.key for card in cards_that_hold(result.after)],
        'recipe': result.recipe,
        'launch': result.launch,
        'text': result.text,
        'notes': list(result.notes),
        'warnings': list(result.warnings),
    }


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
