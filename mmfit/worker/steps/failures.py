"""Turn an exception from the user's model into a message that names its cause."""

from __future__ import annotations

import re
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Sequence

from mmfit.core.errors import MMFitError, ModelError
from mmfit.worker.stages import announce

_UNREGISTERED = re.compile(r'([\w.]+) is not in the ([\w: ]+?) registry')
_NOT_THE_MODEL = {'torch', 'mmfit', 'contextlib.py', 'registry', 'registry.py'}
_LONGEST_MESSAGE = 600


@contextmanager
def explained(doing: str, warnings: Sequence[str] = ()) -> Iterator[None]:
    """`warnings` are the imports that were skipped, a likely reason for an unknown type."""
    announce(doing)
    try:
        yield
    except MMFitError:
        raise
    except Exception as error:
        raise _explain(error, doing, warnings) from error


def _explain(error: BaseException, doing: str, warnings: Sequence[str]) -> ModelError:
    message = ' '.join(str(error).split())[:_LONGEST_MESSAGE]
    unregistered = _UNREGISTERED.search(message)
    if unregistered:
        name, registry = unregistered.groups()
        return ModelError(
            ' '.join([f'The type {name} is not in the {registry} registry.', *warnings]),
            "Check its spelling. For a fork or your own module, run mmfit from the project's "
            'folder with --import MODULE, or list the module in custom_imports.',
        )
    cause = f'Could not {doing}: {type(error).__name__}: {message}{_where(error)}'
    if isinstance(error, ImportError) or 'pip install' in message:
        return ModelError(
            cause,
            'Install that optional package where the worker runs, or name a Python that has it '
            'with --python.',
        )
    if 'more than 1 value per channel' in message:
        return ModelError(cause, 'BatchNorm follows global pooling here: use a batch of 2 or more.')
    return ModelError(cause, 'If this config trains on a GPU, report it as a bug in mmfit.')


def _where(error: BaseException) -> str:
    while error.__context__ is not None and str(error.__context__) in str(error):
        error = error.__context__  # registries raise again with the class name in front
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if _NOT_THE_MODEL.isdisjoint(path.parts[-4:]):
            return f' ({path.name}, line {frame.lineno}, in {frame.name})'
    return ''
