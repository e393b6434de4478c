"""What a report must say about model code that did not run quite as it will in training."""

from __future__ import annotations

import os
import weakref
from dataclasses import asdict
from typing import Any, Iterable, Iterator

from mmfit.core.results import Unfollowed
from mmfit.core.units import MIB, format_mib
from mmfit.worker import newer_types
from mmfit.worker.hollow import card_queries
from mmfit.worker.missing import extensions, imports, stand_ins
from mmfit.worker.missing.fallbacks import taken_by
from mmfit.worker.missing.stand_ins import FailedImport
from mmfit.worker.steps.absent_checkpoint import late_looks

_MOST_NAMED = 6

# By model: warnings, and what could change its size.
from_building: weakref.WeakKeyDictionary[Any, list[str | Unfollowed]] = weakref.WeakKeyDictionary()


def begin(capability: tuple[int, int], torch_version: tuple[int, int] = (2, 1)) -> None:
    """Before a trace imports or builds anything."""
    card_queries.capability, card_queries.torch_version = capability, torch_version
    late_looks.clear()
    stand_ins.uses[:] = [(name, at_import) for name, at_import in stand_ins.uses if at_import]


def add_to(recorded: dict[str, Any], model: Any) -> None:
    remarks = [*from_building.get(model, ()), *_on_imports(model), *_on_the_card()]
    remarks += (looked_into(file, place) for file, place in late_looks.items())
    recorded['warnings'] += [each for each in remarks if isinstance(each, str)]
    recorded['unfollowed'] += [asdict(each) for each in remarks if isinstance(each, Unfollowed)]
    recorded['assumptions'] = _on_kernels()


def looked_into(file: str, place: str) -> Unfollowed:
    return Unfollowed(
        f'{place} looks into {file}, which is missing, and what it finds may decide the layers or '
        'what is frozen. Put the file in place.'
    )


def _on_kernels() -> list[str]:
    modules = (failed.module for failed in imports.stood_in if imports.is_project(failed.file))
    packages = sorted({extensions.top(name) for name in modules if extensions.has_rules(name)})
    return [f'Training is taken to have the kernels of {", ".join(packages)}.'] * bool(packages)


def _missing_imports() -> list[FailedImport]:
    """Those of the user's code, less the ones that rules replace."""
    own = (failed for failed in imports.stood_in if imports.is_users(failed.file))
    return [failed for failed in own if not extensions.has_rules(failed.module)]


def _listed(failures: Iterable[FailedImport]) -> str:
    modules = list(dict.fromkeys(failed.module for failed in failures))
    outermost = [name for name in modules if not name.startswith(tuple(f'{m}.' for m in modules))]
    more = len(outermost) - _MOST_NAMED
    return ', '.join(outermost[:_MOST_NAMED]) + (f' and {more} more' if more > 0 else '')


def _on_imports(model: Any) -> Iterator[str]:
    taken: dict[str, FailedImport] = {}
    for failed in taken_by(model.modules()):
        taken.setdefault(extensions.top(failed.module), failed)
    for package, failed in taken.items():
        yield (
            f'{os.path.basename(failed.file)} could not import {package} ({failed.reason}), so '
            f'its fallback was traced, which can need very different memory. '
            + extensions.how_to_provide(failed.module)
        )
    for expression in dict.fromkeys(name for name, _ in stand_ins.uses):
        yield f'{expression} is missing. The model code used it, caught the error and went on.'
    if newer_types.replaced:
        names = ', '.join(newer_types.replaced)
        yield (
            f"Your code and mmfit's pinned packages both register {names}. "
            'Yours was used. Training needs a release without it, or force=True.'
        )
    if _missing_imports():
        yield (
            f'Missing imports that the model did not use: {_listed(_missing_imports())}. Install '
            'any that changes the model just by being imported.'
        )


def _on_the_card() -> Iterator[Unfollowed]:
    for file, told in card_queries.told_at_import.items():
        if tuple(told) != tuple(card_queries.capability):
            yield Unfollowed(
                f'{file} chose its code for compute capability {told[0]}.{told[1]} when it was '
                'imported by the config. Name it in custom_imports instead.'
            )
    told_of = {
        'memory': format_mib(card_queries.CLAIMED_BYTES // MIB),
        'name': repr(card_queries.CLAIMED_NAME),
    }
    for file, what in card_queries.invented:
        yield Unfollowed(f"{file} asked for the card's {what}, and was told {told_of[what]}.")
