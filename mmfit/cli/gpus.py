"""mmfit gpus"""

from __future__ import annotations

import click
from rich.table import Table

from mmfit.cli.options import json_option
from mmfit.cli.output import print_json
from mmfit.estimation.cards import Listing, listings
from mmfit.report import SCHEMA
from mmfit.report.console import make_console, print_table


@click.command()
@json_option
def gpus(as_json: bool) -> None:
    """List the cards that --gpu knows, with the memory that a job can use on each."""
    if as_json:
        print_json({'schema': SCHEMA, 'gpus': [_document(listing) for listing in listings()]})
        return
    table = Table('--gpu', 'Card', box=None, pad_edge=False)
    table.add_column('Usable MiB', justify='right')
    table.add_column('Capability', justify='right')
    table.add_column('Offered by')
    for listing in listings():
        card = listing.card
        usable = f'{"" if listing.logged else "~"}{card.memory_mib}'
        table.add_row(card.key, card.name, usable, _capability(listing), ', '.join(listing.where))
    console = make_console()
    print_table(console, table)
    console.print(
        '\nUsable memory is the lowest that torch reported in public logs. ~ marks a cautious\n'
        "figure derived from the card's nominal size instead; pass --memory if you know yours."
    )


def _capability(listing: Listing) -> str:
    return '.'.join(map(str, listing.card.capability or ()))


def _document(listing: Listing) -> dict[str, object]:
    return {
        'key': listing.card.key,
        'name': listing.card.name,
        'memory_mib': listing.card.memory_mib,
        'memory_source': 'logged' if listing.logged else 'derived',
        'capability': _capability(listing),
    }
