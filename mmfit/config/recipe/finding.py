"""Find the total batch that a config's lr and schedule were designed for."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator, Sequence

from mmfit.config import dialect_for
from mmfit.config.chain import Link, read_chain, restates
from mmfit.config.dialects.keys import OPTIMIZER_KEYS, recipe_role
from mmfit.config.dialects.rates import is_number
from mmfit.config.header import Recipe, Written, read_header
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import KeyPath, lookup
from mmfit.packages import package_of

_AUTO_SCALE: KeyPath = ('auto_scale_lr', 'base_batch_size')
_GPUS_AND_BATCH = re.compile(r'(?<![a-z0-9])(bs?|)(\d{1,4})x(b?)(\d{1,4})(?![a-z0-9])')
_SCHEDULE_BATCH = re.compile(r'_bs(\d+)(?![a-z0-9])')
_FITTED_NAME = re.compile(r'_fit(ted)?[_.]')
_SMALLEST_IMAGE = 28  # from here on, 32x32 in a name is a size


def find_recipe(config: LoadedConfig, gpus: int, base_batch: int | None = None) -> Recipe:
    """The recipe of `config` for someone who will train on `gpus` GPUs."""
    found = _search(config, gpus)
    if base_batch is None:
        return found
    if base_batch < 1:
        raise MMFitError(f'--base-batch is {base_batch}.', 'Give the total batch of the recipe.')
    # The user corrects the total; what an earlier fit did to the lr and the counts still holds.
    ratio = base_batch / found.total_batch
    return Recipe(
        base_batch,
        '--base-batch',
        max(1, round(found.iteration_batch * ratio)),
        max(1, round(found.lr_batch * ratio)),
        int(found.gpus * ratio) if found.gpus and found.gpus * ratio % 1 == 0 else None,
    )


def written_values(config: LoadedConfig) -> Written:
    dialect = dialect_for(config)
    settings = dialect.settings()
    return Written(settings.train_batch, settings.accumulation, dialect.lr())


def _search(config: LoadedConfig, gpus: int) -> Recipe:
    """Nearest file first, until one states a recipe or departs from the one it inherits."""
    now = written_values(config)
    chain = read_chain(config)
    scaled_gpus = _auto_scale_gpus(config, now)
    for index, link in enumerate(chain):
        bases = chain[index + 1 :]
        header = read_header(link.path) if link.path else None
        if header and header.written == now:
            return header.recipe
        if header:
            return _own(now, gpus, f'{link.name} no longer trains as it was fitted')
        departure = '' if link.stock else _departure(link, bases)
        named = _named(link, now.batch)
        # A child that only copies its base's name says nothing new with it.
        copied = departure and any(_named(base, now.batch) == named for base in bases)
        dump = not link.stock and not bases and link.sets('work_dir')
        # A work dir's copy of a run that was fitted is still named for the original GPUs.
        adapted = dump and (now.accumulation > 1 or _FITTED_NAME.search(link.name))
        if named and not copied and not adapted:
            recipe = _recipe(now, named, f'the name {link.name}')
            inherited_name = departure or dump
            return _perhaps_adapted(recipe, config, link, now, gpus) if inherited_name else recipe
        if departure:
            return _own(now, gpus, f'{link.name} sets its own {departure}')
        if _states_auto_scale(link, bases) and scaled_gpus:
            break
    if scaled_gpus:
        recipe = _recipe(now, scaled_gpus, 'auto_scale_lr.base_batch_size')
    else:
        recipe = _from_schedule_name(chain, now) or _own(now, gpus, 'no file names another')
    recipe = replace(recipe, warnings=tuple(_doubts(config, chain, now, recipe)))
    files = [link for link in chain if link.path]
    if len(files) == 1 and not files[0].stock and not recipe.warnings:
        return _perhaps_adapted(recipe, config, files[0], now, gpus)
    return recipe


def _perhaps_adapted(
    recipe: Recipe, config: LoadedConfig, link: Link, now: Written, gpus: int
) -> Recipe:
    """A copy keeps its original's name and auto_scale_lr, whatever was done to its lr."""
    own = gpus * now.batch * now.accumulation
    if own == recipe.total_batch or lookup(config.tree, 'auto_scale_lr', 'enable'):
        return recipe
    doubt = (
        f'{link.name} may be a copy whose lr was already adapted. mmfit took its lr to be the one '
        f'for a total batch of {recipe.total_batch}; if it is for {own}, pass --base-batch {own}.'
    )
    return replace(recipe, warnings=(doubt,))


def _doubts(
    config: LoadedConfig, chain: Sequence[Link], now: Written, recipe: Recipe
) -> Iterator[str]:
    """Other totals that could be meant, where no name along the chain settled it."""
    for link in chain:
        match = _GPUS_AND_BATCH.search(link.name.lower())
        if match and match.group(3) and now.accumulation == 1:
            total = int(match.group(2)) * int(match.group(4))
            if total != recipe.total_batch and int(match.group(4)) != now.batch:
                yield (
                    f'{link.name} is named {match.group()}, but its batch is {now.batch}. A total '
                    f'of {recipe.total_batch} was assumed; --base-batch {total} follows the name.'
                )
            return
    usual = package_of(config).usual_gpus or 0
    total = usual * now.batch * now.accumulation
    if usual and chain and all(link.stock for link in chain) and recipe.total_batch != total:
        yield (
            f"Nothing names this config's GPU count. Most of {config.package}'s are written for "
            f'{usual} GPUs: --base-batch {total} keeps that recipe.'
        )


def _states_auto_scale(link: Link, bases: Sequence[Link]) -> bool:
    """Set for this very config, unlike the value in a schedule that many share."""
    shared = link.path is not None and '_base_' in link.path.parts
    if shared or _AUTO_SCALE not in link.values:
        return False
    return not restates(_AUTO_SCALE, link.values[_AUTO_SCALE], bases)


def _recipe(now: Written, gpus: int, source: str) -> Recipe:
    steps = f' x {now.accumulation} steps' if now.accumulation > 1 else ''
    total = gpus * now.batch * now.accumulation
    shape = f'{gpus} GPU{"s" * (gpus > 1)} x {now.batch}{steps}'
    return Recipe(total, f'{source} ({shape})', gpus * now.batch, total, gpus)


def _own(now: Written, gpus: int, reason: str) -> Recipe:
    recipe = _recipe(now, gpus, 'the config itself')
    return replace(recipe, source=f'{recipe.source}, as {reason}')


def _auto_scale_gpus(config: LoadedConfig, now: Written) -> int:
    """The GPU count behind `base_batch_size`, which knows nothing of accumulation, or 0."""
    base = lookup(config.tree, *_AUTO_SCALE)
    return int(base // now.batch) if is_number(base) and base > 0 and base % now.batch == 0 else 0


def _from_schedule_name(chain: Sequence[Link], now: Written) -> Recipe | None:
    """Classifiers' schedules are named after their total batch, which holds while their lr does."""
    for link in chain:
        if any(recipe_role(path) == 'lr' for path in link.values):
            match = _SCHEDULE_BATCH.search(link.name)
            if match and link.path and link.path.parent.name == 'schedules':
                gpus, rest = divmod(int(match.group(1)), now.batch * now.accumulation)
                return _recipe(now, gpus, f'the name {link.name}') if gpus and not rest else None
            return None
    return None


def _named(link: Link, batch: int) -> int | None:
    """The GPU count in a name such as 8xb2, 8x2, b32x8 or b16x64 that also gives `batch`."""
    for match in _GPUS_AND_BATCH.finditer(link.name.lower()):
        first, second = int(match.group(2)), int(match.group(4))
        marked = match.group(1) or match.group(3)
        if not marked and min(first, second) >= _SMALLEST_IMAGE:
            continue
        if second == batch and first:
            return first
        if first == batch and second and not match.group(3):
            return second
    return None


def _departure(link: Link, bases: Sequence[Link]) -> str:
    """What this file changes of the recipe that it inherits, or ''."""
    inherited = {recipe_role(path) for base in bases for path in base.values}
    if any(base.sets(key) for base in bases for key in OPTIMIZER_KEYS):
        inherited.add('accumulation')
    for path, value in link.values.items():
        role = recipe_role(path)
        if role and (role in inherited or link.path is None) and not restates(path, value, bases):
            return role
    return ''
