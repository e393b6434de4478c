"""Run a config's worst batch on this machine's GPU, and print the real peak beside the estimate.

    python tools/measure.py CONFIG [--cfg-options K=V ...] [--import MODULE] [--json]

Run it in the environment that you train in. It needs no dataset and no weights. `mmfit measure`
does the same, and also records the size of the CUDA context.
"""

from __future__ import annotations

import sys
from typing import Any

import click

from mmfit.cli import options
from mmfit.cli.measure import peaks_document, peaks_table, run_comparison
from mmfit.cli.output import as_error, print_error, print_json


@click.command(cls=options.WorkloadCommand, help=__doc__)
@click.argument('config')
@options.workload_options
@options.python_option
@options.json_option
def main(as_json: bool, **given: Any) -> None:
    try:
        found = run_comparison(**given)
    except Exception as failure:
        print_error(as_error(failure))
        sys.exit(2)
    if as_json:
        print_json(peaks_document(found))
    else:
        click.echo(peaks_table(found))


if __name__ == '__main__':
    main()
