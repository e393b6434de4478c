"""Standard output carries the answer; progress, notices and errors go to standard error."""

from __future__ import annotations

import json
import os
import sys
import time
import traceback
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, Iterator

import click

from mmfit.core.errors import MMFitError
from mmfit.report.escaping import printable

if TYPE_CHECKING:
    from rich.status import Status

    from mmfit.stacks import Workers

_SECONDS_BETWEEN_LINES = 5.0


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def print_error(error: MMFitError) -> None:
    click.echo(f'Error: {printable(str(error), sys.stderr)}', err=True)


def flush_output() -> bool:
    """Whether all that was printed got out. What cannot is dropped, or Python would exit 120."""
    delivered = True
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            delivered = False
            with suppress(OSError), open(os.devnull, 'wb') as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
    return delivered


def as_error(failure: Exception) -> MMFitError:
    """Any failure as a cause and a remedy."""
    if os.environ.get('MMFIT_DEBUG'):
        with suppress(OSError):
            traceback.print_exception(type(failure), failure, failure.__traceback__)
    if isinstance(failure, MMFitError):
        return failure
    if isinstance(failure, click.ClickException):
        context = getattr(failure, 'ctx', None)
        command = context.command_path if context else 'mmfit'
        return MMFitError(failure.format_message(), f'See `{command} --help`.')
    if isinstance(failure, OSError):
        return MMFitError(str(failure), 'Check the path, its permissions and the free disk space.')
    return MMFitError(
        f'mmfit failed unexpectedly: {type(failure).__name__}: {failure}',
        'Run it again with MMFIT_DEBUG=1 for the traceback, and report that with the config.',
    )


class Progress(ExitStack):
    """Call it with the name of the current work.

    A terminal gets a spinner that vanishes. A pipe gets a plain line now and then, and none from
    a quick run. Inside the block, stray prints go to standard error.
    """

    def __init__(self) -> None:
        super().__init__()
        self._spinner: Status | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> Progress:
        from mmfit.report.console import make_console

        self.enter_context(redirect_stdout(sys.stderr))
        if sys.stderr.isatty():
            console = make_console(sys.stderr)
            if console.is_terminal and not console.is_dumb_terminal:
                spinner = 'line' if console.options.ascii_only else 'dots'
                self._spinner = self.enter_context(console.status('', spinner=spinner))
        return self

    def __call__(self, work: str) -> None:
        if self._spinner:
            from rich.text import Text

            self._spinner.update(Text(printable(work, sys.stderr)))
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self.notify(work)

    def notify(self, notice: str) -> None:
        self._last_line = time.monotonic()
        with self.paused():
            click.echo(printable(notice, sys.stderr), err=True)

    def confirm(self, question: str) -> bool:
        with self.paused():
            return click.confirm(question, err=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if self._spinner:
            self._spinner.stop()
        yield
        if self._spinner:
            self._spinner.start()


@contextmanager
def working(python: str | None) -> Iterator[tuple[Workers, Progress]]:
    """Warm workers that report to standard error, and ask questions only of a person."""
    from mmfit.stacks import Workers

    attended = bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
    with Progress() as progress:
        confirm = progress.confirm if attended else None
        with Workers(python, notify=progress.notify, confirm=confirm, progress=progress) as workers:
            yield workers, progress
