import click
import pytest
from click.testing import CliRunner

from mmfit.cli import options


@click.command(cls=options.WorkloadCommand)
@click.argument('config')
@options.target_options
@options.workload_options
def repeat(config, **_):
    click.echo(options.command_line('fit', config))


@pytest.mark.parametrize(
    'arguments',
    [
        ['my job.py', '--gpu', 't4', '--cfg-options', 'a.b=1', 'c=[(1, 2)]'],
        ['--cfg-options', 'a.b=1', 'c=[(1, 2)]', 'my job.py', '--gpu=t4'],
        ['my job.py', '--cfg-options=a.b=1', 'c=[(1, 2)]', '--gpu', 't4'],
        ['my job.py', '--cfg-options', 'a.b=1', '--gpu', 't4', '--cfg-options', 'c=[(1, 2)]'],
    ],
)
def test_cfg_options_takes_many_values_and_is_repeated_back_quoted(arguments):
    assert CliRunner().invoke(repeat, arguments).output == (
        "mmfit fit 'my job.py' --gpu t4 --cfg-options a.b=1 'c=[(1, 2)]'\n"
    )
