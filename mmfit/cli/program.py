"""The command group: loads a command when it is run, and turns every failure into a message."""

from __future__ import annotations

import importlib
import signal
import sys
from contextlib import contextmanager, suppress
from typing import Any, Iterator, Sequence

import click
from click.shell_completion import CompletionItem

from mmfit import __version__
from mmfit.cli.completion import add_completion
from mmfit.cli.output import as_error, flush_output, print_error, print_json
from mmfit.core.errors import MMFitError
from mmfit.report import SCHEMA

# Each is `mmfit.cli.<name>.<name>`. The summaries are here so that --help imports none of them.
COMMANDS = {
    'estimate': 'Say how much memory a config needs.',
    'fit': 'Write a child config that fits a card.',
    'compare': 'Set configs and cards side by side: plan, time and cost.',
    'check': 'Fail unless every config fits: the gate for CI.',
    'diagnose': 'Name the cause of a crash from its log.',
    'measure': "Run the worst batch on this machine's GPU.",
    'gpus': 'List the cards that --gpu knows.',
    'setup': 'Install ahead of time what estimates need.',
}
FAILED = 2
INTERRUPTED = 130


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # the shell is asking what comes next
                return None
            raise MMFitError(
                f'There is no command called {cmd_name!r}.',
                f'The commands are: {", ".join(COMMANDS)}.',
            )
        command = getattr(importlib.import_module(f'mmfit.cli.{cmd_name}'), cmd_name)
        add_completion(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click's own would import every command for its summary."""
        names = (name for name in COMMANDS if name.startswith(incomplete))
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name]) for name in names), *options]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section('Commands'):
            formatter.write_dl(list(COMMANDS.items()))

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _failing_on_a_closed_pipe():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _failing_on_a_closed_pipe():
            return super().invoke(ctx)

    def main(self, args: Sequence[str] | None = None, *_: Any, **__: Any) -> Any:
        arguments = list(sys.argv[1:] if args is None else args)
        try:
            with _stopped_cleanly():
                status = super().main(arguments or ['--help'], 'mmfit', standalone_mode=False)
        except SystemExit as stop:
            status = stop.code
        except Exception as failure:
            status = INTERRUPTED if isinstance(failure, click.Abort) else FAILED
            _report(failure, as_json='--json' in arguments)
        delivered = flush_output()
        sys.exit((status or 0) if delivered or status == INTERRUPTED else FAILED)


def _report(failure: Exception, as_json: bool) -> None:
    """Either stream may be the very thing that failed."""
    error = MMFitError('Interrupted.') if isinstance(failure, click.Abort) else as_error(failure)
    with suppress(OSError):
        print_error(error)
    if as_json:
        with suppress(OSError):
            print_json({'schema': SCHEMA, 'error': str(error)})


@contextmanager
def _failing_on_a_closed_pipe() -> Iterator[None]:
    """click and rich would exit 1, which here means "does not fit"."""
    try:
        yield
    except BrokenPipeError:
        sys.exit(FAILED)
    except SystemExit as stop:
        sys.exit(FAILED if isinstance(stop.__context__, BrokenPipeError) else stop.code)


@contextmanager
def _stopped_cleanly() -> Iterator[None]:
    """Treat the SIGTERM of a CI timeout or slurm as Ctrl-C, so no draft or worker is left."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@click.group(cls=Program, context_settings={'help_option_names': ['-h', '--help']})
@click.version_option(__version__, message='mmfit %(version)s')
def main() -> None:
    """Estimate the memory of an OpenMMLab training job, with no GPU, and write a config that fits.

    \b
      mmfit estimate my_config.py --gpu t4
      mmfit fit my_config.py --gpu t4 --gpus 2

    Exit status: 0 done; 1 does not fit (check) or nothing fits (fit); 2 bad input, or no estimate
    could be made.

    \b
    Tab completion, for ~/.bashrc (or with zsh_source, ~/.zshrc):
      eval "$(_MMFIT_COMPLETE=bash_source mmfit)"
    """
