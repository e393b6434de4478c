"""Testing as a third phase. It is a job of its own, so beside training it only warns."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Estimate
from mmfit.core.units import format_mib

if TYPE_CHECKING:
    from mmfit.estimation.estimator import Estimator


def with_testing(estimate: Estimate, estimator: Estimator, config: LoadedConfig) -> Estimate:
    """An estimate of training, with its `test` and what there is to say about that."""
    if dialect_for(config).dataset_path('test') is None:
        return estimate
    try:
        test = replace(estimator.phase(config, 'test'), least_mib=estimator.least(config, 'test'))
    except MMFitError as error:
        warning = f'Testing, which is traced as validation is, got no estimate. {error.cause}'
        return replace(estimate, warnings=(*estimate.warnings, warning))
    estimate, card = replace(estimate, test=test), estimate.target.card
    if card is None or test.required_mib <= card.memory_mib:
        return estimate
    if estimate.val and test.required_mib <= estimate.val.required_mib:
        return estimate  # the verdict says as much
    outcome = 'does not' if test.least_mib > card.memory_mib else 'may not'
    warning = (
        f'Testing needs {format_mib(test.required_mib)} and {outcome} fit. Training never runs '
        'it; `mmfit fit --test` writes a config for tools/test.py.'
    )
    return replace(estimate, warnings=(*estimate.warnings, warning))
