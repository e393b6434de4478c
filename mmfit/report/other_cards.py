"""Which cards besides the target would hold a job."""

from __future__ import annotations

from mmfit.core.job import Card
from mmfit.core.results import Estimate
from mmfit.estimation import overheads
from mmfit.estimation.cards import all_cards, common_cards


def spare_mib(estimate: Estimate, card: Card) -> int:
    """What the job would leave free on `card`, with that card's own context and NCCL buffers."""
    target = estimate.target
    needs = []
    for phase in estimate.phases.values():
        extra = dict(phase.overheads)
        if card.capability and target.torch:
            extra['context'] = overheads.context_mib(card.capability, target.torch)
            extra['nccl'] = overheads.nccl_mib(card.capability, target.gpus)
        needs.append(phase.allocated_mib + sum(extra.values()))
    return card.memory_mib - max(needs)


def cards_that_hold(estimate: Estimate) -> list[Card]:
    """Smallest first."""
    enough = (card for card in all_cards() if spare_mib(estimate, card) >= 0)
    return sorted(enough, key=lambda card: card.memory_mib)


def suggested_cards(estimate: Estimate) -> list[Card]:
    """A few of the smallest, common ones where any is large enough."""
    enough = cards_that_hold(estimate)
    return ([card for card in common_cards() if card in enough] or enough)[:3]
