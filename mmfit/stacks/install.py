"""Install pinned stacks and the worker environment into the cache, atomically."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable, Iterable, Sequence

from mmfit.core.cache_folder import cache_dir
from mmfit.core.errors import NoWorkerError
from mmfit.core.job import Generation
from mmfit.stacks import integrity, pins
from mmfit.stacks.environment import foreign_environ

Notify = Callable[[str], None]

# Imported at start-up by the source builds. Hiding torch keeps their setup.py pure and quick.
# mmcv's reads its version back through locals(), which Python 3.13 made a snapshot.
_BUILD_SITE = """\
import builtins, sys
sys.modules['torch'] = None
if sys.version_info >= (3, 13):
    def _locals():
        frame = sys._getframe(1)
        if frame.f_code.co_name == 'get_version' and 'version_file' in frame.f_locals:
            return {'__version__': '1.7.0'}
        return frame.f_locals if type(frame.f_locals) is dict else dict(frame.f_locals)
    builtins.locals = _locals
"""


def stack_folder(generation: Generation) -> Path:
    """Where that generation's pinned packages are. The folder exists only when complete."""
    return cache_dir() / 'stacks' / f'{generation}-{_digest(pins.STACKS[generation])}'


def has_stack(generation: Generation) -> bool:
    """Whether it is installed and undamaged."""
    return integrity.is_intact(stack_folder(generation), len(pins.STACKS[generation]))


def worker_python() -> Path:
    """The Python of the environment that `build_worker_environment` makes."""
    return _python_in(_worker_folder())


def install_stack(generation: Generation, python: str, notify: Notify) -> Path:
    requirements = pins.STACKS[generation]
    packages = ', '.join(pin.replace('==', ' ') for pin in requirements if pin.startswith('mm'))

    def build(staging: Path) -> None:
        notify(f'Installing {packages} into {cache_dir()} (once, about {pins.STACK_DOWNLOAD}).')
        tools = staging / 'build-tools'
        pip = [*_pip(python, staging), 'install', '--no-deps', '--target']
        _run([*pip, str(tools), '--no-compile', *pins.BUILD_TOOLS])
        (tools / 'sitecustomize.py').write_text(_BUILD_SITE, encoding='utf-8')
        _run([*pip, str(staging / 'ready'), '--no-build-isolation', *requirements], tools)
        for stray in integrity.STRAYS:
            shutil.rmtree(staging / 'ready' / stray, ignore_errors=True)

    folder = stack_folder(generation)
    command = f'mmfit setup {generation}'
    _create(folder, lambda: has_stack(generation), build, notify, what=packages, command=command)
    return folder


def build_worker_environment(notify: Notify, works: Callable[[], bool] = lambda: True) -> Path:
    """One that is already there is kept if it `works`."""

    def build(staging: Path) -> None:
        notify(f'Building a worker environment in {cache_dir()} (about {pins.WORKER_DOWNLOAD}).')
        _run([sys.executable, '-m', 'venv', str(staging / 'ready')])
        python = str(_python_in(staging / 'ready'))
        _run([python, '-m', 'pip', 'install', *pins.WORKER_REQUIREMENTS])

    def is_ready() -> bool:
        return worker_python().exists() and works()

    what = 'torch for the worker'
    _create(_worker_folder(), is_ready, build, notify, what=what, command='mmfit setup')
    return worker_python()


def _worker_folder() -> Path:
    return cache_dir() / 'workers' / f'python-{_digest(pins.WORKER_REQUIREMENTS)}'


def _python_in(environment: Path) -> Path:
    return environment / ('Scripts/python.exe' if sys.platform == 'win32' else 'bin/python')


def _digest(requirements: Iterable[str]) -> str:
    return hashlib.sha256(' '.join(requirements).encode()).hexdigest()[:10]


class _StepFailed(Exception):
    pass


def _create(
    folder: Path,
    is_ready: Callable[[], bool],
    build: Callable[[Path], None],
    notify: Notify,
    *,
    what: str,
    command: str,
) -> None:
    """Have `build` fill staging/ready, then rename that to `folder`. One run at a time does."""
    if is_ready():
        return
    from filelock import FileLock, Timeout

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f'{folder}.lock')
        try:
            lock.acquire(timeout=0)
        except Timeout:
            notify(f'Waiting for another mmfit run that is installing {what}.')
            lock.acquire()
        try:
            if not is_ready():
                if os.path.lexists(folder):
                    notify(f'{folder} is damaged, and will be replaced.')
                _build_and_rename(folder, build)
                is_ready()  # seals a stack while its folder can be written to
        finally:
            lock.release()
    except _StepFailed as failure:
        raise NoWorkerError(
            f'Could not install {what}: {failure}',
            f'With access to a package index, run: {command}',
        ) from failure
    except OSError as error:
        raise NoWorkerError(
            f'Could not install {what} into {folder.parent}: {error.strerror or error}.',
            f'Set MMFIT_CACHE to a folder that you can write to, and run: {command}',
        ) from error


def _build_and_rename(folder: Path, build: Callable[[Path], None]) -> None:
    for abandoned in folder.parent.glob(f'{folder.name}.partial-*'):
        shutil.rmtree(abandoned, ignore_errors=True)
    # A name of its own, because the pip of a killed run may still be writing to the last one.
    staging = folder.with_name(f'{folder.name}.partial-{os.getpid()}')
    staging.mkdir()
    try:
        build(staging)
        if os.path.lexists(folder):
            folder.rename(staging / 'damaged')
        (staging / 'ready').rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _pip(python: str, staging: Path) -> list[str]:
    """A command that runs pip on `python`, also where the environment was made without it."""
    try:
        _run([python, '-c', 'import pip'])
    except _StepFailed:
        _run([python, '-m', 'venv', str(staging / 'pip')])
        python = str(_python_in(staging / 'pip'))
    return [python, '-m', 'pip']


def _run(command: Sequence[str], python_path: Path | None = None) -> None:
    environ = foreign_environ()
    # PIP_USER conflicts with --target, and MMCV_WITH_OPS would compile CUDA code.
    for name in (
        'PYTHONPATH',
        'MMCV_WITH_OPS',
        'MMCV_WITH_TRT',
        'MMCV_WITH_ORT',
        'BUILD_CUDA_EXTENSIONS',
    ):
        environ.pop(name, None)
    environ.update(PIP_USER='0', PIP_NO_INPUT='1', PIP_DISABLE_PIP_VERSION_CHECK='1')
    environ.setdefault('PIP_RETRIES', '2')
    if python_path:
        environ['PYTHONPATH'] = str(python_path)
    done = subprocess.run(
        command,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding='utf-8',
        errors='replace',
    )
    if done.returncode:
        if os.environ.get('MMFIT_DEBUG'):
            print(done.stdout, file=sys.stderr)
        lines = [line.strip() for line in done.stdout.splitlines() if line.strip()]
        stated = [line for line in lines if line.lower().startswith('error')]
        raise _StepFailed((stated or lines or [f'exit status {done.returncode}'])[-1])
