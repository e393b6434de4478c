"""Turn an exception from the user's model into a message that names its cause."""

from __future__ import annotations

import dis
import os
import re
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Sequence

from mmfit.core.errors import MMFitError, ModelError
from mmfit.packages import FRAMEWORK_MODULES
from mmfit.worker.missing import extensions, imports
from mmfit.worker.missing.fallbacks import missing_kernel
from mmfit.worker.missing.guards import names_at
from mmfit.worker.missing.stand_ins import COMPILED, MissingImportUsed
from mmfit.worker.stages import announce
from mmfit.worker.steps.absent_checkpoint import files_in

NO_DOWNLOADS = 'mmfit downloads nothing for a model'
PUT_IN_PLACE = 'Put that file in place, and run mmfit from the folder that you train in.'

_UNREGISTERED = re.compile(r'([\w.]+) is not in the ([\w: ]+?) registry')
_OTHER_ARGUMENTS = re.compile(
    r'unexpected keyword argument|missing \d+ required|multiple values for|arguments? but \d'
)
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_UNDEFINED_OP = re.compile(r"'_OpNamespace' '(?!aten')(\w+)' object has no attribute '(\w+)'")
_USED_NONE = re.compile(r'NoneType|must be callable')  # the second is functools.partial's
_COMPILED_NAME = re.compile(r'(^|[._])(_?C|_?ext|cuda|kernels?)([._]|$)', re.IGNORECASE)
_SIGNS_OF_MMFIT = re.compile(r'\bmeta\b|cuda|nvidia', re.IGNORECASE)
_NOT_THE_MODEL = {'torch', 'mmfit', 'contextlib.py', 'registry', 'registry.py'}
_LONGEST_MESSAGE = 600
_BUG = 'If this config trains on a GPU, report it as a bug in mmfit.'

package_in_use = ''  # set by whoever imports it


@contextmanager
def explained(doing: str, warnings: Sequence[str] = ()) -> Iterator[None]:
    """`warnings` are the imports that were skipped, a likely reason for an unknown type."""
    kernel = missing_kernel()  # a scan in plain torch takes many minutes, so say it meanwhile
    announce(f'{doing} without --import {kernel}' if kernel else doing)
    try:
        yield
    except MMFitError:
        raise
    except Exception as error:
        raise explain(error, doing, warnings) from error


def explain(error: BaseException, doing: str, warnings: Sequence[str] = ()) -> MMFitError:
    first = original(error)
    if isinstance(first, MMFitError):
        return first
    if isinstance(first, MissingImportUsed) and first.failed:
        return _missing_import(first, doing)
    message = ' '.join(str(error).split())[:_LONGEST_MESSAGE]
    unregistered = _UNREGISTERED.search(message)
    if unregistered:
        name, registry = unregistered.groups()
        cause = f'The type {name} is not in the {registry} registry.'
        return ModelError(
            ' '.join([cause, *warnings, *_failed_imports_of(name)]),
            "Check its spelling. For a fork or your own module, run mmfit from the project's "
            'folder with --import MODULE, or list the module in custom_imports. '
            f'Types are also renamed between releases. {_release()}',
        )
    cause = f'Could not {doing}: {type(error).__name__}: {message}{where(error)}'
    return ModelError(cause, _remedy(first, message, doing))


def _remedy(error: BaseException, message: str, doing: str) -> str:
    if NO_DOWNLOADS in message:
        return 'Run the model once where it can download, or point the config at a local copy.'
    if isinstance(error, ImportError) or 'pip install' in message:
        return (
            'Install that optional package where the worker runs, or name a Python that has it '
            'with --python.'
        )
    if 'more than 1 value per channel' in message:
        return 'BatchNorm follows global pooling here: use a batch of 2 or more.'
    absent = _absent_file(error)
    if absent:
        return f'The model needs {absent}, which is missing. {PUT_IN_PLACE}'
    op = _UNDEFINED_OP.search(message)
    if op:
        return (
            f'That op is part of a compiled extension, and mmfit compiles none. Define it in a '
            f"file of your own with torch.library.custom_op('{op[1]}::{op[2]}', ...), its "
            'register_fake and, if it has a backward, register_autograd. --import that file.'
        )
    in_mmfit = _innermost_file(error).startswith(imports.MMFIT)
    if isinstance(error, TypeError) and _OTHER_ARGUMENTS.search(message) and not in_mmfit:
        return (
            'Unless that is a slip, the config or its code was written for another release. '
            + _release()
        )
    fallback = _fallback_in(error)
    if fallback:
        return f'That file could not import {fallback}. {extensions.how_to_provide(fallback)}'
    runs_for_real = doing.startswith(('build', 'import')) and not _SIGNS_OF_MMFIT.search(message)
    if runs_for_real and not in_mmfit:
        return f'Check the config against that code, which may be of another release. {_release()}'
    if _is_raised_by_user(error):
        return (
            'Your code raises that itself, so check the config against that line. If it tests '
            'real values or hardware, which mmfit lacks, use `mmfit measure`.'
        )
    return _BUG


def _is_raised_by_user(error: BaseException) -> bool:
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if entry is None or not imports.is_users(entry.tb_frame.f_code.co_filename):
        return False
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] == dis.opmap['RAISE_VARARGS']


def _absent_file(error: BaseException) -> str | None:
    """One that model code opened, or whose empty stand-in the line that failed was using."""
    lines = traceback.walk_tb(error.__traceback__)
    own = [(frame, line) for frame, line in lines if imports.is_model_code(frame)]
    if own and isinstance(error, FileNotFoundError) and error.filename:
        return str(error.filename)
    for frame, line in reversed(own):
        scope = {**getattr(frame.f_locals.get('self'), '__dict__', {}), **frame.f_locals}
        used = [scope.get(name) for name in names_at(frame.f_code.co_filename, line)]
        for file in files_in(used):
            return file.name
    return None


def _missing_import(error: MissingImportUsed, doing: str) -> ModelError:
    failed, name = error.failed, error.expression
    assert failed is not None
    opening = f'Could not {doing}: it uses {name}{where(error)}'
    package = extensions.top(failed.module)
    declaring = (
        'Declare what it returns in a file of your own, and add --import for that file:\n'
        '    import mmfit\n'
        f'    @mmfit.kernel({name!r})\n'
        '    def rule(x, *others):  # gets the same arguments\n'
        '        return x.new_empty(x.shape)'
    )
    if package in extensions.WRAPPERS and package not in sys.modules:
        return ModelError(
            f'{opening}, and {package} is missing.',
            'Install it, or put its source on PYTHONPATH: it need not be compiled.',
        )
    if extensions.has_rules(failed.module) or _is_compiled(error):
        return ModelError(
            f'{opening}, which is part of a compiled extension and has no memory rule.', declaring
        )
    cause = f'{opening}, which could not be imported: {failed.reason}.'
    if package in FRAMEWORK_MODULES and sys.modules.get(package):
        return ModelError(cause, f'The code was written for another release. {_release(package)}')
    if sys.modules.get(package) and not imports.is_users(_file_of(package)):
        remedy = f'The code was written for another release than {_described(package)}. '
        remedy += 'Name a Python that has the right one with --python.'
    else:
        remedy = f'Install {package} beside mmfit, or name a Python that has it with --python.'
    if error.on_tensors:
        remedy += f' If it is a compiled extension, that is not enough. {declaring}'
    return ModelError(cause, remedy)


def _is_compiled(error: MissingImportUsed) -> bool:
    failed = error.failed
    assert failed is not None
    parent, _, name = failed.module.rpartition('.')
    folders = getattr(sys.modules.get(parent), '__path__', [*sys.path, *extensions.training_path])
    if failed.reason == COMPILED or extensions.is_built(name, folders):
        return True
    has_name = bool(_COMPILED_NAME.search(error.expression.rpartition('.')[0]))
    return error.on_tensors and (has_name or extensions.is_declared_in_setup(name, failed.file))


def _failed_imports_of(name: str) -> list[str]:
    """A type that an `__init__` could not import never reached its registry."""
    stem = name.rpartition('.')[2].lower()
    failures = [*imports.stood_in, *(failed for failed, _, _ in imports.fallbacks)]
    likely = (each for each in failures if stem in each.module.replace('_', '').lower())
    return [f'{os.path.basename(each.file)}: {each.reason}.' for each in likely][:1]


def _fallback_in(error: BaseException) -> str | None:
    """A guarded import that left a name undefined, or None, in the file that failed."""
    if not (isinstance(error, (NameError, AssertionError)) or _USED_NONE.search(str(error))):
        return None
    undefined = _UNDEFINED.search(str(error))
    file = _innermost_file(error)
    modules = [failed.module for failed, place, _ in imports.fallbacks if place == file]
    named = [module for module in modules if undefined and undefined[1] in module.split('.')]
    return next(iter(named or modules), None)


def _file_of(package: str) -> str:
    return getattr(sys.modules.get(package), '__file__', None) or '<'


def _described(package: str) -> str:
    return f'{package} {getattr(sys.modules.get(package), "__version__", "")}'.strip()


def _release(package: str = '') -> str:
    package = package or package_in_use
    if not sys.modules.get(package):
        return ''
    folder = os.path.dirname(_file_of(package))
    origin = 'its own pinned copy' if imports.is_pinned(folder) else folder
    return (
        f'mmfit used {_described(package)} ({origin}). To use the release that you train with, run '
        'mmfit from its checkout, install mmfit beside it, or name its Python with --python.'
    )


def original(error: BaseException) -> BaseException:
    """Registries raise again, with the class name in front."""
    while error.__context__ is not None and str(error.__context__) in str(error):
        error = error.__context__
    return error


def _innermost_file(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return frames[-1].filename if frames else ''


def where(error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(original(error).__traceback__)):
        path = Path(frame.filename)
        if _NOT_THE_MODEL.isdisjoint(path.parts[-4:]) and not frame.filename.startswith(
            (imports.MMFIT, '<')
        ):
            return f' ({path.name}, line {frame.lineno}, in {frame.name})'
    return ''
