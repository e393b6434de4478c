"""Estimates the config that was recovered from a log, and fits it when asked to."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from mmfit.arguments import completed_target
from mmfit.config import dialect_for
from mmfit.core.atomic import write_whole
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig, Target
from mmfit.core.results import Estimate, FitOptions, FitResult
from mmfit.core.tree import Tree, lookup
from mmfit.core.units import format_mib
from mmfit.diagnose.clues import Clues
from mmfit.diagnose.diagnosis import HOST_CAUSES, Comparison, Diagnosis
from mmfit.diagnose.gaps import explain_gaps
from mmfit.diagnose.logged_data import with_clues
from mmfit.diagnose.logged_job import Release
from mmfit.diagnose.request import Request
from mmfit.diagnose.sanitize import sanitized
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import Situation, Unavailable
from mmfit.levers.catalogue import LEVERS, named
from mmfit.planner.destination import check_destination
from mmfit.planner.fit import fit_config

_SHORT_PHASES = {'cuda-train': 'train', 'cuda-val': 'val'}
_GPU_LEVERS = named(lambda lever: not lever.spares_host)
_HOST_REMEDIES = named(lambda lever: lever.last_resort and lever.relieves == 'host')


def estimate_and_fit(
    diagnosis: Diagnosis,
    tree: Tree,
    logged: Target,
    request: Request,
    clues: Clues,
    releases: Sequence[Release],
) -> Diagnosis:
    """`logged` is the machine that the job ran on. What the user named takes its place."""
    target = completed_target(request.target, request.gpus, logged)
    imports = _imports(tree)
    try:
        config = request.workers.adopt(sanitized(tree))
        # Building a dataset unpickles and opens whatever the log names.
        workload = replace(request.workload, builds_datasets=False)
        estimator = Estimator(request.workers, target, workload, request.progress)
        workload, taken = with_clues(estimator, config, clues, logged.gpus)
        if taken:
            estimator = Estimator(request.workers, target, workload, request.progress)
        estimate = estimator.estimate(config, break_even=False)
    except MMFitError as error:
        reason = f'{error.cause} {error.remedy}'.strip()
        if imports:
            reason += (
                f' The custom_imports of a log ({", ".join(imports)}) are never imported: '
                'pass --import for those that you trust.'
            )
        diagnosis = diagnosis.advised(f'No estimate was made. {reason}')
        unwritten = f'{request.output} was not written, as there is no estimate to fit it by.'
        return replace(diagnosis, error=unwritten if request.output else '')
    diagnosis = replace(diagnosis, memory=_compare(diagnosis, estimate))
    advised = _advised_lever(diagnosis, Situation(config, estimate, estimator, forced=True))
    if taken:
        diagnosis = diagnosis.advised(f'The estimate takes from the log: {", ".join(taken)}.')
    diagnosis = diagnosis.advised(
        *explain_gaps(diagnosis.memory, estimate, estimator, config, releases),
        *_verdict(diagnosis, estimate, request, advised),
    )
    if request.output is None:
        return diagnosis
    try:
        check_destination(request.output, (), force=request.force)
        result = _fit(diagnosis, config, estimator, logged, request, imports, advised)
        if result.output and imports:
            _restore_imports(result.output, result.fitted.tree, tree['custom_imports'], imports)
    except MMFitError as error:
        return replace(diagnosis, error=str(error))
    return _with_result(diagnosis, result)


def _imports(tree: Tree) -> list[str]:
    declared = lookup(tree, 'custom_imports', 'imports') or []
    return list(map(str, declared if isinstance(declared, (list, tuple)) else [declared]))


def _compare(diagnosis: Diagnosis, estimate: Estimate) -> tuple[Comparison, ...]:
    logged = {each.phase: each.logged_mib for each in diagnosis.memory}
    phases = estimate.phases.items()
    return tuple(Comparison(name, logged.get(name), each.allocated_mib) for name, each in phases)


def _advised_lever(diagnosis: Diagnosis, situation: Situation) -> frozenset[str]:
    """The first that the advice names, if any can be applied and keeps the results."""
    for name in re.findall(r'--with ([a-z-]+)', ' '.join(diagnosis.advice)):
        with suppress(Unavailable, MMFitError):
            if not LEVERS[name].changes_results and LEVERS[name].offer(situation):
                return frozenset({name})
    return frozenset()


def _blames_loader(diagnosis: Diagnosis) -> bool:
    return diagnosis.place is not None and diagnosis.place.site in ('loader', 'worker')


def _verdict(
    diagnosis: Diagnosis, estimate: Estimate, request: Request, advised: frozenset[str]
) -> list[str]:
    card, host = estimate.target.card, estimate.host
    if diagnosis.cause in HOST_CAUSES:
        largest = sorted(host.breakdown.items(), key=lambda part: -part[1])[:3]
        parts = ', '.join(f'{name} {format_mib(mib)}' for name, mib in largest)
        needs = f'The job needs about {format_mib(host.required_mib)} of host RAM ({parts}).'
        if diagnosis.cause == 'shared-memory':
            needs = f'Its queued batches take about {format_mib(host.breakdown["batches"])}.'
        blames_loader = _blames_loader(diagnosis)
        change = ' and '.join([*advised] + ['fewer workers'] * (blames_loader or not advised))
        offer = f'-o FILE writes the config with {change}; --host-memory SIZE sets the limit.'
        notes, offers = host.assumptions[1:], not request.output
        if diagnosis.place and diagnosis.place.stage == 'val':
            # The advice has covered kept masks, for the release that ran.
            notes = tuple(note for note in notes if 'pre_eval' not in note)
            offers = offers and (bool(advised) or blames_loader)
        return [needs, *notes] + [offer] * offers
    needs = f'The logged config needs a card of {format_mib(estimate.required_mib)}'
    if card is None:
        return [f'{needs}. Pass --gpu to compare that with yours.']
    verdict = [f'{needs}, and {card.name} has {format_mib(card.memory_mib)}.']
    unexplained = diagnosis.cause in _SHORT_PHASES and not (
        diagnosis.place and diagnosis.place.site == 'resume'
    )
    if not estimate.overflows and unexplained and not request.target.card:
        verdict.append(
            'Yet it overflowed, so the estimate lacks something, most likely your data. Run this '
            'where the dataset is, or pass --image-size and --objects.'
        )
    elif estimate.overflows and not request.output:
        verdict.append('-o FILE writes a config that fits.')
    return verdict


def _fit(
    diagnosis: Diagnosis,
    config: LoadedConfig,
    estimator: Estimator,
    logged: Target,
    request: Request,
    imports: list[str],
    advised: frozenset[str],
) -> FitResult:
    if estimator.target.card is None:
        raise MMFitError('The log does not name a known card.', 'Pass --gpu or --memory.')
    if imports and request.output and request.output.suffix != '.py':
        raise MMFitError('This config has custom_imports.', 'Give -o a name that ends in .py.')
    settings = dialect_for(config).settings()
    # The run in the log is the recipe, whatever its files were once called.
    options = FitOptions(base_batch=settings.train_batch * settings.accumulation * logged.gpus)
    options = replace(options, grows=False)  # the job has just needed more than expected
    same_card = request.target.card in (None, logged.card)
    if same_card and diagnosis.cause in _SHORT_PHASES:
        options = replace(options, ran_short=frozenset({_SHORT_PHASES[diagnosis.cause]}))
        # The traceback knows of data that the estimate does not.
        options = replace(options, forced=advised)
    if diagnosis.cause in HOST_CAUSES:
        limited = (
            estimator.target.host_memory_mib
            and 'host' in estimator.estimate(config, break_even=False).overflows
        )
        forced = frozenset() if limited or not settings.train_workers else _HOST_REMEDIES
        forbidden = _GPU_LEVERS if same_card else frozenset()
        forced = advised | forced if _blames_loader(diagnosis) else advised or forced
        options = replace(options, forced=forced, forbidden=forbidden)
    return fit_config(config, estimator, options, output=request.output, force=request.force)


def _restore_imports(output: Path, fitted: Tree, declared: Tree, imports: list[str]) -> None:
    """Training needs them. They go in only now, so that checking the file imported none."""
    modules = dict.fromkeys(imports + _imports(fitted))
    # Braces are escaped because the frameworks expand {{...}} before they parse a file.
    names = ', '.join(ascii(module).replace('{', r'\x7b') for module in modules)
    lenient = bool(declared.get('allow_failed_imports'))
    addition = (
        '\n# From the log. mmfit did not import these; training will.\n'
        f'custom_imports = dict(imports=[{names}], allow_failed_imports={lenient})\n'
    )
    write_whole(output, output.read_text(encoding='utf-8') + addition)


def _with_result(diagnosis: Diagnosis, result: FitResult) -> Diagnosis:
    if not result.usable:
        after = result.after
        closest = after.host.required_mib if 'host' in after.overflows else after.required_mib
        advice = f'Nothing fits, so no file was written. The closest needs {format_mib(closest)}.'
        return replace(diagnosis.advised(advice, *after.depends_on), nothing_fits=True)
    if result.output is None:
        return diagnosis.advised('By the estimate the config needs no change, so none was written.')
    changes = [
        f'{change.lever}: {change.why}{" This changes results." * change.changes_results}'
        for change in result.changes
    ]
    diagnosis = diagnosis.advised(*changes, *result.warnings, f'Train with: {result.launch}')
    return replace(diagnosis, output=result.output)
