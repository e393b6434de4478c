"""The card catalogue, and finding a card in it by the name that someone typed."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, PeakRates
from mmfit.estimation.local_gpu import visible_gpus

# Each is a little worse than the worst logged card of its kind (Tesla T4, RTX 2080 Ti, RTX 4090).
_ECC_SHARE = 0.09
_DRIVER_SHARE = 0.04
_DRIVER_MIB = 512

# Brands, form factors and memory types: none changes how much memory a card has.
_NOISE = re.compile(r'nvidia|geforce|tesla|generation|gpu|pci-?e|sxm\d?|dgxs|hbm\de?')


@dataclass(frozen=True)
class Listing:
    """One line of the catalogue."""

    card: Card
    gb: int
    logged: bool  # False where usable memory is derived from `gb`
    where: tuple[str, ...]
    models: tuple[str, ...]  # compact names without the size
    default: bool  # the bare model name means this card

    def answers_to(self, compact: str) -> bool:
        sizes = [f'{self.gb}{unit}' for unit in ('', 'g', 'gb', 'gib')] + [''] * self.default
        return any(compact == model + size for model in self.models for size in sizes)


@lru_cache(maxsize=None)
def listings() -> tuple[Listing, ...]:
    from ruamel.yaml import YAML

    text = Path(__file__).with_name('cards.yaml').read_text(encoding='utf-8')
    return tuple(_listing(key, row) for key, row in YAML(typ='safe').load(text).items())


def all_cards() -> tuple[Card, ...]:
    return tuple(listing.card for listing in listings())


def find_card(name: str) -> Card:
    """The card called `name`, however it is spaced or branded.

    Every other word must be accounted for, so that a laptop chip or a MIG slice is never taken
    for the larger card whose name it contains.
    """
    compact = _compact(str(name))
    for listing in listings():
        if listing.answers_to(compact):
            return listing.card
    sizes = [listing for listing in listings() if compact in listing.models]
    if sizes:
        raise MMFitError(f'GPU name {name!r} is ambiguous.', f'Pass one of: {_keys(sizes)}.')
    near = _near(compact)
    raise MMFitError(
        f'Unknown GPU {name!r}.',
        f'{"Closest" if near else "Common"} names: {_keys(near or _logged())}. '
        '`mmfit gpus` lists them all; for any other card pass its size, as in --memory 11GiB, '
        'or a YAML file that describes it.',
    )


def rates_of(card: Card | None) -> PeakRates | None:
    """A card from a header or from torch has only its key."""
    if card is None:
        return None
    return card.rates or next((it.rates for it in all_cards() if it.key == card.key), None)


def common_cards() -> tuple[Card, ...]:
    """The cards whose usable memory is known from logs, smallest first."""
    return tuple(sorted((each.card for each in _logged()), key=lambda card: card.memory_mib))


def local_card() -> Card | None:
    """The smallest GPU that a job started here could use."""
    gpus = visible_gpus()
    if not gpus:
        return None
    gpu = min(gpus, key=lambda gpu: gpu.total_mib)
    unlisted = Card(gpu.name, _usable_mib(gpu.total_mib), gpu.capability)
    return _listed_card(gpu.name, gpu.total_mib) or unlisted


def catalogued(card: Card) -> Card:
    """A card as torch describes it, under the catalogue's name where it has one."""
    listed = _listed_card(card.name, card.memory_mib, least_share=0.95)  # the driver's share varies
    return replace(card, name=listed.name, key=listed.key) if listed else card


def _listed_card(name: str, total_mib: int, least_share: float = 1) -> Card | None:
    compact = _compact(name)
    for listing in listings():
        named = listing.answers_to(compact) or compact in listing.models
        # The driver gives some cards of different sizes the same name.
        if named and least_share * listing.card.memory_mib <= total_mib <= listing.gb * 1024:
            return listing.card
    return None


def _listing(key: str, row: dict[str, Any]) -> Listing:
    major, minor = map(int, row['capability'].split('.'))
    usable = row.get('logged_mib') or _usable_mib(row['gb'] * 1024, row.get('ecc', False))
    model = re.sub(r'-\d+gb$', '', key)
    return Listing(
        card=Card(row['name'], usable, (major, minor), key, PeakRates(*row['peak'])),
        gb=row['gb'],
        logged='logged_mib' in row,
        where=tuple(row.get('where', ())),
        models=tuple(map(_compact, [model, *row.get('also', ())])),
        default=model == key,
    )


def _usable_mib(total_mib: int, ecc: bool = False) -> int:
    return int(total_mib - max(_DRIVER_MIB, total_mib * (_ECC_SHARE if ecc else _DRIVER_SHARE)))


def _compact(name: str) -> str:
    return re.sub(r'^[rg]tx', '', re.sub(r'[\W_]', '', _NOISE.sub('', name.lower())))


def _near(compact: str) -> list[Listing]:
    by_model = {model for listing in listings() for model in listing.models}
    close = {model for model in by_model if compact and (compact in model or model in compact)}
    close = close or set(difflib.get_close_matches(compact, sorted(by_model), n=5))
    return [listing for listing in listings() if close.intersection(listing.models)][:12]


def _logged() -> list[Listing]:
    return [listing for listing in listings() if listing.logged]


def _keys(found: list[Listing]) -> str:
    return ', '.join(listing.card.key for listing in found)
