"""The worker's process, driven by configs whose code misbehaves."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from mmfit.core import protocol
from mmfit.core.errors import MMFitError
from mmfit.stacks import Workers, watchdog
from tests.support.stacks import ROOT

pytestmark = [
    pytest.mark.worker,
    pytest.mark.skipif(os.name != 'posix', reason='uses signals and process groups'),
]

CONFIG = """\
model = dict(type='RetinaNet', bbox_head=dict(type='RetinaHead'))
data = dict(train=dict(type='CocoDataset'))
import os, signal, subprocess, sys, time
"""
START_A_CHILD = """\
pids = [os.getpid(), subprocess.Popen(['sleep', '600']).pid]
"""


@pytest.fixture(scope='module')
def pool():
    with Workers() as own:
        yield own


@pytest.fixture
def config(tmp_path):
    def write(code):
        path = tmp_path / 'config.py'
        path.write_text(CONFIG + code)
        return path

    return write


def have_ended(pids):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_alive, pids))


def test_output_cannot_reach_the_protocol(pool, config, capfd):
    forged = protocol.pack({'answer': 'forged'})
    code = f"print('x' * 10**6)\nos.write(1, {forged!r})\nos.system('echo hi')\npid = os.getpid()"
    first, second = (pool.load(config(code)).tree['pid'] for _ in range(2))
    assert first == second
    assert capfd.readouterr() == ('', '')


@pytest.mark.parametrize(
    ('code', 'message'),
    [
        ('import ctypes; ctypes.string_at(0)', r'crashed .*Segmentation fault.*config\.py, line 4'),
        ("print('last words'); os._exit(7)", r'crashed .*exit status 7\): last words'),
        ('os.kill(os.getpid(), signal.SIGKILL)', 'killed .*host memory'),
    ],
)
def test_a_crash_is_explained(pool, config, code, message):
    with pytest.raises(MMFitError, match=message):
        pool.load(config(code))


@pytest.mark.parametrize(
    ('code', 'message'), [('time.sleep(600)', 'idle'), ('while True: pass', 'CPU time')]
)
def test_a_hang_is_located(pool, config, monkeypatch, code, message):
    pid = pool.load(config('pid = os.getpid()')).tree['pid']
    monkeypatch.setattr(watchdog, '_SECONDS_BETWEEN_LOOKS', 0.2)
    monkeypatch.setattr(
        watchdog, *(('_IDLE_SECONDS', 1) if message == 'idle' else ('_LOADING_CPU_SECONDS', 0.3))
    )
    with pytest.raises(MMFitError, match=rf'hung .*{message}.*config\.py, line 4'):
        pool.load(config(code))
    assert have_ended([pid])


def test_a_worker_is_stopped_before_it_exhausts_the_machine(pool, config, monkeypatch):
    pid = pool.load(config('pid = os.getpid()')).tree['pid']
    monkeypatch.setattr(watchdog, '_SECONDS_BETWEEN_LOOKS', 0.2)
    monkeypatch.setattr(watchdog, '_USUAL_BYTES', 200 << 20)
    hungry = config("held = b'x' * (300 << 20)\ntime.sleep(1)\ndel held")
    assert pool.load(hungry).tree['model']
    monkeypatch.setattr(watchdog, '_SPARE_BYTES', psutil.virtual_memory().total)
    with pytest.raises(MMFitError, match='was stopped: .* of RAM'):
        pool.load(config("held = b'x' * (300 << 20)\ntime.sleep(600)"))
    assert have_ended([pid])


def test_the_users_time_limit(pool, config, monkeypatch):
    monkeypatch.setenv('MMFIT_TIMEOUT', 'soon')
    with pytest.raises(MMFitError, match='number of seconds'):
        pool.load(config(''))
    monkeypatch.setenv('MMFIT_TIMEOUT', '0.3')
    with pytest.raises(MMFitError, match='no answer in 0.3 s'):
        pool.load(config('time.sleep(600)'))


def test_a_caller_that_gives_up_ends_the_worker(pool, config, tmp_path):
    def give_up_once_it_hangs(task):
        if (tmp_path / 'hanging').exists():
            raise TimeoutError(task)

    pid = pool.load(config('pid = os.getpid()')).tree['pid']
    hanging = config(f'os.mkdir({str(tmp_path / "hanging")!r}); time.sleep(600)')
    with pool.interruptible(give_up_once_it_hangs), pytest.raises(TimeoutError, match='reading'):
        pool.load(hanging)
    assert have_ended([pid])
    assert pool.load(config('answer = 1')).tree['answer'] == 1


def test_a_full_disk_is_not_blamed_on_the_config(pool, config):
    with pytest.raises(MMFitError, match='the disk is full'):
        pool.load(config('import errno\nraise OSError(errno.ENOSPC, "No space left")'))


def test_a_helper_module_is_not_shared_between_configs(config, tmp_path, monkeypatch):
    (tmp_path / 'common.py').write_text('scales = []')
    monkeypatch.setenv('PYTHONPATH', str(tmp_path), prepend=os.pathsep)
    path = config("scales = __import__('common').scales\nscales.append(800)")
    with Workers() as workers:
        assert [workers.load(path).tree['scales'] for _ in range(2)] == [[800], [800]]


def test_a_worker_that_died_is_replaced(pool, config):
    path = config('pid = os.getpid()')
    first = pool.load(path).tree['pid']
    psutil.Process(first).kill()
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)  # a zombie's threads may still be ending
    assert have_ended([first])
    assert pool.load(path).tree['pid'] != first


def test_closing_ends_the_worker_and_its_children(pool, config):
    pids = pool.load(config(START_A_CHILD)).tree['pids']
    pool.close()
    assert have_ended(pids)


def test_a_killed_front_leaves_no_orphans(config, tmp_path):
    record = tmp_path / 'pids'
    path = config(
        f'{START_A_CHILD}print(*pids, file=open({str(record)!r}, "w"), flush=True)\n'
        'os.kill(os.getppid(), signal.SIGKILL)\ntime.sleep(600)'
    )
    front = 'import sys; from mmfit.stacks import Workers; Workers().load(sys.argv[1])'
    assert subprocess.run([sys.executable, '-c', front, str(path)], cwd=ROOT).returncode == -9
    assert have_ended([int(pid) for pid in record.read_text().split()])


def test_another_protocol_version_is_refused():
    line = protocol.pack({'version': protocol.VERSION + 1, 'answer': 1})
    with pytest.raises(MMFitError, match='protocols'):
        protocol.unpack(line)
