"""The levers that the folder yields, and the page that lists them."""

import re

from mmfit.levers.catalogue import LEVERS, relieving
from tests.support.stacks import ROOT


def test_the_docs_list_every_lever_in_order_and_say_which_change_results():
    rows = re.findall(
        r'^\| (\[`.*?) \|.*\| (yes|no) \|$', (ROOT / 'docs/levers.md').read_text(), re.M
    )
    listed = [(name, said == 'yes') for cell, said in rows for name in re.findall('`(.*?)`', cell)]
    assert listed == [(name, lever.changes_results) for name, lever in LEVERS.items()]


def test_levers_that_change_results_are_tried_last():
    for part in ('train', 'val'):
        changing = [lever.changes_results for lever in relieving(part)]
        assert changing == sorted(changing) and len(set(changing)) == 2


def test_levers_depend_only_on_levers_that_exist():
    assert {name for lever in LEVERS.values() for name in lever.depends_on or ()} <= set(LEVERS)
