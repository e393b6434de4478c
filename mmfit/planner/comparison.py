"""One row of `mmfit compare`."""

from __future__ import annotations

from dataclasses import replace

from mmfit.core.job import LoadedConfig
from mmfit.core.results import Comparison, FitOptions
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import Situation
from mmfit.planner.evaluation import Trials
from mmfit.planner.growth import largest_batch
from mmfit.planner.plan import Plan
from mmfit.planner.search import plan
from mmfit.planner.unfitting import unfitted


def compare_on(
    name: str, config: LoadedConfig, estimator: Estimator, price: float | None
) -> Comparison:
    """`price` is that of one card for an hour."""
    wishes = FitOptions(fastest=True, keep_recipe=True)
    config, wishes, notes = unfitted(config, wishes, estimator.target.gpus, estimator.workers)
    best = plan(config, estimator, wishes)
    best = replace(best, warnings=(*notes, *best.warnings))
    card, gpus = best.before.target.card, best.before.target.gpus
    assert card is not None
    trials = Trials(Situation(config, best.before, estimator), FitOptions(), card)
    largest = largest_batch(trials, Plan(trials.batches.original))
    hours = best.after.time.total_hours if best.usable and best.after.time else None
    cost = None if price is None or hours is None else price * gpus * hours
    return Comparison(name, card, best, largest, cost)
