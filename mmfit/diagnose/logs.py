"""Diagnoses a log: the cause, the course of its memory, and the job that it describes."""

from __future__ import annotations

from dataclasses import replace

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Target
from mmfit.core.tree import Tree
from mmfit.core.units import format_mib
from mmfit.diagnose import fairseq
from mmfit.diagnose.causes import name_cause, overflow_figures
from mmfit.diagnose.diagnosis import HOST_CAUSES, Comparison, Diagnosis
from mmfit.diagnose.logged_job import Machine, read_config, read_machine
from mmfit.diagnose.request import Request
from mmfit.diagnose.scan import Scan
from mmfit.diagnose.tried import read_tried
from mmfit.estimation.cards import find_card


def diagnose_log(scan: Scan, request: Request) -> Diagnosis:
    tree: Tree | None = None
    obstacle = _no_config(scan)
    if scan.config:
        try:
            tree = read_config(scan.config)
        except MMFitError as error:
            obstacle = error
    machine = read_machine(scan.environment, tree)
    logged = Target(
        _logged_card(scan, machine), machine.gpus or 1, machine.torch, cuda=machine.cuda
    )
    diagnosis = replace(
        _with_courses(name_cause(scan, read_tried(scan, machine, tree)), scan, machine, tree),
        card=logged.card.name if logged.card else machine.card_name,
        gpus=machine.gpus,
        torch='.'.join(map(str, machine.torch)) if machine.torch else None,
        memory=_logged_memory(scan),
    )
    if scan.fairseq and diagnosis.cause in ('cuda-train', 'cuda-val', 'fragmentation'):
        evidence, advice = fairseq.advise(scan.arguments.values(), diagnosis.cause == 'cuda-val')
        diagnosis = replace(diagnosis.advised(*advice), evidence=(*diagnosis.evidence, *evidence))
    if tree is not None:
        from mmfit.diagnose.refit import estimate_and_fit

        return estimate_and_fit(diagnosis, tree, logged, request, scan.clues, machine.releases)
    if diagnosis.cause not in ('none', 'ranks-out-of-step') or scan.config:
        diagnosis = diagnosis.advised(f'No estimate was made. {obstacle.cause} {obstacle.remedy}')
    if request.output:
        return replace(diagnosis, error=f'{request.output} was not written. {obstacle}')
    return diagnosis


def _no_config(scan: Scan) -> MMFitError:
    if scan.openmmlab and not scan.fairseq:
        return MMFitError(
            'This log does not hold the config.',
            'Diagnose the whole .log file from the work dir, or run `mmfit fit` on the config.',
        )
    return MMFitError(
        'mmfit estimates only OpenMMLab jobs, and nothing here shows one.',
        "`mmfit diagnose` on the job's config lists every batch size that it sets.",
    )


def _with_courses(
    diagnosis: Diagnosis, scan: Scan, machine: Machine, tree: Tree | None
) -> Diagnosis:
    benchmark = machine.cudnn_benchmark
    if tree and 'cudnn_benchmark' in tree:
        benchmark = bool(tree['cudnn_benchmark'])
    for course in scan.series.courses(benchmark):
        evidence = tuple(dict.fromkeys((*diagnosis.evidence, *course.evidence)))
        diagnosis = replace(diagnosis.advised(course.advice), evidence=evidence)
    if tree and 'data' in tree and benchmark and scan.series.train:
        diagnosis = diagnosis.advised(
            'mmcv 1.x logs the highest figure so far, so it keeps the harmless spike of '
            'cudnn_benchmark for ever. The job may need much less than was logged.'
        )
    if diagnosis.cause in HOST_CAUSES and scan.series.last_line:
        evidence = tuple(dict.fromkeys((scan.series.last_line, *diagnosis.evidence)))
        diagnosis = replace(diagnosis, evidence=evidence)
    return diagnosis


def _logged_memory(scan: Scan) -> tuple[Comparison, ...]:
    figures = {'train': scan.series.train_mib, 'val': scan.series.val_mib}
    return tuple(Comparison(phase, mib, None) for phase, mib in figures.items() if mib is not None)


def _logged_card(scan: Scan, machine: Machine) -> Card | None:
    errors = scan.signs['cuda'] or scan.signs['recovered']
    figures = overflow_figures(errors)[1] if errors else None
    stated = int(figures.total) if figures else None
    try:
        card = find_card(machine.card_name) if machine.card_name else None
    except MMFitError:
        card = None
    # One name can cover cards of two sizes, or a slice of one. The error gives the true size.
    if stated and (card is None or not 0.98 * card.memory_mib <= stated <= 1.15 * card.memory_mib):
        capability = card.capability if card else None
        card = Card(machine.card_name or format_mib(stated), stated, capability)
    if card and figures and figures.capped and figures.allowed:
        name = f'{format_mib(figures.allowed)} allowed of {card.name}'
        return Card(name, int(figures.allowed), card.capability, rates=card.rates)
    return card
