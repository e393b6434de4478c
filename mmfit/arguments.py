"""Check what the user asked for. The commands, the Python API and the hook share these rules."""

from __future__ import annotations

import difflib
import re
from typing import Any, Iterable, Mapping, Sequence

from mmfit.core.errors import MMFitError
from mmfit.core.job import ONE_SIZE, Card, Target, Workload, is_card_file
from mmfit.core.results import LARGEST_BATCH, FitOptions
from mmfit.core.units import format_mib, parse_cuda, parse_size
from mmfit.estimation.cards import find_card, local_card
from mmfit.estimation.limits import MOST_OBJECTS, check_workload
from mmfit.estimation.own_card import read_card

# Beyond these a figure is a slip of the finger. What can be traced is in `estimation.limits`.
MOST_GPUS = 65_536
MOST_BATCH = 1_000_000
LONGEST_SIDE = 100_000


def make_target(
    gpu: str | None = None,
    memory: str | None = None,
    gpus: int | None = 1,
    torch: str | tuple[int, int] | None = None,
    host_memory: str | None = None,
    *,
    local: bool = True,
    needs_card: bool = False,
) -> Target:
    """With neither `gpu` nor `memory`, the card is this machine's, if `local` and it has one."""
    if gpu is not None and memory is not None:
        raise MMFitError('--gpu and --memory both name the card.', 'Pass only one of them.')
    card: Card | None = None
    if gpu is not None:
        card = read_card(str(gpu)) if is_card_file(str(gpu)) else find_card(gpu)
    elif memory is not None:
        mib = _size('--memory', memory)
        card = Card(format_mib(mib), mib)
    elif local:
        card = local_card()
    if needs_card and card is None:
        raise MMFitError(
            'No card was named, and this machine shows no GPU.',
            'Pass --gpu NAME (see `mmfit gpus`) or --memory SIZE.',
        )
    return Target(
        card=card,
        gpus=_count('--gpus', gpus, MOST_GPUS) or 1,
        torch=None if torch is None else _torch_version(torch),
        host_memory_mib=None if host_memory is None else _size('--host-memory', host_memory),
        cuda=parse_cuda(torch) if isinstance(torch, str) else None,
    )


def completed_target(given: Target, gpus: int | None, recorded: Target) -> Target:
    """What the user gave, and for the rest what a header or a log records."""
    same_torch = given.torch in (None, recorded.torch) and given.cuda in (None, recorded.cuda)
    same_platform = same_torch and given.card in (None, recorded.card)
    return Target(
        card=given.card or recorded.card,
        gpus=gpus or recorded.gpus,
        torch=given.torch or recorded.torch,
        host_memory_mib=given.host_memory_mib or recorded.host_memory_mib,
        cuda=recorded.cuda if same_torch else given.cuda,
        context_mib=recorded.context_mib if same_platform else None,
    )


def make_workload(
    image_size: str | tuple[int, int] | None = None,
    objects: int | None = None,
    imports: str | Iterable[str] = (),
    *,
    limited: bool = True,
    test: bool = False,
    tta: bool = False,
) -> Workload:
    """Unless it is `limited`, one that is too large to trace is refused only by the estimate."""
    modules = (imports,) if isinstance(imports, str) else tuple(imports)
    workload = Workload(
        image_size=None if image_size is None else _image_size(image_size),
        objects=_count('--objects', objects, MOST_OBJECTS, or_more=True),
        imports=tuple(dict.fromkeys(map(_module, modules))),
        one_size=str(image_size).strip().lower().startswith(ONE_SIZE),
        test=bool(test or tta),
        tta=bool(tta),
    )
    if limited:
        check_workload(workload)
    return workload


def make_fit_options(
    batch: int | str | None = None,
    base_batch: int | None = None,
    with_levers: str | Iterable[str] = (),
    without_levers: str | Iterable[str] = (),
    keep_recipe: bool = False,
    hook: bool = False,
    allow_tight: bool = False,
    fastest: bool = False,
) -> FitOptions:
    forced, forbidden = _levers(with_levers), _levers(without_levers)
    if forced & forbidden:
        both = ', '.join(sorted(forced & forbidden))
        raise MMFitError(f'--with and --without both name {both}.', 'Drop one of the two.')
    is_largest = batch == LARGEST_BATCH
    return FitOptions(
        batch=None if is_largest else make_batch(batch),
        base_batch=_count('--base-batch', base_batch, MOST_BATCH),
        forced=forced,
        forbidden=forbidden,
        keep_recipe=keep_recipe,
        hook=hook,
        allow_tight=allow_tight,
        fastest=bool(fastest),
        largest_batch=is_largest,
    )


def make_batch(batch: Any = None) -> int | None:
    return _count('--batch', batch, MOST_BATCH)


def make_prices(
    price: Mapping[str, float] | Iterable[str], targets: Sequence[Target]
) -> dict[str, float]:
    """By the cards' keys. Each is given as NAME=PER_HOUR, or as an item of a mapping."""
    if not targets:
        raise MMFitError('No card was named.', 'Pass --gpu NAME for each card to compare.')
    words = [f'{k}={v}' for k, v in price.items()] if isinstance(price, Mapping) else price
    prices = {}
    for word in [words] if isinstance(words, str) else words:
        match = re.fullmatch(r'(.+)=\s*(\d{1,9}\.?\d*|\.\d+)\s*', word)
        if not match:
            raise MMFitError(
                f'--price cannot be {word!r}.',
                'Give a card and the price of one for an hour, without a currency: t4=0.35.',
            )
        card = make_target(match[1].strip()).card
        if card is None or all(card != target.card for target in targets):
            raise MMFitError(f'--price names {match[1]}, and no --gpu does.', 'Add or drop it.')
        prices[card.key] = float(match[2])
    return prices


def _count(option: str, value: Any, most: int, or_more: bool = False) -> int | None:
    if value is None:
        return None
    is_count = isinstance(value, int) and not isinstance(value, bool) and value >= 1
    if not is_count or (value > most and not or_more):
        raise MMFitError(f'{option} cannot be {value!r}.', f'Give a whole number from 1 to {most}.')
    return value


def _size(option: str, text: str) -> int:
    try:
        return parse_size(text)
    except MMFitError as error:
        raise MMFitError(f'{option}: {error.cause}', error.remedy) from None


def _torch_version(version: Any) -> tuple[int, int]:
    # A float is refused because 1.10 would arrive as 1.1.
    text = '.'.join(map(str, version)) if isinstance(version, (tuple, list)) else version
    match = isinstance(text, str) and re.fullmatch(r'v?([12])\.(\d{1,2})([.+]\S*)?', text.strip())
    if not match:
        raise MMFitError(
            f'--torch cannot be {version!r}.',
            "Give the torch 1 or 2 version that you train with as text, such as '1.13' or '2.1.0'.",
        )
    return int(match[1]), int(match[2])


def _image_size(size: Any) -> tuple[int, int]:
    text = 'x'.join(map(str, size)) if isinstance(size, (tuple, list)) else str(size)
    pattern = rf'(?:{ONE_SIZE})?' + r'\s*(\d{1,9})\s*[x×*,]\s*(\d{1,9})'
    match = re.fullmatch(pattern, text.strip().lower())
    if not match or not all(1 <= int(side) <= LONGEST_SIDE for side in match.groups()):
        raise MMFitError(
            f'--image-size cannot be {size!r}.',
            f'Give width and height, each from 1 to {LONGEST_SIDE} pixels, as in 4000x3000. '
            f'If every file has that size, write {ONE_SIZE}4000x3000.',
        )
    return int(match[1]), int(match[2])


def _module(name: str) -> str:
    # Shell completion turns a module into a path: projects/ or ./projects/models.py.
    dotted = re.sub(r'^\.[/\\]|\.py$|[/\\]+$', '', str(name)).replace('/', '.').replace('\\', '.')
    if not re.fullmatch(r'[\w-]+(\.[\w-]+)*', dotted):
        raise MMFitError(
            f'--import cannot be {name!r}.',
            'Name a module that can be imported from the current folder, such as projects.',
        )
    return dotted


def _levers(names: str | Iterable[str]) -> frozenset[str]:
    from mmfit.levers.catalogue import LEVERS  # an estimate starts sooner without them

    listed = names if isinstance(names, str) else ','.join(names)
    chosen = [name.strip().lower().replace('_', '-') for name in listed.split(',') if name.strip()]
    for name in chosen:
        if name not in LEVERS:
            meant = [lever.name for lever in LEVERS.values() if lever.also_called == name]
            close = meant or difflib.get_close_matches(name, LEVERS, 1)
            hint = f'Did you mean {close[0]}? ' if close else ''
            raise MMFitError(
                f'There is no lever called {name!r}.',
                f'{hint}The levers are: {", ".join(LEVERS)}.',
            )
    return frozenset(chosen)
