"""The batch per GPU, with the accumulation and lr that keep the recipe at that batch.

These three have no options of their own: every plan has a batch size, and they follow from it.
"""

from __future__ import annotations

import math
from dataclasses import replace

from mmfit.config import dialect_for
from mmfit.config.header import Recipe, read_header
from mmfit.config.recipe.batch_losses import altered_loss
from mmfit.config.recipe.finding import find_recipe, written_values
from mmfit.config.recipe.rebatch import Rebatch, allowed_batches, rebatch, steps_as_given
from mmfit.config.recipe.small_data import few_updates, for_dataset
from mmfit.core.errors import MMFitError
from mmfit.core.results import FitOptions, StepFacts
from mmfit.levers.base import Lever, Option, Situation, as_sentence, cannot_force

_SMALL_FOR_BATCH_NORM = 4
_ENOUGH_FOR_BATCH_NORM = 16  # samples in its statistics
_GOOD_SHARE = 0.1  # of the dataset
_INEXACT_TOTAL = 3  # missing the recipe's total is as bad as a BatchNorm batch this much smaller


def check_batch_wishes(wishes: FitOptions) -> None:
    if (wishes.batch is not None or wishes.largest_batch) and 'batch' in wishes.forbidden:
        raise MMFitError('--batch and --without batch contradict each other.', 'Drop one of them.')


def earlier_choice_of_lr(wishes: FitOptions, earlier: FitOptions) -> frozenset[str]:
    """A scaled lr that an earlier fit was asked for, unless `wishes` choose anew."""
    is_chosen_anew = (wishes.forced | wishes.forbidden) & {'accumulate', 'lr'}
    return frozenset() if is_chosen_anew else earlier.forced & {'lr'}


def recipe_to_keep(situation: Situation, wishes: FitOptions) -> Recipe:
    config, gpus = situation.config, situation.before.target.gpus
    recipe = find_recipe(config, gpus, wishes.base_batch)
    chosen = (wishes.forced | wishes.forbidden) & {'accumulate', 'lr'}
    if wishes.base_batch or chosen:
        return recipe
    images = situation.estimator.traced_data(config, 'train').images
    return for_dataset(recipe, config, gpus, images)


class Batches:
    """`sizes` holds the batches that a plan may use, the least harmful first."""

    def __init__(self, situation: Situation, wishes: FitOptions) -> None:
        self._situation = situation
        self._wishes = wishes
        self._facts = situation.before.training.facts
        self._gpus = situation.before.target.gpus
        self._dialect = dialect_for(situation.config)
        self._rebatched: dict[int, Rebatch] = {}
        self._steps = steps_as_given(self._dialect, self._gpus)
        # Forcing lr asks for it in the place of accumulation.
        replaced = 'lr' in wishes.forced and 'accumulate' not in wishes.forced
        self._may_accumulate = 'accumulate' not in wishes.forbidden and not replaced
        self._accumulates = self._may_accumulate and not self._dialect.accumulation_refusal(
            self._gpus
        )
        self.original = self._dialect.settings().train_batch
        self.recipe = recipe_to_keep(situation, wishes)
        self._images = situation.estimator.traced_data(situation.config, 'train').images
        self._settled = self._was_fitted()
        self._ranks_in_norms = self._gpus if self._facts.synced_batch_norms else 1
        in_recipe = (
            self.original * (self.recipe.gpus or self._gpus) ** self._facts.synced_batch_norms
        )
        self._enough_for_norms = min(_ENOUGH_FOR_BATCH_NORM, in_recipe) / self._ranks_in_norms
        self.sizes = sorted(self._forced(self._allowed()), key=lambda it: (self.harm(it), -it))

    @property
    def least(self) -> int:
        return next(
            (size for size in range(1, self.original) if not self._refusal(size)), self.original
        )

    def larger(self) -> list[int]:
        """The batches above the config's own that make up the recipe's total in fewer steps."""
        wishes = self._wishes
        is_set = (
            wishes.batch or 'batch' in wishes.forbidden or wishes.forced & {'batch', 'accumulate'}
        )
        if is_set or not (self._may_accumulate and wishes.grows):
            return []
        per_gpu = self.recipe.total_batch / self._gpus / (1 if self._accumulates else self._steps)
        most = int(min(per_gpu, (self._images or math.inf) / self._gpus))
        sizes = (size for size in range(self.original + 1, most + 1) if per_gpu % size == 0)
        usable = (size for size in sizes if self._accumulates or size == per_gpu)
        return [
            size
            for size in usable
            if self._dialect.keeps_source_mix(size)
            and not (self._refusal(size) or self._altered_loss(size))
        ]

    def options(self, batch: int) -> list[Option]:
        return [Option(change) for change in self._rebatch(batch).changes]

    def harm(self, batch: int) -> tuple[float, ...]:
        """Lower is better. Batches that tie differ only in training time."""
        if self._settled and batch == self.original:
            return (-1,)
        if self._altered_loss(batch):
            return 2, -batch
        total = self.recipe.total_batch
        remixed = not self._dialect.keeps_source_mix(batch)
        if not self._accumulates:
            return remixed, abs(math.log(self._gpus * batch * self._steps / total))
        inexact = total % (self._gpus * batch) != 0
        if self._facts.live_batch_norms:
            return remixed, -min(batch, self._enough_for_norms) / (_INEXACT_TOTAL if inexact else 1)
        return remixed, inexact

    def warnings(self, batch: int, facts: StepFacts) -> list[str]:
        warnings = list(self._rebatch(batch).warnings)
        images, samples = self._images, self._gpus * batch
        is_starved = few_updates(self._situation.config, images, samples)
        if batch > self.original and images and (is_starved or samples > _GOOD_SHARE * images):
            warnings.append(
                f'One iteration takes {samples} of the {images} images, so an epoch makes few '
                'updates. A smaller batch may train better.'
            )
        is_small = batch * self._ranks_in_norms < _SMALL_FOR_BATCH_NORM
        if facts.live_batch_norms and is_small and batch < self.original:
            warnings.append(
                f'BatchNorm sees only {batch} per GPU, where it saw {self.original}. Accumulation '
                'does not restore its statistics, so accuracy may drop.'
            )
        return warnings

    def cost(self, batch: int, facts: StepFacts) -> str:
        return f'BatchNorm sees {batch} samples per GPU' if facts.live_batch_norms else ''

    def why_not_smaller(self, facts: StepFacts) -> str:
        """For a plan that keeps the original batch."""
        if 'batch' in self._wishes.forbidden:
            return 'Forbidden by --without batch.'
        if self._wishes.batch is not None:
            return 'Set by --batch.'
        if self.original == 1:
            return 'The batch is already 1.'
        refusal = '' if min(self.sizes) < self.original else self._refusal(self.original - 1)
        if refusal:
            return as_sentence(refusal)
        if facts.live_batch_norms:
            return f'Not needed, and BatchNorm keeps its batch of {self.original}.'
        return 'Not needed.'

    def _was_fitted(self) -> bool:
        """Whether an earlier fit already chose how to keep the recipe on this many GPUs."""
        config, wishes = self._situation.config, self._wishes
        header = read_header(config.path) if config.path else None
        reopened = wishes.base_batch not in (None, header and header.recipe.total_batch)
        if header is None or reopened or wishes.forced & {'accumulate', 'lr'}:
            return False
        return header.target.gpus == self._gpus and header.written == written_values(config)

    def _allowed(self) -> set[int]:
        exact = self._wishes.batch
        if exact is not None:
            if exact != self.original and self._refusal(exact):
                raise MMFitError(
                    f'This config cannot train at batch {exact}: {self._refusal(exact)}.',
                    'Choose a larger --batch.',
                )
            return {exact}
        if 'batch' in self._wishes.forbidden:
            return {self.original}
        usable = [size for size in range(1, self.original) if not self._refusal(size)]
        dividing = {size for size in usable if self.recipe.total_batch % (self._gpus * size) == 0}
        dividing &= set(allowed_batches(self._situation.config, self.recipe, self._gpus))
        halved = {math.ceil(self.original / 2**n) for n in range(self.original.bit_length())}
        return {self.original, *dividing, *halved.intersection(usable), *usable[:1]}

    def _forced(self, sizes: set[int]) -> set[int]:
        """Of `sizes`, those at which the forced levers have something to do."""
        if self._wishes.batch is not None:
            return sizes
        if 'batch' in self._wishes.forced:
            sizes = sizes - {self.original}
            if not sizes:
                raise cannot_force('batch', as_sentence(self._refusal(self.original - 1)))
        if 'accumulate' in self._wishes.forced and self._steps == 1:
            sizes = {size for size in sizes if 2 * self._gpus * size <= self.recipe.total_batch}
            if not sizes or not self._accumulates:
                why = (
                    self._dialect.accumulation_refusal(self._gpus)
                    or 'the batch cannot be made smaller'
                )
                raise cannot_force('accumulate', as_sentence(why))
        return sizes

    def _refusal(self, batch: int) -> str:
        if batch == 1 and self._facts.pooled_batch_norms:
            layer = self._facts.pooled_batch_norms[0]
            return f'the BatchNorm at {layer} follows global pooling and needs two samples'
        refusal = self._dialect.batch_refusal(batch)
        if not refusal and self._wishes.keep_recipe and not self._dialect.keeps_source_mix(batch):
            return 'it mixes the data sources in another proportion, which --keep-recipe forbids'
        altered = self._wishes.keep_recipe and self._altered_loss(batch)
        return refusal or (f'{altered}, and --keep-recipe forbids a change' if altered else '')

    def _altered_loss(self, batch: int) -> str:
        """The config's own batch is the user's choice, so it only gets a warning."""
        if batch == self.original:
            return ''
        return altered_loss(self._situation.config, self.recipe, self._gpus, batch)

    def _rebatch(self, batch: int) -> Rebatch:
        if self._settled and batch == self.original:
            return Rebatch((), ())
        if batch not in self._rebatched:
            config = self._situation.config
            self._rebatched[batch] = rebatch(
                config,
                self.recipe,
                self._gpus,
                batch,
                accumulate=self._may_accumulate,
                scale_lr='lr' not in self._wishes.forbidden,
                images=self._images,
                needs_pairs=bool(self._facts.pooled_batch_norms),
            )
        return self._rebatched[batch]


BATCH = Lever(
    'batch',
    'train',
    None,
    changes_results=False,
    order=10,
    rebuilds_model=False,  # some configs' loss weights aside, which the hook sees in the plan
    spares_host=True,
)
ACCUMULATE = replace(BATCH, name='accumulate', order=20)
LR = replace(BATCH, name='lr', order=30, alters_updates=True)
