"""Each fitted example in configs/ is what the command in its own header writes.

To refresh one, run that command in its folder with --force.
"""

import re
import shutil

import pytest

from mmfit.config.header import read_header
from mmfit.core.results import FitOptions
from mmfit.estimation.estimator import Estimator
from mmfit.planner.fit import fit_config
from tests.support.stacks import ROOT

CONFIGS = ROOT / 'configs'
EXAMPLES = sorted(path for path in CONFIGS.glob('*/*.py') if not path.stem.endswith('_fit'))


def test_there_is_an_example_per_task_and_generation(workers):
    kinds = {(config.generation, config.package) for config in map(workers.load, EXAMPLES)}
    assert len(kinds) == 6


@pytest.mark.parametrize('example', EXAMPLES, ids=lambda path: f'{path.parent.name}/{path.stem}')
@pytest.mark.slow
def test_the_child_regenerates(workers, example, tmp_path):
    child = example.with_name(f'{example.stem}_fit.py')
    config = workers.load(shutil.copy(example, tmp_path))
    result = fit_config(config, Estimator(workers, read_header(child).target), FitOptions())
    assert without_needs(result.output.read_text()) == without_needs(child.read_text())


def without_needs(text):
    """The figures move a little with the worker's torch; the plan must not."""
    return re.sub(r': needs [\d.]+ [GM]iB.*', '', text)
