"""mmfit setup"""

from __future__ import annotations

import click

from mmfit.cli.options import python_option
from mmfit.core.job import Generation
from mmfit.packages import PACKAGES
from mmfit.stacks import pins
from mmfit.stacks.provider import Provider


@click.command()
@click.argument('generations', nargs=-1, type=click.Choice(list(pins.STACKS)))
@python_option
def setup(generations: tuple[Generation, ...], python: str | None) -> None:
    """Install ahead of time what estimates need, into mmfit's cache.

    With no argument, this builds a worker environment unless a suitable Python is at hand, and
    installs the pinned packages of both generations. Name a generation to install only its
    packages. Your own environment is never changed.
    """
    provider = Provider(
        python,
        may_install=True,
        notify=lambda notice: click.echo(notice, err=True),
        confirm=lambda offer: True,
    )
    if generations:
        environment = provider.any_python()
    else:
        environment = provider.tracing_python(PACKAGES)
        click.echo(f'worker: {environment.python}')
    for generation in generations or pins.STACKS:
        click.echo(f'{generation}: {provider.stack(generation, environment)}')
