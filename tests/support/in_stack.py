"""The plugin behind `@pytest.mark.in_stack`: it hands each such test to a pytest in that stack."""

import ast
import contextlib
import functools
import hashlib
import json
import multiprocessing
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.stacks import STACKS

_PROCESSES = pytest.StashKey()


class StackFailed(Exception):
    pass


class StackProcess:
    def __init__(self, name, config):
        command, environ = STACKS[name].launcher()
        folder = config._tmp_path_factory.mktemp(name)
        self._log = folder / 'output.log'
        self._connection, theirs = multiprocessing.Pipe()
        option = config.option
        command += [str(Path(__file__).with_name('inner_pytest.py')), name, str(theirs.fileno())]
        command += [f'--rootdir={config.rootpath}', f'--config-file={config.inipath}']
        command += [f'--basetemp={folder / "tmp"}', '-pno:cacheprovider']
        command += ['--real-stacks', '--slow', '--exhaustive']
        command += [f'--tb={option.tbstyle}', f'--capture={option.capture}']
        command += [f'--verbosity={option.verbose}', *['--showlocals'] * option.showlocals]
        with theirs, self._log.open('w') as log:
            self.child = subprocess.Popen(
                command,
                cwd=config.rootpath,
                env={**environ, 'PYTEST_DISABLE_PLUGIN_AUTOLOAD': '1', 'PYTEST_ADDOPTS': ''},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=None if option.capture == 'no' else log,
                stderr=subprocess.STDOUT,
            )

    def ask(self, *request):
        with contextlib.suppress(EOFError, OSError):
            self._connection.send(request)
            # What a test forked can hold the socket open after the process has died.
            while self.child.poll() is None:
                if self._connection.poll(1):
                    answer = self._connection.recv()
                    if 'error' in answer:
                        raise StackFailed(answer['error'])
                    return answer
        self.close()
        output = self._log.read_text(errors='replace')[-5000:]
        raise StackFailed(
            f"The stack's pytest ended with status {self.child.returncode}:\n{output}"
        )

    def close(self):
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(30)
        self.child.kill()
        self.child.wait()


def _ask(config, name, *request):
    processes = config.stash.setdefault(_PROCESSES, {})
    if name not in processes or processes[name].child.poll() is not None:
        processes[name] = StackProcess(name, config)
        config.add_cleanup(processes[name].close)
    return processes[name].ask(*request)


def _tear_down_stacks(item, nextitem):
    """After a module's last test, whichever stack that ran in, end its fixtures in all of them."""
    if nextitem is not None and nextitem.path == item.path:
        return
    failures = []
    for process in item.config.stash.get(_PROCESSES, {}).values():
        if process.child.poll() is None:
            try:
                process.ask('tear_down', nextitem is None)
            except StackFailed as failure:
                failures.append(str(failure))
    if failures:
        pytest.fail('\n'.join(failures), pytrace=False)


def _is_outer(config):
    return not hasattr(config, 'stack_name')


def stack_of(item):
    """The name of the stack in which a test runs, or None."""
    if isinstance(item, StackItem):
        return item.stack_name
    return item.callspec.params.get('_stack_name') if hasattr(item, 'callspec') else None


class StackItem(pytest.Item):
    """Stands in the outer pytest for a test whose module only a stack can import."""

    fixturenames = ()

    def runtest(self):
        raise NotImplementedError  # pytest_runtest_protocol sends it to its stack

    def reportinfo(self):
        return self.path, None, self.name


class SlowModule(pytest.File):
    """Stands in the quick suite for a module that has no test for it, to spare the import."""

    def collect(self):
        return []


class StackModule(pytest.File):
    def collect(self):
        for stack_name in self.stack_names:
            if STACKS[stack_name].kind == 'real' and not self.config.getoption('--real-stacks'):
                continue
            for name, markers in self._markers(stack_name).items():
                item = StackItem.from_parent(self, name=name)
                item.stack_name = stack_name
                for marker in markers:
                    item.add_marker(marker)
                yield item

    def _markers(self, stack_name):
        """Every xdist worker collects every file, so the first asks and the others read."""
        folder = self.config._tmp_path_factory.getbasetemp()
        folder = folder.parent if hasattr(self.config, 'workerinput') else folder
        record = folder / f'{stack_name}-{hashlib.sha256(bytes(self.path)).hexdigest()}.json'
        with FileLock(f'{record}.lock'):
            if not record.exists():
                try:
                    answer = _ask(self.config, stack_name, 'collect', str(self.path))
                except pytest.skip.Exception:  # one item then reports why, when it is run
                    answer = {'markers': {f'module[{stack_name}]': ['in_stack']}}
                except StackFailed as failure:
                    raise self.CollectError(f'In the stack {stack_name}:\n{failure}') from None
                record.write_text(json.dumps(answer['markers']))
        return json.loads(record.read_text())


@functools.lru_cache(None)
def _pytestmark(path):
    """The syntax nodes of a module's `pytestmark = ...`, read without importing it."""
    source = path.read_bytes()
    for statement in ast.parse(source, path).body if b'pytestmark' in source else ():
        if isinstance(statement, ast.Assign) and _name(statement.targets[0]) == 'pytestmark':
            return list(ast.walk(statement))
    return []


def _module_stacks(path):
    for node in _pytestmark(path):
        if isinstance(node, ast.Call) and _name(node.func) == 'in_stack':
            return list(map(ast.literal_eval, node.args))
    return []


def _name(node):
    return getattr(node, 'id', None) or getattr(node, 'attr', None)


def pytest_pycollect_makemodule(module_path, parent):
    is_quick = parent.config.option.markexpr == 'not worker'
    if is_quick and {'worker', 'in_stack'} & set(map(_name, _pytestmark(module_path))):
        return SlowModule.from_parent(parent, path=module_path)
    stack_names = _module_stacks(module_path) if _is_outer(parent.config) else []
    if not stack_names:
        return None
    module = StackModule.from_parent(parent, path=module_path)
    module.stack_names = stack_names
    return module


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker('in_stack')
    if marker is None:
        return
    allowed = _module_stacks(metafunc.definition.path) or STACKS
    if not marker.args or not set(marker.args) <= set(allowed):
        pytest.fail(f'in_stack takes some of {list(allowed)} here: {marker.args}', pytrace=False)
    real = {'real': [pytest.mark.real_stacks]}
    cases = [pytest.param(name, marks=real.get(STACKS[name].kind, [])) for name in marker.args]
    metafunc.fixturenames.append('_stack_name')
    metafunc.parametrize('_stack_name', cases)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    config, stack_name = item.config, stack_of(item)
    if not (stack_name and _is_outer(config)):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = _run(item, stack_name)
    failure = pytest.CallInfo.from_call(lambda: _tear_down(item, nextitem), 'teardown').excinfo
    if failure:
        reports = [each for each in reports if not (each.when == 'teardown' and each.passed)]
        reports.append(_report(item, 'teardown', 'failed', item.repr_failure(failure)))
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """A plain test may be the last of a module whose other tests ran in stacks."""
    try:
        return (yield)
    finally:
        _tear_down_stacks(item, nextitem)


def _run(item, stack_name):
    config = item.config
    try:
        answer = _ask(config, stack_name, 'run', str(item.path), item.nodeid.partition('::')[2])
    except (StackFailed, pytest.fail.Exception) as failure:
        return [_report(item, 'call', 'failed', str(failure)), _report(item, 'teardown')]
    except pytest.skip.Exception as skip:  # the stack cannot start on this machine
        answer = {'skipped': (str(item.path), 1, str(skip))}
    if 'skipped' in answer:
        return [_report(item, 'setup', 'skipped', answer['skipped']), _report(item, 'teardown')]
    read = config.hook.pytest_report_from_serializable
    return [read(config=config, data=data) for data in answer['reports']]


def _tear_down(item, nextitem):
    try:
        _tear_down_stacks(item, nextitem)
    finally:
        item.session._setupstate.teardown_exact(nextitem)  # what earlier tests set up out here


def _report(item, when, outcome='passed', reason=None):
    return pytest.TestReport(item.nodeid, item.location, {}, outcome, reason, when)
