"""tools/measure.py, with the options and the output that it was released with."""

import json
import logging
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.hooks.support import ScriptedGpu
from tests.hooks.support import hook_environment as hook_environment
from tests.hooks.train_scripts import LEGACY, write_config
from tests.support.commands import run
from tests.support.stacks import ROOT

pytestmark = pytest.mark.in_stack('real-mmengine', 'real-mmcv1')


@pytest.fixture
def measure(monkeypatch):
    monkeypatch.setattr(sys, 'path', sys.path.copy())
    main = runpy.run_path(str(ROOT / 'tools' / 'measure.py'))['main']
    yield lambda *words: run(*map(str, words), program=main)
    logging.disable(logging.NOTSET)


def test_it_prints_both_figures(measure):
    config = write_config('mmdet')
    with ScriptedGpu(free=5000).installed():
        document, table = measure(config, '--json'), measure(config)
    assert (document.exit_code, table.exit_code) == (0, 0), document.output + table.output
    report = json.loads(document.stdout)
    assert report.keys() == {'gpu', 'torch', 'train', 'val'}
    assert report['train']['measured_mib'] == 450
    assert report['train']['estimated_mib'] > 0 and report['val']['estimated_mib'] > 0
    assert re.search(rf'train +{report["train"]["estimated_mib"]} MiB +450 MiB', table.stdout)


def test_it_takes_overrides_and_a_forks_modules(measure):
    Path('measured_fork.py').write_text('')
    batch = 'data.samples_per_gpu=2' if LEGACY else 'train_dataloader.batch_size=2'
    with ScriptedGpu(free=5000).installed():
        outcome = measure(
            write_config('mmseg'), '--cfg-options', batch, '--import', 'measured_fork'
        )
    assert outcome.exit_code == 0, outcome.output
    assert re.search(r'train +\d+ MiB +250 MiB', outcome.stdout)
    assert 'measured_fork' in sys.modules


def test_without_a_gpu_it_says_so(measure):
    outcome = measure(write_config('mmseg'))
    assert outcome.exit_code == 2
    assert 'torch sees no GPU here' in outcome.output
