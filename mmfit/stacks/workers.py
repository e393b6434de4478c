"""A worker for each config, and loading configs through them."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

from mmfit.config.detect import detect
from mmfit.config.native import to_tree
from mmfit.core.config_file import check_config_file, stock_configs
from mmfit.core.difference import edits_between
from mmfit.core.errors import MMFitError
from mmfit.core.inputs import Inputs, file_state
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Edit, Tree
from mmfit.packages import NAMES, find_package
from mmfit.stacks import model_code
from mmfit.stacks.environment import Environment
from mmfit.stacks.fingerprint import fingerprint
from mmfit.stacks.layout import Layout
from mmfit.stacks.pool import Pool, Question
from mmfit.stacks.provider import Provider


class Worker:
    """Answers questions with the model code that one config needs."""

    def __init__(self, workers: Workers, code: model_code.ModelCode, tree: Tree) -> None:
        self._workers = workers
        self._tree = tree
        self.layout = code.layout
        self.training_torch, self.training_cuda = code.training_torch, code.training_cuda
        self.model_code = code.description

    @property
    def fingerprint(self) -> str:
        """Changes with the Python, its packages and the model code. Starts no process."""
        return self._workers._fingerprint(self.layout)

    def would_read(self, inputs: Inputs) -> bool:
        """Whether a new process would find these as they are recorded. Starts none."""
        states = inputs.installed.items()
        unchanged = all(self._workers._installed_state(path) == was for path, was in states)
        return unchanged and not inputs.changed(self.layout.environ())

    def ask(self, question: str, /, **arguments: Any) -> Any:
        return self.ask_with_inputs(question, **arguments)[0]

    def ask_with_inputs(self, question: str, /, **arguments: Any) -> tuple[Any, Inputs]:
        """The answer, and all that its process has read since it started."""
        # The batch and the schedule, which a plan varies, do not choose which code is imported.
        subject = repr(self._tree.get('model')) + re.sub(r'\b\d+\b', '', repr(self._tree))
        return self._workers._ask(self.layout, (question, arguments), subject)


class Workers:
    """Keeps workers warm until it is closed.

    `python` is the worker's interpreter. With `install=False` nothing is ever installed.
    `notify` gets one-line notices, and `confirm` is asked before a large download.
    `progress` is told several times a second what a busy worker is doing.
    """

    def __init__(
        self,
        python: str | os.PathLike[str] | None = None,
        *,
        install: bool = True,
        notify: Callable[[str], None] | None = None,
        confirm: Callable[[str], bool] | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self._progress = progress or (lambda line: None)
        self._provider = Provider(python, install, notify or (lambda notice: None), confirm)
        self._pool = Pool()
        self._fingerprint = lru_cache(None)(fingerprint)
        self._installed_state = lru_cache(None)(partial(file_state, installed=True))
        self._scripts: dict[Path, Question] = {}  # how to run each config that uses a package
        self._interrupt: Callable[[str], None] = lambda task: None

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def interruptible(self, interrupt: Callable[[str], None]) -> Iterator[None]:
        """Inside, `interrupt` is called often with the task at hand, and may raise to give it up.

        A worker that is busy with the task is then ended.
        """
        usual, self._interrupt = self._interrupt, interrupt
        try:
            yield
        finally:
            self._interrupt = usual

    def load(
        self, path: str | os.PathLike[str], cfg_options: Sequence[str] | Mapping[str, Any] = ()
    ) -> LoadedConfig:
        """Read a config file as tools/train.py would. A Python config is executed."""
        name = os.fspath(path)
        file = Path(os.path.abspath(os.path.expanduser(name)))
        package, in_package, relative = name.partition('::')
        is_stock = bool(in_package) and package in NAMES and not os.path.exists(file)
        if is_stock:
            folder = self._base_package(package, Path(name), self._provider.loading_python())
            file = stock_configs(folder) / relative
        check_config_file(file, name)
        options = to_tree(dict(cfg_options)) if isinstance(cfg_options, Mapping) else cfg_options
        options = [options] if isinstance(options, str) else options
        self._scripts.pop(file, None)
        answer = self._ask_loader('load', file, name=name, options=options)
        answer.update(
            files=tuple(map(Path, answer['files'])),
            overrides=tuple(Edit(*override) for override in answer['overrides']),
            warnings=tuple(answer['warnings']),
        )
        return LoadedConfig(**answer, path=file, package_path=name if is_stock else '')

    def adopt(self, config: Any) -> LoadedConfig:
        """Take a Config object or a plain tree as it is. Nothing is executed."""
        tree = to_tree(config)
        return LoadedConfig(tree, *detect(tree))

    def adopt_with_origin(self, config: Any) -> LoadedConfig:
        """A Config object with its files, which name its recipe, and its changes as overrides.

        `path` stays None: the object is the input, so nothing is written beside the file.
        """
        adopted, filename = self.adopt(config), getattr(config, 'filename', None)
        if not isinstance(filename, str) or not os.path.isfile(filename):
            return adopted
        try:
            read = self.load(filename)
        except MMFitError:
            return adopted
        overrides = tuple(edits_between(read.tree, adopted.tree))
        return replace(adopted, files=read.files, overrides=overrides)

    def load_natively(
        self, path: str | os.PathLike[str], like: LoadedConfig, imports: Sequence[str] = ()
    ) -> Tree:
        """Read a file with the Config class of `like`'s generation, forgiving nothing."""
        file = Path(os.path.abspath(path))
        config = replace(like, tree={}).for_worker
        if like.generation == 'mmengine':
            return self._ask_loader('load_natively', file, config=config)['tree']
        worker = self.for_config(like, imports)
        arguments = {'path': str(file), 'environ': dict(os.environ), 'config': config}
        if worker.layout.script:
            return self._run_script(worker.layout, file, ('load_natively', arguments))['tree']
        return worker.ask('load_natively', **arguments)['tree']

    def for_config(self, config: LoadedConfig, imports: Sequence[str] = ()) -> Worker:
        self._interrupt('estimating')
        code = model_code.find_model_code(config, imports, self._provider)
        file = config.path or next(iter(config.files), None)
        if file in self._scripts:
            layout = model_code.with_loader(code.layout, self._provider)
            code = replace(code, layout=layout.with_script(file))
        return Worker(self, code, config.tree)

    def _ask(self, layout: Layout, question: Question, subject: str = '') -> tuple[Any, Inputs]:
        self._interrupt('asking the worker')
        script = self._scripts.get(layout.script) if layout.script else None
        if script:
            script = script[0], {**script[1], 'environ': dict(os.environ)}
        return self._pool.ask(layout, question, self._waiting, subject, script)

    def _waiting(self, task: str, line: str) -> None:
        self._interrupt(task)
        self._progress(line)

    def _run_script(self, layout: Layout, file: Path, question: Question) -> Any:
        """Run a config that uses a package in a new process, where it may register its classes."""
        self._interrupt('asking the worker')
        return self._pool.ask_new(layout.with_script(file), question, self._waiting)

    def _ask_loader(self, question: str, file: Path, **arguments: Any) -> Any:
        """Only reading a config shows which packages it needs, so the loader may ask back."""
        layout = model_code.loading_layout(self._provider)
        packages: dict[str, str] = {}
        arguments.update(path=str(file), environ=dict(os.environ), packages=packages)
        while True:
            if 'framework' in arguments:
                answer = self._run_script(layout, file, (question, arguments))
            else:
                answer, _ = self._ask(layout, (question, arguments))
            if 'needs_package' in answer:
                name = answer['needs_package']
                packages[name] = str(self._base_package(name, file, layout.environment))
            elif 'needs_framework' in answer:
                package, generation = arguments['framework'] = answer['needs_framework']
                worker = self.for_config(LoadedConfig({}, package, generation, file))
                layout = model_code.with_loader(worker.layout, self._provider)
            else:
                if question == 'load' and 'framework' in arguments:
                    self._scripts[file] = question, arguments
                return answer

    def _base_package(self, name: str, file: Path, environment: Environment) -> Path:
        folders = model_code.project_folders(file)
        found = model_code.find_own_copy(name, 'mmengine', folders, self._provider)
        package = find_package(name, 'mmengine')
        if found is None and package:
            found = self._provider.stack('mmengine', environment) / package.name
        in_project = (folder / name for folder in folders if os.path.isdir(folder / name))
        found = found or next(in_project, None) or self._provider.home.locate(name)
        if found is None:
            raise MMFitError(
                f'{file} inherits from the package {name}, which was not found.',
                'Install it beside mmfit, or run mmfit from the folder that holds it.',
            )
        return found
