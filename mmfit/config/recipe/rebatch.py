"""Move a config to another batch or GPU count and keep its recipe."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from math import inf, isclose
from typing import NamedTuple, Sequence

from mmfit.config import Dialect, dialect_for
from mmfit.config.dialects.base import Edits
from mmfit.config.dialects.iterations import unknown_counts
from mmfit.config.dialects.rates import is_number, tidy
from mmfit.config.header import Recipe
from mmfit.config.lint import resume_warning
from mmfit.config.recipe import batch_losses, scaled_losses
from mmfit.config.recipe.small_data import few_updates
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Change
from mmfit.core.tree import Edit, lookup

LEVERS = ('batch', 'accumulate', 'lr')


class Rebatch(NamedTuple):
    changes: tuple[Change, ...]  # to be made in this order
    warnings: tuple[str, ...]


def allowed_batches(
    config: LoadedConfig, recipe: Recipe, gpus: int, *, exact: bool = True
) -> tuple[int, ...]:
    """The config's batch per GPU, then the smaller ones that its loader can train on.

    With `exact`, sizes that cannot make up the recipe's total are left out, unless none can.
    """
    dialect = dialect_for(config)
    now = dialect.settings().train_batch
    usable = [size for size in range(now - 1, 0, -1) if not dialect.batch_refusal(size)]
    preferred = [
        size
        for size in usable
        if recipe.total_batch % (gpus * size) == 0 and dialect.keeps_source_mix(size)
    ]
    return (now, *(preferred if exact and preferred else usable))


def rebatch(
    config: LoadedConfig,
    recipe: Recipe,
    gpus: int,
    batch: int,
    *,
    accumulate: bool = True,
    scale_lr: bool = True,
    images: int | None = None,
    needs_pairs: bool = False,
) -> Rebatch:
    """The changes that train `recipe` on `gpus` GPUs at `batch` each.

    `images` is an epoch's. `needs_pairs` says that the model crashes on a batch of one.
    """
    dialect = dialect_for(config)
    before = dialect.settings()
    if batch != before.train_batch and dialect.batch_refusal(batch):
        raise MMFitError(
            f'This config cannot train at batch {batch}: {dialect.batch_refusal(batch)}.',
            'Choose a larger --batch.',
        )
    per_iteration = gpus * batch
    warnings = list(recipe.warnings)
    warnings += batch_losses.loss_warnings(config, recipe, gpus, batch)
    steps = steps_as_given(dialect, gpus)
    refusal = dialect.accumulation_refusal(gpus)
    if accumulate and not refusal:
        steps = _nearest_steps(recipe.total_batch, per_iteration)
    elif accumulate and per_iteration * steps < recipe.total_batch:
        warnings.append(f'Gradients cannot be accumulated: {refusal}.')
    total = per_iteration * steps
    lr = dialect.lr()
    lr_factor = Fraction(total, recipe.lr_batch) if scale_lr and lr else Fraction(1)

    changes = []
    if batch != before.train_batch:
        why = f'{before.train_batch} -> {batch} per GPU.'
        remixed = not dialect.keeps_source_mix(batch)
        if remixed:
            why += ' The data sources are mixed in another proportion.'
        whole = dialect.whole_batches() if needs_pairs else ()
        if whole:
            why += " An epoch's short last batch is dropped: one sample would crash BatchNorm."
        edits = (*dialect.batch(batch), *whole)
        alters = remixed or bool(batch_losses.altered_loss(config, recipe, gpus, batch))
        changes.append(Change('batch', edits, why, alters))
    if steps != before.accumulation:
        why = _accumulation_reason(recipe, gpus, batch, steps, lr_factor)
        changes.append(Change('accumulate', dialect.accumulation(steps), why))
    if lr and lr_factor != 1:
        scaled = float(lr * lr_factor)
        why = f'{lr:g} -> {scaled:g}, for a total batch of {total}, not {recipe.lr_batch}.'
        changes.append(Change('lr', _after(config, changes).lr_factor(lr_factor), why))
    lr_holds = total == recipe.lr_batch * lr_factor
    if not lr_holds:
        warnings.append(
            f'The total batch is {total}, but the lr is still the one for {recipe.lr_batch}.'
        )
    scales = scaled_losses.kept_scale(config, recipe, gpus, batch)
    unkept_sum = batch_losses.unkept_sum(config, recipe, gpus, batch)
    if not changes and accumulate and steps > 1 and lr_holds and (scales or unkept_sum):
        why = (
            f"The config's own {steps} steps restore the recipe's batch, but not its loss. If you "
            'have made up for that yourself, pass --without accumulate.'
        )
        changes.append(Change('accumulate', (), why))
    # With neither accumulation nor a new lr, a loss that shrinks with the batch does the lr's work.
    if not changes or not (lr_holds or steps != before.accumulation):
        scales = []
        warnings += scaled_losses.unkept_scale(config, recipe, gpus, batch)
    if not changes:
        return Rebatch((), (*warnings, *unkept_sum))

    # The schedule follows from all three levers, so it goes with the last one used.
    stretch = Fraction(recipe.iteration_batch, per_iteration)
    counts = _after(config, changes).rescale_iterations(stretch, (before.accumulation, steps))
    guard = _auto_scale(config, recipe, before.accumulation, steps, lr_factor)
    stretched = f'Iteration counts x{float(stretch):.4g}, to cover the same samples.'
    changes[-1] = _joined(
        changes[-1],
        Change('schedule', counts, stretched if stretch != 1 else 'Counts now fall on updates.'),
        Change('lr', guard, 'auto_scale_lr follows, so that it never scales a second time.'),
        *scales,
        *batch_losses.same_gradient_effect(config, recipe, gpus, batch),
    )
    after = _after(config, changes)
    warnings += _higher_rates(dialect, after, gpus)
    unscaled = dialect.unknown_rates() if lr_factor != 1 else ()
    if unscaled:
        warnings.append(
            f'Left as they are: {", ".join(unscaled)}. '
            f'Multiply those that are learning rates by {float(lr_factor):.4g}.'
        )
    under_ddp = dialect.accumulation_refusal(gpus=2)
    if steps > 1 and under_ddp and not refusal:
        warnings.append(f'Train without a launcher, or fit again with --gpus: {under_ddp}.')
    warnings += scaled_losses.unknown_heads(config)
    warnings += _batch_effects(config, batch, steps)
    warnings += _side_effects(config, recipe, total, steps, stretch, images)
    return Rebatch(tuple(changes), tuple(warnings))


def steps_as_given(dialect: Dialect, gpus: int) -> int:
    """The config's own accumulation, or none where it is DDP that cannot take any."""
    ddp_refuses = dialect.accumulation_refusal(gpus) and not dialect.accumulation_refusal()
    return 1 if ddp_refuses else dialect.settings().accumulation


def recipe_after(
    recipe: Recipe, config: LoadedConfig, changes: tuple[Change, ...], gpus: int
) -> Recipe:
    """`recipe` as it stands once `changes` have been made to `config`."""
    levers = {change.lever for change in changes}
    after = _after(config, changes).settings()
    per_iteration = gpus * after.train_batch
    rescaled = any(part.lever in scaled_losses.PARTS for each in changes for part in each.parts)
    return replace(
        recipe,
        loss_shape=(gpus, after.train_batch) if rescaled else recipe.loss_shape,
        iteration_batch=per_iteration if levers & set(LEVERS) else recipe.iteration_batch,
        lr_batch=per_iteration * after.accumulation if 'lr' in levers else recipe.lr_batch,
    )


def _after(config: LoadedConfig, changes: Sequence[Change]) -> Dialect:
    return dialect_for(config.edited(edit for change in changes for edit in change.edits))


def _joined(change: Change, *consequences: Change) -> Change:
    parts = (*(change.parts or (change,)), *(part for part in consequences if part.edits))
    edits = tuple(edit for part in parts for edit in part.edits)
    return replace(change, edits=edits, why=' '.join(part.why for part in parts), parts=parts)


def _nearest_steps(total: int, per_iteration: int) -> int:
    fewer = max(1, total // per_iteration)
    return min((fewer, fewer + 1), key=lambda steps: abs(steps * per_iteration - total))


def _accumulation_reason(
    recipe: Recipe, gpus: int, batch: int, steps: int, lr_factor: Fraction
) -> str:
    total = gpus * batch * steps
    product = f'{gpus} GPU{"s" * (gpus > 1)} x {batch} x {steps} step{"s" * (steps > 1)} = {total}'
    if total != recipe.total_batch:
        return f"{product}, the nearest to the recipe's batch of {recipe.total_batch}."
    return f"{product}, the recipe's batch{', so lr stays' if lr_factor == 1 else ''}."


def _auto_scale(
    config: LoadedConfig, recipe: Recipe, old_steps: int, steps: int, lr_factor: Fraction
) -> Edits:
    """auto_scale_lr compares `base_batch_size` with one iteration's samples, blind to `steps`."""
    path = ('auto_scale_lr', 'base_batch_size')
    old = lookup(config.tree, *path)
    if not is_number(old):
        return ()
    # Switched on, its scaling is part of the recipe. Switched off, the key may well be stale, but
    # where the total is only a guess, --auto-scale-lr must go on lowering the lr as it did.
    enabled = lookup(config.tree, 'auto_scale_lr', 'enable')
    lowers = recipe.is_own and old * old_steps > recipe.lr_batch
    lr_batch = Fraction(old) * old_steps if enabled or lowers else recipe.lr_batch
    new = lr_batch * lr_factor / steps
    value = int(new) if new.denominator == 1 else tidy(float(new))
    return (Edit(path, value),) if value != old else ()


def _higher_rates(before: Dialect, after: Dialect, gpus: int) -> list[str]:
    """A warning for each way of launching in which the child's lr per sample is the higher."""
    loss = scaled_losses.loss_growth(before.config, after.config, gpus)
    plain, scaled = (
        loss * (after.lr_per_sample(gpus, flag) or 0) / (before.lr_per_sample(gpus, flag) or inf)
        for flag in (False, True)
    )
    launches = [('The', plain)]
    if not isclose(plain, scaled):
        launches.append(('With --auto-scale-lr, the', scaled))
    return [
        f"{opening} lr per sample is {ratio:.3g} times the original's on the same GPUs."
        for opening, ratio in launches
        if ratio > 1 and not isclose(ratio, 1)
    ]


def _batch_effects(config: LoadedConfig, batch: int, steps: int) -> list[str]:
    """What accumulation cannot make up for, because the model looks across one micro-batch."""
    warnings = []
    dialect, model = dialect_for(config), config.tree.get('model')
    shrunk = batch < dialect.settings().train_batch
    if shrunk and batch == 1 and lookup(model, 'train_cfg', 'augments'):
        warnings.append('At batch 1, Mixup and CutMix have no second image and do nothing.')
    if steps > 1 and dialect.resume_fault and dialect.resumes():
        warnings.append(dialect.resume_fault)
    return warnings


def _side_effects(
    config: LoadedConfig,
    recipe: Recipe,
    total: int,
    steps: int,
    stretch: Fraction,
    images: int | None,
) -> list[str]:
    warnings = []
    if total != recipe.total_batch:
        warnings.append(
            f"The total batch is {total}, not the recipe's {recipe.total_batch}, so the run makes "
            f'{recipe.total_batch / total:.3g} times as many updates and results may differ.'
        )
    few = few_updates(config, images, total) if steps > 1 else ''
    if few:
        warnings.append(
            f'{few}. To make more, fit with --without accumulate, which scales the lr instead.'
        )
    unknown = unknown_counts(config.tree) if stretch != 1 else ()
    if unknown:
        warnings.append(
            f'Left as they are: {", ".join(unknown)}. '
            f'Multiply those that count iterations by {float(stretch):.4g}.'
        )
    return [*warnings, *resume_warning(config)]
