"""What both generations of configs can be asked, and the edits that both can make."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any, ClassVar, Iterable, Iterator, Mapping, Sequence, Tuple

from mmfit.config.dialects import iterations, rates
from mmfit.config.dialects.keys import Keys, Vocabulary
from mmfit.config.pipelines import routes, switch_pipelines
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Phase, Settings
from mmfit.core.tree import REMOVE, Edit, KeyPath, Reference, Tree, lookup, type_name, walk
from mmfit.packages import Package, package_of

Edits = Tuple[Edit, ...]

CAP_HOOK = 'ValCapHook'
_EXPONENT_FORM = re.compile(r'\d+[eE]-\d+')


class Dialect(ABC):
    """Reads one config. Edit makers leave it as it is and return only what would change.

    To combine two makers, ask the second of the config with the first one's edits made.
    """

    library: ClassVar[str]  # that holds the runner and the Config class
    caps_results: ClassVar[bool]  # ValCapHook works
    inherits_from_packages: ClassVar[bool]  # `_base_` may be package::path
    lazy_imports: ClassVar[bool]  # a Config can hold classes that are imported on first use
    scope_key: ClassVar[str] = ''  # names the package
    resume_fault: ClassVar[str] = ''  # a warning for resuming a run that accumulates
    random_resizer: ClassVar[str]  # the part of a model that draws a new input size now and then
    fails_in_amp: ClassVar[Mapping[str, str]] = {}  # a type in the model, and what goes wrong
    proposals_in_fp32: ClassVar[bool] = False  # under AMP, they are cast back before their NMS
    takes_bf16: ClassVar[bool] = False
    square_is_wide: ClassVar[bool]  # to the samplers that keep wide and tall images apart
    keys: ClassVar[Vocabulary]

    def __init__(self, config: LoadedConfig) -> None:
        self.config = config
        self.tree = config.tree

    @property
    def package(self) -> Package:
        return package_of(self.config)

    @abstractmethod
    def settings(self) -> Settings: ...

    @staticmethod
    @abstractmethod
    def dataset_root(phase: str) -> KeyPath:
        """Where the dataset of 'train', 'val' or 'test' belongs, whether or not it is there."""

    @abstractmethod
    def loader(self, phase: str) -> Tree:
        """The settings of that phase's own data loader."""

    @abstractmethod
    def groups_by_aspect(self) -> bool:
        """Whether a detector's training batch holds only wide images, or only tall ones."""

    @abstractmethod
    def dataset_files(self, dataset: Tree) -> list[tuple[Any, Any]]:
        """The annotation file and image folder of each part of a dataset, under its `data_root`."""

    @abstractmethod
    def filter_options(self, dataset: Tree) -> tuple[Any, Any, Any] | None:
        """A detection dataset's `filter_empty_gt`, least image size and declared classes.

        None where it takes only a part of its images.
        """

    @abstractmethod
    def start_method(self, gpus: int) -> str | None:
        """How the loader's worker processes are started."""

    @abstractmethod
    def ignored_settings(self) -> Iterator[str]:
        """Warnings for keys of this generation that do not do what their author meant."""

    @abstractmethod
    def by_iteration(self) -> bool:
        """Whether the run's length is counted in iterations rather than epochs."""

    @abstractmethod
    def run_length(self) -> Any:
        """The run's iterations or epochs, as `by_iteration` says."""

    @abstractmethod
    def resumes(self) -> str:
        """The key that makes the run resume from a checkpoint, or ''."""

    @abstractmethod
    def batch(self, size: int) -> Edits:
        """Train on `size` samples per GPU."""

    @abstractmethod
    def accumulation(self, steps: int) -> Edits:
        """Update once every `steps` iterations."""

    @abstractmethod
    def amp(self, dtype: str = 'float16') -> Edits:
        """Train with a dynamic loss scale. Another `dtype` needs `takes_bf16`."""

    @abstractmethod
    def val_batch(self, size: int, phase: Phase = 'val') -> Edits:
        """Validate, or test, `size` samples per GPU at a time."""

    @abstractmethod
    def tested(self, tta: bool) -> LoadedConfig:
        """A config that has no training, and validates as the package's test script tests."""

    @abstractmethod
    def tta_model(self) -> Tree | None:
        """What wraps the model for test-time augmentation, if anything does."""

    @abstractmethod
    def test_arguments(self) -> list[str]:
        """What the test script cannot do without, besides the config and the checkpoint."""

    @abstractmethod
    def workers(self, train: int | None = None, val: int | None = None) -> Edits:
        """Set the loader processes per GPU; None leaves that loader alone."""

    @abstractmethod
    def _optimizer_paths(self) -> list[KeyPath]: ...

    def dataset_path(self, phase: str) -> KeyPath | None:
        """Where the dataset of 'train', 'val' or 'test' is, or None without one."""
        return self.dataset_root(phase) if self._get(*self.dataset_root(phase)) else None

    def pipeline_paths(self, phase: Phase, tta: bool = False) -> list[KeyPath]:
        """Every pipeline of a phase. Validation includes the test set's separate copy."""
        paths = [
            path
            for split in (('val', 'test') if phase == 'val' else (phase,))
            for route in routes(self.tree, self.dataset_root(split))
            for path in route.pipelines
        ]
        if phase == 'train':
            paths += switch_pipelines(self.tree)
        return list(dict.fromkeys(paths))

    def mixes_leftovers(self, batch_size: int) -> bool:
        """Whether the wide and tall images left at the end of an epoch share one batch."""
        return False

    def drops_leftovers(self) -> bool:
        """Whether the last of the batches that those are cut into is dropped, full or not."""
        return False

    def shuffles(self) -> bool:
        """Whether a training batch is drawn at random, rather than from neighbouring files."""
        loader = self.loader('train')
        return bool(lookup(loader, 'sampler', 'shuffle', default=loader.get('shuffle', True)))

    def custom_imports(self) -> list[str]:
        imports = self._get('custom_imports', 'imports') or []
        return [imports] if isinstance(imports, str) else list(imports)

    def optional_imports(self) -> list[str]:
        """The `custom_imports` that training skips if they fail."""
        return self.custom_imports() if self._get('custom_imports', 'allow_failed_imports') else []

    def hooks(self) -> list[tuple[KeyPath, Tree]]:
        """The path and config of each hook that the config lists."""
        return list(iterations.listed_hooks(self.tree))

    def unknown_hooks(self) -> list[tuple[KeyPath, Tree]]:
        """Those that the tables lack. The training trace judges them from their source."""
        known = ('', *self.keys.known_hooks, *self.step_rewriters())
        return [(path, hook) for path, hook in self._all_hooks() if type_name(hook) not in known]

    def ema_copies(self) -> int:
        """How many moving averages of the model's weights the hooks keep."""
        return sum('EMA' in type_name(hook) for _, hook in self.hooks())

    def result_cap(self) -> int | None:
        """The longest edge at which validation results are post-processed, if a hook caps it."""
        caps = (hook.get('max_edge') for _, hook in self.hooks() if type_name(hook) == CAP_HOOK)
        return next(caps, None) if self.caps_results else None

    def step_tree(self, phase: Phase) -> Tree:
        """The tree without what cannot change this phase's trace, so that traces are shared."""
        return {key: self.tree[key] for key in self.keys.traced[phase].split() if key in self.tree}

    def test_tree(self) -> Tree:
        """The `step_tree` of a `tested` config, with the unknown hooks that a test would run."""
        return self.step_tree('val')

    def step_rewriters(self) -> dict[str, str]:
        """What replaces the model or the way it is stepped: its key or type, and a description."""
        wrapper = type_name(self._get('model_wrapper_cfg'))
        hooks = map(type_name, self._get('custom_hooks') or ())
        strategy = None if self.fsdp() else self._get('strategy')
        found = (
            ('compile', 'torch.compile', self._get('compile')),
            ('strategy', f'the {type_name(strategy)} strategy', strategy),
            (wrapper, wrapper, 'Sharded' in wrapper),
            ('RFSearchHook', 'the branches that RFSearchHook adds', 'RFSearchHook' in hooks),
        )
        return {name: description for name, description, used in found if used}

    def unmodelled(self) -> Iterator[tuple[KeyPath, str]]:
        """The path and name of each key or type that is not modelled and not known as harmless."""
        for key in self.keys.runner.unmodelled.split():
            # An empty dict switches `compile` on, with its defaults.
            is_modelled = key in ('strategy', 'runner_type') and self.fsdp()
            if self._get(key) not in (None, False, [], 'Runner') and not is_modelled:
                yield (key,), key
        for path, keys in self._parts():
            if isinstance(self._get(*path), dict):
                yield from keys.unmodelled_in(path, self._get(*path))
        for path, hook in self._all_hooks():
            if type_name(hook) not in ('', *self.keys.harmless_hooks.split()):
                yield from self.keys.modelled_hooks.unmodelled_in(path, hook)

    def packs_annotations(self, phase: Phase) -> bool:
        """Whether they are one byte array, which forked workers share, and not Python objects."""
        return False

    def pins_batches(self) -> bool:
        return self.settings().pin_memory

    def keeps_predictions(self, sparing_options: Iterable[str] = ('pre_eval',)) -> bool:
        """Whether every validation mask stays in host RAM until the evaluation.

        `sparing_options` are those with which the evaluation hook that trains would not keep them.
        """
        return False

    def batch_refusal(self, size: int) -> str:
        """Why the loader cannot train on `size` samples per GPU, or '' when it can."""
        return '' if size >= 1 else 'a batch holds at least one sample'

    def whole_batches(self) -> Edits:
        """Drop an epoch's short last batch. Empty where the loader makes none."""
        return ()

    def keeps_source_mix(self, size: int) -> bool:
        """Whether batches of `size` draw on each data source in the same proportion as now."""
        return True

    def is_distributed(self, gpus: int) -> bool:
        """Whether the model is wrapped in DDP, as it must be even on one GPU for some configs."""
        return gpus > 1

    def accumulation_refusal(self, gpus: int = 1) -> str:
        """Why `accumulation` cannot be used on this config, or ''."""
        return ''

    def amp_refusal(self) -> str:
        """Why `amp` cannot be used on this config, or ''."""
        return ''

    def optimizers(self) -> dict[KeyPath, Tree]:
        return {path: self._get(*path) or {} for path in self._optimizer_paths()}

    def bucket_view(self) -> Edits:
        """Keep the gradients in DDP's buckets. Empty where the wrapper cannot be told to."""
        return ()

    def zero_refusal(self) -> str:
        """Why the optimizer cannot be wrapped in ZeRO, or ''."""
        return f'{self.keys.title} has no sharded optimizer'

    def fsdp(self) -> Tree | None:
        """The strategy, where training really runs under FSDP."""
        return None

    def fsdp_refusal(self) -> str:
        """Why FSDP would not train this config alike, or ''."""
        return f'{self.keys.title} has no FSDP'

    def foreign_engine(self) -> str:
        """A library that holds the weights and the optimizer's state in torch's place, or ''."""
        return ''

    def lr(self) -> float | None:
        """The optimizer's learning rate as written."""
        written = (self._get(*path, 'lr') for path in self._optimizer_paths())
        return next((lr for lr in written if rates.is_number(lr)), None)

    def lr_per_sample(self, gpus: int, auto_scale_flag: bool) -> float | None:
        """The lr in force over the samples of an update, with or without --auto-scale-lr."""
        lr, settings = self.lr(), self.settings()
        base = self._get('auto_scale_lr', 'base_batch_size')
        switched_on = auto_scale_flag or self._get('auto_scale_lr', 'enable')
        scales = switched_on and self._can_auto_scale() and rates.is_number(base) and base > 0
        per_iteration = base if scales else gpus * settings.train_batch
        return lr and lr / (per_iteration * settings.accumulation)

    def unknown_rates(self) -> list[str]:
        """Keys that look like learning rates, which `lr_factor` leaves alone."""
        return rates.unknown_rates(self.tree, self._optimizer_paths())

    def lr_factor(self, factor: Fraction) -> Edits:
        """Multiply the learning rate and every absolute rate that goes with it."""
        return self._changed(rates.scaled_rates(self.tree, self._optimizer_paths(), factor))

    def rescale_iterations(self, factor: Fraction, accumulation: tuple[int, int] = (1, 1)) -> Edits:
        """Multiply whatever counts iterations.

        `accumulation` is the steps per update that the counts were written for and the steps
        from now on: a count that fell on an update stays on one.
        """
        scale = iterations.Scale(Fraction(factor), *accumulation)
        if scale.factor == 1 and scale.old_window == scale.new_window:
            return ()
        return self._changed(iterations.rescaled(self.config, self.by_iteration(), scale))

    def find_unused_parameters(self) -> Edits:
        return self._changed([Edit(('find_unused_parameters',), True)])

    def checkpointed_modules(self) -> tuple[str, ...]:
        """The modules that the runner itself wraps in checkpointing."""
        return ()

    def checkpoint_modules(self, names: Sequence[str]) -> Edits:
        """Have the runner wrap these modules too. Empty where the runner cannot."""
        return ()

    def component(self, module: str, name: str) -> str | Reference:
        """The `type` for a class that `add_import(module)` registers."""
        return Reference(module, name) if self.config.style == 'lazy' else name

    def add_import(self, module: str) -> Edits:
        """Import `module` when the config is loaded, after the inherited imports."""
        if self.config.style == 'lazy':
            return ()  # These ignore `custom_imports`; `component` imports the class instead.
        if module in self.custom_imports():
            return ()
        return (Edit(('custom_imports', 'imports'), [*self.custom_imports(), module]),)

    def add_hook(self, name: str, hook: Tree) -> Edits:
        """Add a hook, keeping the inherited ones. `name` is its key where hooks have keys."""
        if any(type_name(other) == type_name(hook) for _, other in self.hooks()):
            return ()
        return (Edit(('custom_hooks',), [*(self._get('custom_hooks') or ()), hook]),)

    def replace_hook(self, hook: Tree) -> Edits:
        """Put a hook in place of the one of its type, or add it where there is none."""
        for path, other in self.hooks():
            if type_name(other) == type_name(hook) and path[0] != 'custom_hooks':
                return (Edit(path, hook),)
        others = [it for it in self._get('custom_hooks') or () if type_name(it) != type_name(hook)]
        return (Edit(('custom_hooks',), [*others, hook]),)

    def _without_tta(self, reason: str, remedy: str) -> MMFitError:
        return MMFitError(f'--tta cannot be used: {reason}.', remedy)

    def _can_auto_scale(self) -> bool:
        return True

    def _all_hooks(self) -> list[tuple[KeyPath, Tree]]:
        return self.hooks()

    def _parts(self) -> list[tuple[KeyPath, Keys]]:
        return [(tuple(path.split('.')), keys) for path, keys in self.keys.parts.items()]

    def _get(self, *path: str | int, default: Any = None) -> Any:
        return lookup(self.tree, *path, default=default)

    def _has(self, *path: str | int) -> bool:
        return self._get(*path, default=REMOVE) is not REMOVE

    def _count(self, path: KeyPath, default: int | None, least: int = 1) -> int:
        """The whole number at `path`; the framework would fail on anything else."""
        value = self._get(*path, default=default)
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            key = '.'.join(map(str, path))
            found = 'is not set' if value is None else f'is {value!r}'
            raise MMFitError(f'{key} {found}.', f'Set it to a whole number of {least} or more.')
        return value

    def _check_optimizers(self) -> None:
        """YAML reads 1e-4 as text, on which torch fails without naming the key."""
        for path in self._optimizer_paths():
            for inner, node in walk(self._get(*path), path):
                for name, value in node.items():
                    if isinstance(value, str) and _EXPONENT_FORM.fullmatch(value):
                        raise MMFitError(
                            f'{Edit((*inner, name), value).key} is the text {value!r}.',
                            f'Write {value.lower().replace("e", ".0e")} without quotes: '
                            'a number in YAML needs the decimal point.',
                        )

    def _changed(self, edits: Iterable[Edit]) -> Edits:
        return tuple(edit for edit in edits if self._get(*edit.path, default=REMOVE) != edit.value)
