"""The pytest inside a stack: `inner_pytest.py STACK SOCKET PYTEST_ARGUMENT...`.

It collects files and runs tests one at a time, as the outer pytest (in_stack.py) asks.
"""

import sys
from multiprocessing.connection import Connection

import pytest


class Server:
    def __init__(self, stack_name, connection):
        self.stack_name = stack_name
        self.connection = connection
        self.items = {}  # by file, and then by name
        self.skips = {}  # by file, for the modules that skip themselves
        self.folders = {}
        self.reports = []

    def pytest_configure(self, config):
        config.stack_name = self.stack_name

    def pytest_collection(self):
        from tests.support.stacks import STACKS

        STACKS[self.stack_name].prepare()
        return True

    def pytest_runtestloop(self, session):
        self.session = session
        while True:
            try:
                request, *arguments = self.connection.recv()
            except EOFError:
                return True
            self.reports = []
            self.connection.send(getattr(self, request)(*arguments))

    def collect(self, file):
        """The markers of each test in `file` that is for this stack, or why it has none."""
        from tests.support.in_stack import stack_of

        if file not in self.items:
            items = self.session.perform_collect([file])
            if any(report.failed for report in self.reports):
                return {'error': '\n'.join(report.longreprtext for report in self.reports)}
            if self.reports:
                self.skips[file] = self.reports[0].longrepr
            elif not items:
                return {'error': f'{file} has no tests.'}
            ours = (item for item in items if stack_of(item) == self.stack_name)
            self.items[file] = {item.nodeid.partition('::')[2]: item for item in ours}
        if file in self.skips:  # one stand-in test carries the skip
            markers = {f'module[{self.stack_name}]': ['in_stack']}
            return {'markers': markers, 'skipped': self.skips[file]}
        markers = {
            name: [mark.name for mark in item.iter_markers()]
            for name, item in self.items[file].items()
        }
        return {'markers': markers}

    def run(self, file, name):
        collected = self.collect(file)
        if 'error' in collected or 'skipped' in collected:
            return collected
        item = self.items[file][name]
        # The next test is unknown, so wider fixtures stay until `tear_down`.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        config = self.session.config
        serialize = config.hook.pytest_report_to_serializable
        return {'reports': [serialize(config=config, report=report) for report in self.reports]}

    def tear_down(self, whole_session):
        """Ends the fixtures of the last module, and those of the session if asked to."""
        kept = None if whole_session else self.session
        state = self.session._setupstate
        failure = pytest.CallInfo.from_call(lambda: state.teardown_exact(kept), 'teardown').excinfo
        if failure:
            return {'error': f'In the stack {self.stack_name}:\n{failure.getrepr(style="short")}'}
        return {}

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_directory(self, path):
        """A conftest's fixtures belong to the node first made for its folder, so that is kept."""
        return self.folders.setdefault(path, (yield))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        item.session._setupstate.teardown_exact(item)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.reports.append(report)

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)


if __name__ == '__main__':
    del sys.path[0]  # this folder, whose modules are imported as tests.support.*
    stack_name, socket, *arguments = sys.argv[1:]
    sys.exit(pytest.main(arguments, plugins=[Server(stack_name, Connection(int(socket)))]))
