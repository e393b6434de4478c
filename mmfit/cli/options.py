"""Options that commands share. `mmfit.arguments` checks their values."""

from __future__ import annotations

import inspect
import os
import shlex
from functools import reduce
from typing import Any, Callable, TypeVar

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
T = TypeVar('T')


def make(maker: Callable[..., T], **more: Any) -> T:
    """Call a function of `mmfit.arguments` with the running command's options of the same names."""
    given = click.get_current_context().params
    names = inspect.signature(maker).parameters
    return maker(**{name: given[name] for name in names if name in given}, **more)


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


machine_options = _together(
    click.option('--gpus', type=int, metavar='N', help='How many GPUs train the job. Default 1.'),
    click.option('--torch', metavar='X.Y', help='The torch version that trains the job.'),
    click.option('--host-memory', metavar='SIZE', help='The RAM that the job may use.'),
)

target_options = _together(
    click.option('--gpu', metavar='NAME', help='The card: t4, 3090, my.yaml. See `mmfit gpus`.'),
    click.option('--memory', metavar='SIZE', help='Or its usable memory, such as 11GiB.'),
    machine_options,
)

data_options = _together(
    click.option(
        '--image-size',
        metavar='WxH',
        help='The largest image file on disk, or all:WxH if every file has that size.',
    ),
    click.option('--objects', type=int, metavar='N', help='The most objects in one image.'),
)

workload_options = _together(
    click.option(
        '--cfg-options',
        multiple=True,
        metavar='K=V ...',
        help='Override config keys, as in tools/train.py.',
    ),
    data_options,
    click.option(
        '--import',
        'imports',
        multiple=True,
        metavar='MODULE',
        help="Import a fork's models from the current folder. Repeatable.",
    ),
)

testing_options = _together(
    click.option('--test', is_flag=True, help='The job is tools/test.py, not training.'),
    click.option('--tta', is_flag=True, help='The same, with test-time augmentation.'),
)

python_option = click.option(
    '--python',
    metavar='PATH',
    help='The Python that runs the model, with torch 2.1 or later. Or set MMFIT_PYTHON.',
)
html_option = click.option('--html', metavar='FILE', help='Also write the report as a web page.')
verbose_option = click.option(
    '-v', '--verbose', is_flag=True, help='Say everything, not only what fits one screen.'
)
json_option = click.option('--json', 'as_json', is_flag=True, help='Print one JSON document.')


class WorkloadCommand(click.Command):
    """A command whose --cfg-options takes many values after one flag, which click cannot."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        in_overrides = False
        for argument in args:
            is_override = (
                '=' in argument and not argument.startswith('-') and not os.path.exists(argument)
            )
            if in_overrides and is_override:
                spread.append('--cfg-options')
            else:
                in_overrides = spread[-1:] == ['--cfg-options']
                in_overrides |= argument.startswith('--cfg-options=')
            spread.append(argument)
        return super().parse_args(ctx, spread)


def command_line(command: str, config: str, **replaced: Any) -> str:
    """`mmfit command config` with the running command's options as typed, quoted for a shell."""
    context = click.get_current_context()
    values = {**context.params, **replaced}
    words = ['mmfit', command, config]
    for option in context.command.params:
        value = values.get(option.name or '')
        if not isinstance(option, click.Option) or value is False or value in (None, ()):
            continue
        flag = option.opts[-1]
        if option.name == 'cfg_options':
            words += [flag, *value]
        elif option.multiple:
            words += [word for item in value for word in (flag, item)]
        elif option.name not in ('html', 'as_json', 'verbose'):
            words += [flag] if option.is_flag else [flag, str(value)]
    return shlex.join(words)
