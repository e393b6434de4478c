"""Which cards besides the target would hold a job."""

from __future__ import annotations

from dataclasses import replace

from mmfit.core.job import Card
from mmfit.core.results import Estimate
from mmfit.estimation.card_records import with_measured_context
from mmfit.estimation.cards import all_cards, common_cards
from mmfit.estimation.context import outside_allocator


def spare_mib(estimate: Estimate, card: Card) -> int:
    """What the job would leave free on `card`, with that card's own context and NCCL buffers."""
    target = estimate.target
    if card != target.card:
        target = with_measured_context(replace(target, card=card, context_mib=None))
    distributed = any(phase.overheads.get('nccl') for phase in estimate.phases.values())
    own = outside_allocator(target, distributed) if card.capability and target.torch else {}
    needs = (
        phase.allocated_mib + sum({**phase.overheads, **own}.values())
        for phase in estimate.phases.values()
    )
    return card.memory_mib - max(needs)


def cards_that_hold(estimate: Estimate) -> list[Card]:
    """Smallest first."""
    least = estimate.least_capability
    able = (card for card in all_cards() if (card.capability or least) >= least)
    enough = (card for card in able if spare_mib(estimate, card) >= 0)
    return sorted(enough, key=lambda card: card.memory_mib)


def suggested_cards(estimate: Estimate) -> list[Card]:
    """A few of the smallest, common ones where any is large enough."""
    enough = cards_that_hold(estimate)
    return ([card for card in common_cards() if card in enough] or enough)[:3]
