"""Ask the worker for traces and turn them into estimates for one target."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Callable

from mmfit.config import dialect_for
from mmfit.config.lint import lint
from mmfit.config.optimizers import OWN_FSDP, is_zero
from mmfit.config.run_length import mixed_last_batch, with_run_length
from mmfit.config.step_keys import step_settings, unfollowed_in_testing, unfollowed_keys
from mmfit.core.cache_folder import cache_dir
from mmfit.core.errors import MMFitError, ModelError
from mmfit.core.job import PHASE_NAMES, DataFacts, LoadedConfig, Phase, Target, Workload
from mmfit.core.results import Estimate, HostEstimate, PhaseEstimate
from mmfit.core.tree import lookup, type_name
from mmfit.data import data_facts
from mmfit.data.surveyed import as_surveyed
from mmfit.estimation.bf16 import bf16_fault, bf16_warnings, least_capability
from mmfit.estimation.card_records import with_measured_context
from mmfit.estimation.context import capability_of, least_outside_allocator
from mmfit.estimation.doubts import with_doubts
from mmfit.estimation.host_ram import estimate_host
from mmfit.estimation.least import (
    PER_BATCH,
    SMALL_SIDES,
    kind_data,
    least_tensor_mib,
    meets_its_worst,
)
from mmfit.estimation.limits import check_batch, check_data
from mmfit.estimation.older_torch import older_torch_for
from mmfit.estimation.overheads import describe_margin
from mmfit.estimation.phase import distinct, estimate_phase, left_by, worst_of
from mmfit.estimation.schedule import (
    Schedule,
    testing_schedule,
    training_schedule,
    validation_schedule,
)
from mmfit.estimation.sharding import sharded_training, sharded_validation
from mmfit.estimation.testing import with_testing
from mmfit.estimation.timing import can_be_timed, typical_data, with_time
from mmfit.estimation.trace import Trace
from mmfit.estimation.trace_cache import TraceCache, trace_key
from mmfit.packages import package_of
from mmfit.stacks import Worker, Workers

_NEAR = 0.9  # of the worst batch: a second mild one could not raise the bound by much


class Estimator:
    """Every answer is remembered, so asking again for an equal config is free."""

    def __init__(
        self,
        workers: Workers,
        target: Target,
        workload: Workload | None = None,
        progress: Callable[[str], None] | None = None,
        tells_time: bool = True,
    ) -> None:
        self.workers = workers
        self.tells_time = tells_time  # which can take another trace, and real samples
        self.target = target
        self.workload = workload or Workload()
        self.traces_made = 0
        self.progress = progress or (lambda line: None)
        self._capability = capability_of(target)
        self._disk = TraceCache(cache_dir() / 'traces')
        self._latest: tuple[LoadedConfig, Worker] | None = None
        self._torch_warnings: tuple[str, ...] = ()
        self._facts: dict[str, DataFacts] = {}
        self._traces: dict[str, list[Trace]] = {}
        self._timed: dict[str, float | None] = {}
        self._phases: dict[tuple[str, str, bool], PhaseEstimate] = {}

    def estimate(
        self, config: LoadedConfig, break_even: bool = True, with_test: bool = True
    ) -> Estimate:
        """Without `break_even`, a few traces are spared where the data is not known.

        Without `with_test`, only what decides the verdict is traced, so there is no time either.
        """
        try:
            estimate = self._estimate(config, break_even)
        except ModelError as error:
            estimate = self._under_older_torch(config, break_even, error)
        beside_training = with_test and not self.workload.test
        if not beside_training:
            return estimate
        estimate = with_testing(estimate, self, config)
        return with_time(estimate, self, config) if self.tells_time else estimate

    def _under_older_torch(
        self, config: LoadedConfig, break_even: bool, error: ModelError
    ) -> Estimate:
        """Where that helps, every later answer is for that torch too."""
        tried, given = self._torch(config), self.target
        older = older_torch_for(error, tried)
        if older is None:
            raise error
        if given.torch is not None:
            raise older.refusal(error) from error
        if given.card and (given.card.capability or (0, 0)) >= older.lacks_kernels_from:
            raise older.refusal(error, given.card.name) from error
        self.target = replace(given, torch=older.newest)
        self._torch_warnings = (older.warning(tried),)
        try:
            return self._estimate(config, break_even)
        except ModelError:
            self.target, self._torch_warnings = given, ()
            raise

    def _estimate(self, config: LoadedConfig, break_even: bool) -> Estimate:
        names = self._deciding_phases(config)
        settings = dialect_for(self._as_run(config, names[0])[0]).settings()
        target, trains = self.target_of(config), 'train' in names
        for name in names:  # before training is traced in vain
            check_data(self.data(config, name), name)
        phases = {
            name: replace(self.phase(config, name), least_mib=self.least(config, name))
            for name in names
        }
        host = self.host(config)
        estimate = Estimate(
            config=str(config.path or '<config>'),
            package=config.package,
            generation=config.generation,
            target=target,
            train=phases.get('train'),
            val=phases.get('val'),
            test=phases.get('test'),
            host=host,
            assumptions=_unique(
                *self._assumptions(config, names),
                *(line for phase in phases.values() for line in phase.assumptions),
                *host.assumptions,
            ),
            warnings=_unique(
                *config.warnings,
                *self._torch_warnings,
                *((*lint(config), *bf16_warnings(settings, target)) if trains else ()),
                *map(str, distinct(it for phase in phases.values() for it in phase.unfollowed)),
                *(line for phase in phases.values() for line in phase.warnings),
            ),
            unsupported=bf16_fault(settings, target) if trains else '',
            least_capability=least_capability(settings) if trains else (0, 0),
        )
        return with_doubts(estimate, self, config, break_even)

    def _deciding_phases(self, config: LoadedConfig) -> tuple[Phase, ...]:
        dialect = dialect_for(config)
        first: Phase = 'test' if self.workload.test else 'train'
        if dialect.dataset_path(first) is None:
            other = 'Drop --test and --tta' if self.workload.test else 'Pass --test'
            raise MMFitError(
                f'The config has no `{".".join(map(str, dialect.dataset_root(first)))}`.',
                f'{other} to estimate its {"training" if self.workload.test else "testing"}.',
            )
        if first == 'train' and dialect.foreign_engine():
            raise MMFitError(
                f'mmfit does not estimate training under {dialect.foreign_engine()}.',
                'Take `strategy` and its optimizer wrapper out. On several GPUs, `mmfit fit` can '
                "shard the optimizer's state with torch's own ZeRO.",
            )
        validates = first == 'train' and dialect.dataset_path('val') is not None
        return (first, 'val') if validates else (first,)

    def _as_run(self, config: LoadedConfig, phase: Phase) -> tuple[LoadedConfig, Phase]:
        """Testing is the validation of another config, so the two share traces where they agree."""
        if phase != 'test':
            return config, phase
        return dialect_for(config).tested(self.workload.tta), 'val'

    def _is_distributed(self, config: LoadedConfig, phase: Phase) -> bool:
        gpus = self.target.gpus
        return gpus > 1 if phase == 'test' else dialect_for(config).is_distributed(gpus)

    def train(self, config: LoadedConfig) -> PhaseEstimate:
        return self.phase(config, 'train')

    def val(self, config: LoadedConfig) -> PhaseEstimate | None:
        validates = dialect_for(config).settings().val_batch is not None
        return self.phase(config, 'val') if validates else None

    def phase(
        self, config: LoadedConfig, phase: Phase, workload: Workload | None = None
    ) -> PhaseEstimate:
        """Without its `least_mib`, which can take a trace. A `workload` replaces the user's."""
        key, traces = self._trace(config, phase, self.data(config, phase, workload))
        varying = _sizes_vary(self._as_run(config, phase)[0], traces)
        beside = self._trace(config, 'train')[0] if phase == 'val' else self._copies(config, phase)
        whole_key = (key, repr((phase, beside)), varying)
        if whole_key not in self._phases:
            target, distributed = self.target_of(config), self._is_distributed(config, phase)
            usual: list[PhaseEstimate] = []
            last: list[PhaseEstimate] = []
            for trace in traces:
                schedule = self._schedule(config, phase, trace)
                step = estimate_phase(trace, schedule, target, distributed, varying)
                (last if trace.is_last else usual).append(step)
            self._phases[whole_key] = worst_of(usual, last)
        step = self._phases[whole_key]
        if phase == 'test':
            more = unfollowed_in_testing(self._as_run(config, phase)[0])
        else:
            more = unfollowed_keys(config) if phase == 'train' else left_by(self.train(config))
        return replace(step, unfollowed=(*more, *step.unfollowed))

    def least(self, config: LoadedConfig, phase: Phase, lucky: bool = True) -> int:
        """The card below which it fails: with kind data, or unless `lucky` on its worst batch."""
        run, stepped = self._as_run(config, phase)
        facts, settings = self.traced_data(config, phase), dialect_for(run).settings()
        traces = [trace for trace in self.traces(config, phase) if not trace.is_last]
        unfollowed = self.phase(config, phase).unfollowed
        unfollowed += self.train(config).unfollowed if phase == 'val' else ()
        spared = {category for each in unfollowed for category in each.may_spare}
        if phase == 'test' or dialect_for(config).fsdp():
            spared.add('ddp')  # frozen weights get no bucket, and FSDP's gathered units are a bound

        def most(some: list[Trace], spared: set[str]) -> int:
            return max(least_tensor_mib(self._schedule(config, phase, it), spared) for it in some)

        def mild(crowded: bool) -> int:
            for side in SMALL_SIDES:
                with suppress(ModelError):
                    kind = kind_data(facts, side, crowded)
                    return most(self._trace(config, phase, kind, lucky=True)[1], spared)
            return most(traces, {*spared, *PER_BATCH})  # only the model is certain

        tensors = worst = most(traces, spared)
        if lucky and not meets_its_worst(stepped, settings.val_batch or 1, facts, traces):
            tensors = mild(crowded=False)
            counts = phase == 'train' and package_of(config).task.counts_objects
            if counts and facts.objects_basis != 'assumed' and tensors < _NEAR * worst:
                tensors = max(tensors, mild(crowded=True))
            tensors = min(tensors, worst)
        distributed = self._is_distributed(config, phase)
        return tensors + least_outside_allocator(self.target_of(config), distributed)

    def traces(self, config: LoadedConfig, phase: Phase) -> list[Trace]:
        return self._trace(config, phase)[1]

    def typical_trace(self, config: LoadedConfig) -> Trace:
        """Of an ordinary training batch. That is the worst one, where all are alike."""
        worst = self.traces(config, 'train')[0]
        if (worst.varying or worst.has_objects) and not worst.surveyed:
            with suppress(ModelError):
                facts = typical_data(self.data(config, 'train'))
                return self._trace(config, 'train', facts, lucky=True, typical=True)[1][0]
        return worst

    def sample_seconds(self, config: LoadedConfig) -> float | None:
        """That the real dataset takes for a training sample, where it can be timed."""
        facts, worker = self.data(config, 'train'), self.worker(config)
        if not can_be_timed(config, facts):
            return None
        dialect = dialect_for(config)
        dataset = lookup(config.tree, *dialect.dataset_root('train'))
        key = trace_key(worker.fingerprint, {'timed': dataset, 'facts': asdict(facts)})
        if key not in self._timed:
            answer = self._disk.read(key, worker.would_read)
            with suppress(MMFitError):  # even a crash of the worker costs only this figure
                if answer is None:
                    self.progress('Timing the training data')
                    question = {'config': config.for_worker, 'imports': list(self.workload.imports)}
                    answer, inputs = worker.ask_with_inputs('time_samples', **question)
                    self._disk.write(key, answer, inputs)
            self._timed[key] = answer and answer[0]['seconds']
        return self._timed[key]

    def host(self, config: LoadedConfig) -> HostEstimate:
        names = self._deciding_phases(config)
        run = self._as_run(config, names[0])[0]
        facts = {self._as_run(config, name)[1]: self.traced_data(config, name) for name in names}
        sample_bytes = {
            self._as_run(config, name)[1]: max(it.sample_bytes for it in self.traces(config, name))
            for name in names
        }
        return estimate_host(
            run,
            dialect_for(run).settings(),
            self.target_of(config),
            facts.get('train'),
            facts.get('val'),
            sample_bytes.get('train', 0),
            sample_bytes.get('val', 0),
            self.traces(config, names[0])[0].parameter_bytes,
            self.worker(config).layout.modules,
        )

    def data(
        self, config: LoadedConfig, phase: Phase, workload: Workload | None = None
    ) -> DataFacts:
        workload = workload or self.workload
        config, phase = self._as_run(config, phase)
        dataset = lookup(config.tree, *dialect_for(config).dataset_root(phase))
        key = repr((config.package, config.path, phase, dataset, workload))
        if key not in self._facts:
            self._facts[key] = data_facts(config, phase, workload, self.progress)
        facts = self._facts[key]
        counts = phase == 'train' and package_of(config).task.counts_objects
        return with_run_length(facts, config, self.target.gpus) if counts else facts

    def traced_data(self, config: LoadedConfig, phase: Phase) -> DataFacts:
        """`data`, corrected by the real samples if the trace was made of those."""
        return as_surveyed(self.data(config, phase), self.traces(config, phase)[0].surveyed)

    def worker(self, config: LoadedConfig) -> Worker:
        if self._latest is None or self._latest[0] is not config:  # one estimate asks many times
            self._latest = config, self.workers.for_config(config, self.workload.imports)
        return self._latest[1]

    def target_of(self, config: LoadedConfig) -> Target:
        """The target, with the torch that trains this config and what was measured for the two."""
        target = self.target
        if target.torch is None:
            worker = self.worker(config)
            target = replace(target, torch=worker.training_torch, cuda=worker.training_cuda)
        return with_measured_context(target)

    def _torch(self, config: LoadedConfig) -> tuple[int, int]:
        return self.target.torch or self.worker(config).training_torch

    def _trace(
        self,
        config: LoadedConfig,
        phase: Phase,
        facts: DataFacts | None = None,
        lucky: bool = False,
        typical: bool = False,
    ) -> tuple[str, list[Trace]]:
        facts = facts or self.data(config, phase)
        ends_epochs = phase == 'train' and not lucky
        worker = self.worker(config)
        run, stepped = self._as_run(config, phase)
        settings = step_settings(dialect_for(run).settings(), stepped)
        tree = dialect_for(run).step_tree(stepped)
        if self.workload.test:
            tree = dialect_for(run).test_tree()
            tta_model = dialect_for(config).tta_model() if self.workload.tta else None
            settings = replace(settings, tests=True, tta_model=tta_model)
        question = {
            'config': replace(run, tree=tree).for_worker,
            'imports': list(self.workload.imports),
            'phase': stepped,
            'facts': asdict(facts),
            'settings': dict(vars(settings)),
            'torch_version': self._torch(config),
            'distributed': phase == 'train' and self._is_distributed(config, phase),
            'last_batch': mixed_last_batch(facts, config, self.target.gpus) if ends_epochs else 0,
            'lucky': lucky,
            'typical': typical,
        }
        is_sharded = any(map(is_zero, dialect_for(run).optimizers().values()))
        if phase == 'train' and (is_sharded or package_of(config).task.gathers_batches):
            question['ranks'] = self.target.gpus  # other jobs share a trace at any count
        key = trace_key(worker.fingerprint, question)
        if key not in self._traces:
            self._check_limits(config, phase, facts)
            for_card = {**question, 'capability': self._capability}
            card_key = trace_key(worker.fingerprint, for_card)
            answer = self._disk.read(key, worker.would_read)
            answer = answer or self._disk.read(card_key, worker.would_read)
            if answer is None:
                kind = 'typical ' if typical else 'mild ' * lucky
                self.progress(f'Tracing a {kind}{PHASE_NAMES[phase]} step')
                answer, inputs = worker.ask_with_inputs('trace', **for_card)
                self.traces_made += 1
                for_any_card = all(trace['for_any_card'] for trace in answer)
                self._disk.write(key if for_any_card else card_key, answer, inputs)
            self._traces[key] = [Trace.from_answer(trace) for trace in answer]
        return key, self._traces[key]

    def _schedule(self, config: LoadedConfig, phase: Phase, trace: Trace) -> Schedule:
        platform = (self._capability, self._torch(config))
        if phase == 'test':
            return testing_schedule(trace, *platform, self._copies(config, phase))
        training = trace if phase == 'train' else self.traces(config, 'train')[0]
        if training.facts.unit_bytes:
            dialect, gpus = dialect_for(config), self.target.gpus
            # Under no_sync(), FSDP leaves the gradients whole.
            whole = type_name(dialect.fsdp()) != OWN_FSDP and dialect.settings().accumulation > 1
            training = sharded_training(training, gpus, whole)
            trace = sharded_validation(trace, gpus)
        if phase == 'train':
            return training_schedule(training, *platform)
        return validation_schedule(training, trace, *platform)

    def _copies(self, config: LoadedConfig, phase: Phase) -> list[str]:
        """Of the weights, that a test process makes although it never trains."""
        if phase != 'test':
            return []
        averages = dialect_for(self._as_run(config, phase)[0]).ema_copies()
        return ['ema'] * averages + ['ddp'] * self._is_distributed(config, phase)

    def _check_limits(self, config: LoadedConfig, phase: Phase, facts: DataFacts) -> None:
        def allocated_mib(smaller: LoadedConfig) -> int:
            return self.phase(smaller, phase).allocated_mib

        check_data(facts, phase)
        check_batch(config, phase, self.target.card, allocated_mib)

    def _assumptions(self, config: LoadedConfig, phases: tuple[Phase, ...]) -> list[str]:
        major, minor = self._torch(config)
        gpus, first = self.target.gpus, phases[0]
        run = self._as_run(config, first)[0]
        ddp = 'under DDP' if self._is_distributed(config, first) else 'without DDP'
        lines = [
            f'{PHASE_NAMES[first].capitalize()} runs on torch {major}.{minor} and '
            + (f'one GPU {ddp}' if gpus == 1 else f'{gpus} GPUs {ddp}')
            + ', with no other process on the card.',
            f'The model code is {self.worker(config).model_code}.',
            *(self._source(config, phase) for phase in phases),
        ]
        traces = self.traces(config, first)
        margin = describe_margin(_sizes_vary(run, traces), traces[0].may_miss)
        lines.append(f'The safety margin for {PHASE_NAMES[first]} is {margin}.')
        if not (self.target.card and self.target.card.capability):
            lines.append('Workspaces and the CUDA context are those of an Ampere card; see --gpu.')
        target = self.target_of(config)
        if target.context_mib:
            lines.append(
                f'The CUDA context, {target.context_mib} MiB, is what `mmfit measure` found for '
                'this card and torch.'
            )
        elif target.torch == (1, 13) and target.cuda is None:
            lines.append(
                'Torch is built for CUDA 11.7. For an older build, whose context is larger, pass '
                '--torch 1.13+cu116.'
            )
        if dialect_for(run).settings().cudnn_benchmark:
            lines.append("cudnn_benchmark's passing spike is left out: it takes only free memory.")
        return lines

    def _source(self, config: LoadedConfig, phase: Phase) -> str:
        source = self.traced_data(config, phase).source
        return source.replace('Validation data', 'Test data', 1) if phase == 'test' else source


def _sizes_vary(config: LoadedConfig, traces: list[Trace]) -> bool:
    """Results at each file's own size leave uneven segments behind, for training too."""
    validates = dialect_for(config).settings().val_batch is not None
    enlarges = validates and package_of(config).task.enlarges_results
    return enlarges or any(trace.varying for trace in traces)


def _unique(*lines: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(lines))
