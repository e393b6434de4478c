"""mmfit compare"""

from __future__ import annotations

import sys
from typing import Any

import click

from mmfit.api import compare_jobs
from mmfit.arguments import make_prices, make_target, make_workload
from mmfit.cli import options
from mmfit.cli.output import print_json, working
from mmfit.cli.page_file import page_path, write_page
from mmfit.report.comparison import comparison_page, print_comparison
from mmfit.report.document import comparison_document


@click.command(cls=options.WorkloadCommand)
@click.argument('configs', metavar='CONFIG...', nargs=-1, required=True)
@click.option('--gpu', 'cards', multiple=True, metavar='NAME', help='A card. Repeatable.')
@options.machine_options
@click.option(
    '--price', multiple=True, metavar='NAME=PER_HOUR', help='What one such card costs. Repeatable.'
)
@options.workload_options
@options.python_option
@options.html_option
@click.option('--force', is_flag=True, help='Let --html overwrite any file.')
@options.json_option
def compare(configs: tuple[str, ...], html: str | None, as_json: bool, **given: Any) -> None:
    """Show the best plan, largest batch, time and cost of each CONFIG on each card.

    Writes no config. Exits 2 if any row has an error.
    """
    targets = [options.make(make_target, gpu=name) for name in given['cards']]
    prices = make_prices(given['price'], targets)
    workload = options.make(make_workload)
    page = None if html is None else page_path(html, given['force'])
    with working(given['python']) as (workers, progress):
        job = (given['cfg_options'], targets, workload, prices, progress)
        rows = list(compare_jobs(workers, configs, *job))
        if page:
            write_page(page, comparison_page(rows))
            progress.notify(f'Wrote {html}')
    if as_json:
        print_json(list(map(comparison_document, rows)))
    else:
        print_comparison(rows)
    sys.exit(2 if any(row.error for row in rows) else 0)
