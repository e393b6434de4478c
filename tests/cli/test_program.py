import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.commands import run
from tests.support.stacks import ROOT

pytestmark = pytest.mark.usefixtures('job_folder')


@pytest.mark.parametrize(
    'command, cause',
    [
        ('estimate absent.py', 'absent.py'),
        ('estimate no_base.py', 'gone.py'),
        ('estimate syntax.py', 'line 1'),
        ('estimate other.py', 'diagnose'),
        ('fit job.py --gpu t4 --cfg-options model.backbone.type=NoSuchNet', 'NoSuchNet'),
        ('estimate job.py --cfg-options batch', 'batch'),
        ('estimate job.py --import no_such_fork', 'no_such_fork'),
        ('estimate job.py --gpu v100', 'v100-32gb'),
        ('estimate job.py --gpu t4 --memory 8GiB', 'only one'),
        ('estimate job.py --memory 16', 'unit'),
        ('estimate job.py --gpus 0', '--gpus'),
        ('estimate job.py --gpus many', '--gpus'),
        ('estimate job.py --torch new', '--torch'),
        ('estimate job.py --image-size 0x5', '--image-size'),
        ('estimate job.py --objects -3', '--objects'),
        ('estimate job.py --nonsense', '--nonsense'),
        ('estimate job.py --html absent/report.html', 'no folder'),
        ('estimate job.py --html notes.html', '--force'),
        ('estimate job.py --html job.py --force', 'config'),
        ('estimate', 'CONFIG'),
        ('estimat job.py', 'estimate'),
        ('fit job.py', '--gpu'),
        ('fit job.py --gpu t4 --with fp16', 'amp'),
        ('fit job.py --gpu t4 --with amp --without amp', 'both'),
        ('fit job.py --gpu t4 --batch 0', '--batch'),
        ('fit job.py --memory 2GiB -o absent/child.py', 'no folder'),
        ('fit job.py --memory 2GiB -o job.py --force', 'itself'),
        ('check job.py --gpu voodoo', 'voodoo'),
    ],
)
def test_bad_input_gets_a_cause_and_a_remedy_and_leaves_no_file(command, cause, tmp_path):
    (tmp_path / 'no_base.py').write_text("_base_ = ['gone.py']")
    (tmp_path / 'syntax.py').write_text('model = dict(,)')
    (tmp_path / 'other.py').write_text('batch_size = 4')
    (tmp_path / 'notes.html').write_text('<p>mine')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    result = run(*command.split(), '--json')
    error = json.loads(result.stdout)['error']
    assert result.exit_code == 2
    assert cause in error
    assert '\n' in error
    assert 'Traceback' not in result.output
    assert 'unexpectedly' not in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_terminated_run_still_prints_its_document_and_stops_its_worker(tmp_path):
    pid_file = tmp_path / 'pid'
    pid_file.touch()
    (tmp_path / 'slow.py').write_text(
        f'import os, time\nopen({str(pid_file)!r}, "w").write(str(os.getpid()))\ntime.sleep(600)\n'
    )
    command = [sys.executable, '-m', 'mmfit', 'estimate', str(tmp_path / 'slow.py'), '--json']
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as front:
        while front.poll() is None and not pid_file.read_text():
            time.sleep(0.05)
        front.terminate()
        assert json.load(front.stdout)['error'] == 'Interrupted.'
    assert front.returncode == 130
    assert not psutil.pid_exists(int(pid_file.read_text()))


@pytest.mark.skipif(not os.path.exists('/dev/full'), reason='needs a device that is always full')
@pytest.mark.parametrize(
    ('command', 'sink', 'errors_too', 'unbuffered'),
    [
        ('gpus', 'pipe', False, ''),
        ('gpus --json', 'pipe', False, '1'),
        ('gpus', 'disk', False, '1'),
        ('gpus --json', 'disk', False, ''),
        ('--help', 'disk', True, ''),
        ('nonsense --json', 'pipe', True, ''),
    ],
)
def test_a_closed_pipe_or_a_full_disk_exits_2(command, sink, errors_too, unbuffered):
    reader, pipe = os.pipe()
    os.close(reader)
    with open(pipe, 'wb') as closed, open('/dev/full', 'wb') as full:
        stream = closed if sink == 'pipe' else full
        done = subprocess.run(
            [sys.executable, '-m', 'mmfit', *command.split()],
            stdout=stream,
            stderr=stream if errors_too else subprocess.PIPE,
            env={**os.environ, 'PYTHONUNBUFFERED': unbuffered},
            cwd=ROOT,
            text=True,
        )
    assert done.returncode == 2
    if not errors_too:
        assert 'Traceback' not in done.stderr
        assert 'No space left' in done.stderr if sink == 'disk' else not done.stderr


def imported_by(*arguments):
    command = [sys.executable, '-X', 'importtime', *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    return done.stdout, set(re.findall(r'\| +(\w+)$', done.stderr, re.M))


@pytest.mark.parametrize('arguments', [['--help'], ['fit', '--help'], ['gpus']])
def test_help_and_gpus_stay_light(arguments):
    out, modules = imported_by('-m', 'mmfit', *arguments)
    assert '--gpu' in out
    assert 'click' in modules
    assert not modules & {'torch', 'numpy', 'mmengine', 'mmcv'}


def test_importing_the_package_needs_no_dependency():
    _, modules = imported_by('-S', '-c', 'import mmfit')
    assert 'mmfit' in modules


def readme_commands():
    text = (ROOT / 'README.md').read_text(encoding='utf-8')
    code = '\n'.join(re.findall(r'^```sh\n(.*?)^```', text, re.M | re.S))
    lines = (shlex.split(line, comments=True) for line in code.splitlines())
    return [words[1:] for words in lines if words[:1] in (['mmfit'], ['tools/run.sh'])]


@pytest.mark.slow
def test_the_readmes_commands_run_in_order(tmp_path):
    shutil.copytree(ROOT / 'configs', tmp_path / 'configs')
    commands = readme_commands()
    assert {'estimate', 'fit', 'check', 'gpus'} <= {command[0] for command in commands}
    for command in commands:
        result = run(*command)
        assert result.exit_code == 0, f'{command}\n{result.output}'
