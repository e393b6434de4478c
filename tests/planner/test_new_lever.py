"""One new file in a copy of mmfit/levers is a lever that the planner chooses."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from mmfit.core.job import Target
from mmfit.estimation.estimator import Estimator
from tests.planner.small_configs import classifier, save
from tests.support.stacks import ROOT

LEVER = """
from mmfit.core.results import Change
from mmfit.core.tree import Edit
from mmfit.levers.base import Lever, Option


def options(situation):
    return [Option(Change({name!r}, (Edit({path!r}, False),), 'do without it.'))]


LEVER = Lever({name!r}, {part!r}, options, changes_results={changes_results})
"""

# Unless the config sets `ballast=False`, one part needs 50000 MiB that no other lever can spare.
FIT_WITH_BALLAST = """
import json, sys
from dataclasses import replace
from tests.planner.arithmetic_jobs import Arithmetic, fit, job

part, wishes = sys.argv[1], json.loads(sys.argv[2])
plain = getattr(Arithmetic, part)

def with_ballast(self, config):
    need, extra = plain(self, config), 50000 * config.tree.get('ballast', True)
    if part == 'train':  # as optimizer state, which the forecast holds to be fixed
        breakdown = dict(need.breakdown, optimizer=extra)
        need = replace(need, allocated_mib=need.allocated_mib + extra, breakdown=breakdown)
    return replace(need, required_mib=need.required_mib + extra, least_mib=need.least_mib + extra)

setattr(Arithmetic, part, with_ballast)
result = fit(job(val_batch=4), Arithmetic(20000, host_limit=20000), **wishes)
changes = [(each.lever, each.saves_mib, each.changes_results) for each in result.changes]
print(json.dumps([result.fits, changes, {each.lever: each.why for each in result.rejected}]))
"""


@pytest.fixture
def with_lever(tmp_path):
    """with_lever(...) adds a lever to a copy of mmfit, and returns a way to run Python on it."""

    def add(part='train', changes_results=False, path=('ballast',), name='novel'):
        copy = tmp_path / 'copy'
        shutil.copytree(ROOT / 'mmfit', copy / 'mmfit')
        source = LEVER.format(name=name, part=part, changes_results=changes_results, path=path)
        (copy / 'mmfit' / 'levers' / 'novel.py').write_text(source)
        env = {**os.environ, 'PYTHONPATH': os.pathsep.join([str(copy), str(ROOT)])}
        return lambda *arguments: subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    return add


def fit_with_ballast(python, part, **wishes):
    done = python('-c', FIT_WITH_BALLAST, part, json.dumps(wishes))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    'part, changes_results',
    [('train', False), ('train', True), ('val', False), ('val', True), ('host', False)],
)
def test_it_is_chosen_alone_and_priced_at_every_stage(with_lever, part, changes_results):
    fits, changes, _ = fit_with_ballast(with_lever(part, changes_results), part)
    assert fits and changes == [['novel', 50000, changes_results]]


def test_keep_recipe_forbids_it_if_it_changes_results(with_lever):
    python = with_lever(changes_results=True)
    fits, changes, rejected = fit_with_ballast(python, 'train', keep_recipe=True)
    assert not fits and 'novel' in rejected and not any(changing for *_, changing in changes)


def test_it_cannot_take_another_levers_name(with_lever):
    done = with_lever(name='amp')('-c', 'import mmfit.levers.catalogue')
    assert "Two levers are called 'amp'" in done.stderr


@pytest.mark.slow
def test_the_command_chooses_it_on_a_real_trace(with_lever, workers, tmp_path):
    # At this batch the peak is AdamW's update, whose foreach form copies every weight.
    tree = classifier(dict(type='ResNet', depth=50), 2048, batch=1)
    tree['optim_wrapper'] = dict(optimizer=dict(type='AdamW', lr=0.001, foreach=True))
    config = save(tree, tmp_path / 'net.py')
    needs = Estimator(workers, Target()).estimate(workers.load(config)).required_mib

    python = with_lever(path=('optim_wrapper', 'optimizer', 'foreach'))
    assert 'novel' in python('-m', 'mmfit', 'fit', '--help').stdout
    options = ('--memory', f'{needs - 20}MiB', '--without', 'checkpoint,lean-optimizer')
    done = python('-m', 'mmfit', 'fit', 'net.py', *options, '--json')
    assert done.returncode == 0, done.stderr
    (change,) = json.loads(done.stdout)['changes']
    assert change['lever'] == 'novel' and change['saves_mib'] >= 20
    assert (
        workers.load(tmp_path / 'net_fit.py').tree['optim_wrapper']['optimizer']['foreach'] is False
    )
