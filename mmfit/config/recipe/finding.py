"""Find the total batch that a config's lr and schedule were designed for.

An lr belongs to the total batch of the file that last set it. Files that only change the data,
the batch or the accumulation on top of that one inherit its recipe along with its lr.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, Iterator, Sequence

from mmfit.config import dialect_for
from mmfit.config.chain import Link, read_chain, restates
from mmfit.config.dialects.keys import OPTIMIZER_KEYS, recipe_role
from mmfit.config.dialects.rates import is_number
from mmfit.config.header import OWN_SOURCE, Recipe, Written, read_header
from mmfit.config.recipe.scaled_losses import depends_on_shape, with_loss_shape
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import KeyPath, lookup
from mmfit.packages import NAMES, package_of

_AUTO_SCALE: KeyPath = ('auto_scale_lr', 'base_batch_size')
_GPUS_AND_BATCH = re.compile(r'(?<![a-z0-9])(bs?|)(\d{1,4})x(b?)(\d{1,4})b?(?![a-z0-9])')
_SCHEDULE_BATCH = re.compile(r'_bs(\d+)(?![a-z0-9])')
_FITTED_NAME = re.compile(r'_fit(ted)?[_.]')
_SMALLEST_IMAGE = 28  # from here on, 32x32 in a name is a size
_PUBLISHED_GPUS = 8  # of most configs, where the package has no usual count of its own
_REBATCHING = {'batch', 'accumulation'}


def find_recipe(config: LoadedConfig, gpus: int, base_batch: int | None = None) -> Recipe:
    """The recipe of `config` for someone who will train on `gpus` GPUs."""
    if base_batch is not None and base_batch < 1:
        raise MMFitError(f'--base-batch is {base_batch}.', 'Give the total batch of the recipe.')
    now, chain = written_values(config), read_chain(config)
    recipe = with_loss_shape(_Search(config, gpus, chain, now).recipe(chain, now), config)
    if base_batch is not None:
        # The user corrects the total; what an earlier fit did to the lr and the counts still holds.
        ratio = base_batch / recipe.total_batch
        recipe = Recipe(
            base_batch,
            '--base-batch',
            max(1, round(recipe.iteration_batch * ratio)),
            max(1, round(recipe.lr_batch * ratio)),
            int(recipe.gpus * ratio) if recipe.gpus and recipe.gpus * ratio % 1 == 0 else None,
            loss_shape=_corrected_shape(recipe, base_batch, gpus, now),
        )
    if _counts_are_own(chain):
        own = max(1, base_batch // now.accumulation) if base_batch else gpus * now.batch
        recipe = replace(recipe, iteration_batch=own)
    return recipe


def _corrected_shape(
    recipe: Recipe, base_batch: int, gpus: int, now: Written
) -> tuple[float, int] | None:
    """The run that the loss weights are for, if the recipe's total is `base_batch`."""
    if not recipe.loss_shape or base_batch == recipe.total_batch:
        return recipe.loss_shape
    if base_batch == gpus * now.batch * now.accumulation:
        return gpus, now.batch
    return recipe.loss_shape[0] * base_batch / recipe.total_batch, recipe.loss_shape[1]


def written_values(config: LoadedConfig) -> Written:
    dialect = dialect_for(config)
    settings = dialect.settings()
    return Written(settings.train_batch, settings.accumulation, dialect.lr())


@dataclass(frozen=True)
class _Search:
    config: LoadedConfig
    gpus: int
    chain: Sequence[Link]
    now: Written

    def recipe(self, links: Sequence[Link], shape: Written) -> Recipe:
        """The recipe of `links`, an end of the chain, which by themselves train as `shape`."""
        if not links:
            return self._unnamed(shape)
        link, bases = links[0], links[1:]
        header = read_header(link.path) if link.path else None
        if header and header.written:
            if shape.lr in (None, header.written.lr):
                return self._stored(header.recipe, links, header.written)
            return self._own(f'{link.name} no longer has the lr that it was fitted with')
        departures = _departures(link, bases)
        before = _shape_before(link, bases, shape)
        stated = _states_auto_scale(link, bases) and _auto_scale_gpus(self.config, shape)
        named = _named(link, shape.batch)
        dump = not link.stock and not bases and link.sets('work_dir')
        # A work dir's copy of a run that was fitted is still named for the original GPUs.
        if dump and (shape.accumulation > 1 or _FITTED_NAME.search(link.name)):
            named = None
        # A child that only copies its base's name says nothing new with it.
        if 'lr' in departures and any(_named(base, shape.batch) == named for base in bases):
            named = None
        by_name = _recipe(shape, named, f'the name {link.name}') if named else None

        if by_name and ('lr' in departures or dump):
            return _perhaps_adapted(by_name, self.config, link, self.now, self.gpus)
        if by_name and (link.stock or stated or not bases):
            return by_name
        if stated:
            return self._unnamed(shape)
        if 'lr' in departures:
            return self._with_own_lr(link, bases, before)
        inherited = self.recipe(bases, before)
        if by_name and (inherited.is_own or by_name.total_batch >= inherited.total_batch):
            return by_name
        own = self._own('').total_batch
        rebatched = by_name or departures & _REBATCHING
        if rebatched and own != inherited.total_batch and not inherited.warnings:
            doubt = (
                f'{link.name} keeps an lr that is for a total batch of {inherited.total_batch}, '
                f'so mmfit fits to that. If you mean that lr for {own}, pass --base-batch {own}.'
            )
            return replace(inherited, warnings=(doubt,))
        return inherited

    def _stored(self, recipe: Recipe, links: Sequence[Link], shape: Written) -> Recipe:
        """A header without a loss shape comes from a fit that left the losses as its base's."""
        if recipe.loss_shape or not depends_on_shape(self.config):
            return recipe
        while links and links[0].path and read_header(links[0].path):
            shape, links = _shape_before(links[0], links[1:], shape), links[1:]
        gpus = recipe.gpus or recipe.total_batch / shape.batch / shape.accumulation
        return replace(recipe, loss_shape=(gpus, shape.batch))

    def _with_own_lr(self, link: Link, bases: Sequence[Link], before: Written) -> Recipe:
        """The user's lr for their own GPUs looks just like a paper's lr for its authors' GPUs."""
        own = self._own(f'{link.name} sets its own lr')
        base = self.recipe(bases, replace(before, lr=None))
        gpus = base.total_batch // (before.batch * before.accumulation)
        if base.is_own and not any(each.path and read_header(each.path) for each in bases):
            return replace(own, warnings=self._guess(own, link))
        if gpus in (0, self.gpus):
            return own
        doubt = (
            f'The GPU count is a guess: {link.name} sets its own lr, which mmfit took to be for '
            f'a total batch of {own.total_batch}. Its base is written for {gpus} GPUs; if that lr '
            f'is too, pass --base-batch {gpus * self.now.batch * self.now.accumulation}.'
        )
        return replace(own, warnings=(doubt,))

    def _unnamed(self, shape: Written) -> Recipe:
        """Where no file's name or header gives the recipe."""
        source = 'auto_scale_lr.base_batch_size'
        scaled_gpus = _auto_scale_gpus(self.config, shape)
        recipe = _recipe(shape, scaled_gpus, source) if scaled_gpus else None
        recipe = recipe or _from_schedule_name(self.chain, shape)
        base = lookup(self.config.tree, *_AUTO_SCALE)
        if recipe is None and is_number(base) and base >= 1 and _has_foreign_schedule(self.chain):
            recipe = Recipe(int(base), source, int(base), int(base))
        recipe = recipe or self._own('no file names another')
        warnings = tuple(_misnamed(self.chain, shape, recipe))
        files = [link for link in self.chain if link.path]
        if warnings or not files:
            return replace(recipe, warnings=warnings)
        if len(files) == 1 and not files[0].stock:
            return _perhaps_adapted(recipe, self.config, files[0], self.now, self.gpus)
        return replace(recipe, warnings=self._guess(recipe, files[0])) if recipe.is_own else recipe

    def _guess(self, recipe: Recipe, link: Link) -> tuple[str, ...]:
        usual = package_of(self.config).usual_gpus or _PUBLISHED_GPUS
        if usual == self.gpus or link.path is None:
            return ()
        whose = self.config.package if self.config.package in NAMES else 'OpenMMLab'
        return (
            f'The GPU count is a guess: nothing names it, so mmfit took the lr to be for a total '
            f"batch of {recipe.total_batch}. Most of {whose}'s configs are written "
            f'for {usual} GPUs; if {link.name} is, pass '
            f'--base-batch {usual * self.now.batch * self.now.accumulation}.',
        )

    def _own(self, reason: str) -> Recipe:
        recipe = _recipe(self.now, self.gpus, OWN_SOURCE)
        return replace(recipe, source=f'{recipe.source}, as {reason}')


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


def _misnamed(chain: Sequence[Link], now: Written, recipe: Recipe) -> Iterator[str]:
    """Advice for a name that gives another batch than the config has."""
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


def _has_foreign_schedule(chain: Sequence[Link]) -> bool:
    """Whether the user's file gives the batch, and `auto_scale_lr` comes with a base's lr."""
    link = next((link for link in chain if 'batch' in map(recipe_role, link.values)), None)
    return link is not None and not link.stock and _AUTO_SCALE not in link.values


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


def _departures(link: Link, bases: Sequence[Link]) -> set[str]:
    """The roles of the inherited values that a user's file changes."""
    inherited = {recipe_role(path) for base in bases for path in base.values}
    if any(base.sets(key) for base in bases for key in OPTIMIZER_KEYS):
        inherited.add('accumulation')
    changed = {
        recipe_role(path) for path, value in link.values.items() if not restates(path, value, bases)
    }
    return set() if link.stock else (changed & inherited if link.path else changed) - {''}


def _shape_before(link: Link, bases: Sequence[Link], shape: Written) -> Written:
    """`shape` without `link`'s changes. A value that only running a base would show stays."""

    def inherited(role: str, now: int, default: Any) -> int:
        if role not in _departures(link, bases):
            return now
        pairs = [pair for base in bases for pair in base.values.items()]
        pairs.sort(key=lambda pair: pair[0] not in link.values)  # the very key comes first
        value = next((value for path, value in pairs if recipe_role(path) == role), default)
        return value if isinstance(value, int) and value > 0 else now

    batch = inherited('batch', shape.batch, None)
    return replace(
        shape, batch=batch, accumulation=inherited('accumulation', shape.accumulation, 1)
    )


def _counts_are_own(chain: Sequence[Link]) -> bool:
    """Whether the user set a run length for a batch of their own, since the last fit."""
    departures: set[str] = set()
    for index, link in enumerate(chain):
        if link.path and read_header(link.path):
            break
        here = _departures(link, chain[index + 1 :])
        if 'lr' in here:
            break  # this file is a recipe in itself
        departures |= here
        if 'length' in departures and here & _REBATCHING:
            return True
    return False
