"""The flags, exit statuses and JSON keys of 0.1.0. More may be added; none may go.

json_keys.json lists the keys in that release's output for DOCUMENTS. Never regenerate it.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.diagnose import sample_logs
from tests.support.commands import document, run
from tests.support.stacks import ROOT

HERE = Path(__file__).parent
TARGET = '--gpu --memory --gpus --torch --host-memory'
SHARED = f'{TARGET} --image-size --objects --import --python --json'
LEVER_FLAGS = '--batch --base-batch --with --without --keep-recipe --hook'
FLAGS = {
    'estimate': f'{SHARED} --cfg-options --html --force',
    'fit': f'{SHARED} --cfg-options {LEVER_FLAGS} -o --output --force --dry-run --html',
    'check': f'{SHARED} --cfg-options',
    'diagnose': f'{SHARED} -o --output --force',
    'gpus': '--json',
    'setup': '--python',
}
MEASURE_FLAGS = '--cfg-options --image-size --objects --import --python --json'
LEVERS = (
    'batch accumulate lr amp checkpoint assign-on-cpu val-batch val-cap workers freeze train-size'
)
STABLE_CATEGORIES = {
    'train': 'parameters optimizer inputs activations',
    'val': 'parameters optimizer inputs activations',
}
DOCUMENTS = {
    'estimate resnet50.py --gpu t4': 0,
    'fit resnet50.py --gpu t4 --dry-run': 0,
    'check resnet50.py absent.py --gpu t4': 2,
    'diagnose job.log': 0,
    'diagnose other.log -o child.py': 2,
    'gpus': 0,
    'estimate absent.py': 2,
}


def key_paths(value, path=''):
    """A phase's breakdown has only the categories at its peak, which moves with torch."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f'{path}[]')}
    if not isinstance(value, dict) or path.endswith(('train.breakdown', 'val.breakdown')):
        return set()
    inner = {f'{path}.{key}': item for key, item in value.items()}
    return set(inner).union(*(key_paths(item, place) for place, item in inner.items()))


def write_inputs():
    shutil.copy(HERE / 'examples/mmengine/resnet50.py', '.')
    crash = sample_logs.engine_lines([1500] * 3) + sample_logs.FULL_CARD
    log = sample_logs.engine_header(sample_logs.ENGINE_CONFIG) + crash
    Path('job.log').write_text(log, encoding='utf-8')
    Path('other.log').write_text(crash)


def listed_flags(help_text):
    return set(re.findall(r'(?:^  |, )(--?[a-z-]+)', help_text, re.M))


@pytest.mark.parametrize('command', FLAGS)
def test_flags(command):
    assert set(FLAGS[command].split()) <= listed_flags(run(command, '--help').stdout)


def test_flags_of_the_measure_script():
    command = [sys.executable, ROOT / 'tools' / 'measure.py', '--help']
    help_text = subprocess.check_output(command, text=True)
    assert 'Usage: measure.py [OPTIONS] CONFIG' in help_text
    assert set(MEASURE_FLAGS.split()) <= listed_flags(help_text)


def test_lever_names():
    listed = run('fit', '--help').stdout.partition('Levers:')[2]
    assert set(LEVERS.split()) <= set(re.sub(r'[\s.]', '', listed).split(','))


@pytest.mark.parametrize('command', DOCUMENTS)
def test_json_keys(command, job_folder):
    write_inputs()
    result = run(*command.split(), '--json')
    assert result.exit_code == DOCUMENTS[command], result.output
    answer = json.loads(result.stdout)
    released = json.loads((HERE / 'json_keys.json').read_text())[command]
    assert not set(released) - key_paths(answer)
    assert (answer[0] if isinstance(answer, list) else answer)['schema'] == 1


def test_the_categories_that_are_at_the_peak_with_any_torch(job_folder):
    write_inputs()
    answer = document('estimate', 'resnet50.py', '--gpu', 't4')
    for phase, categories in STABLE_CATEGORIES.items():
        assert set(categories.split()) <= set(answer[phase]['breakdown']), phase


@pytest.mark.parametrize(
    'command, status',
    [
        ('--version', 0),
        ('estimate job.py --memory 2GiB', 0),
        ('check job.py --gpu t4', 0),
        ('check job.py --memory 2GiB', 1),
        ('check job.py absent.py --memory 2GiB', 2),
        ('fit job.py --memory 2GiB', 0),
        ('fit job.py --memory 300MiB --keep-recipe', 1),
        ('fit job.py', 2),
        ('setup mmengine', 0),
    ],
)
def test_exit_statuses(command, status, job_folder):
    assert run(*command.split()).exit_code == status


def test_diagnose_exits_1_and_writes_nothing_when_nothing_fits(job_folder):
    write_inputs()
    result = run('diagnose', 'job.log', '--memory', '300MiB', '-o', 'child.py')
    assert result.exit_code == 1, result.output
    assert not Path('child.py').exists()


def test_an_interrupted_command_exits_130(job_folder, workers, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(workers, 'load', interrupt)
    assert run('estimate', 'job.py').exit_code == 130
