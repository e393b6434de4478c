"""Which lines show a failure, and which only talk of one."""

import pytest

from mmfit.diagnose.scan import Scan
from tests.diagnose.sample_logs import FULL_CARD, SLURM_KILL, diagnose, engine_lines, traceback

pytestmark = pytest.mark.usefixtures('in_tmp_path')

TRAINING = engine_lines([3000] * 3)
TIMEOUT = '[E nccl.cpp:9] [Rank 2] Watchdog caught collective operation timeout: WorkNCCL(Seq=4)\n'
NCCL_FAILED = '[E nccl.cpp:4] Some NCCL operations have failed or timed out.\n'
ABSURD = 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.\n'


@pytest.mark.parametrize('word', ['Killed', '已杀死', 'Getötet', 'Processus arrêté', 'Убито'])
@pytest.mark.parametrize(
    'line',
    [
        '{}',
        ' 40%|####  | 4/10 [00:08<00:12,  2.1s/it]{}',
        'building the index...{}',
        'run.sh: line 7:  4021 {}                  python train.py',
        'run.sh: line 7: 4021 {} python train.py',
        'RuntimeError: DataLoader worker (pid 5) is killed by signal: {}. ',
    ],
)
def test_a_kill_in_any_language_anywhere_on_a_line(word, line):
    answer = diagnose(f'{TRAINING}{line.format(word)}\n')
    assert answer['cause'] == 'host-memory'
    assert line.format(word).strip() in answer['evidence']


@pytest.mark.parametrize(
    ('content', 'cause', 'said'),
    [
        (f'{TRAINING}已杀死\n'.encode('gbk'), 'host-memory', 'workers'),
        ('zsh: killed     python train.py', 'host-memory', 'workers'),
        ('Process finished with exit code 137', 'host-memory', 'workers'),
        ('[launch] exits with return code = -9', 'host-memory', 'workers'),
        ('OSError: [Errno 12] Nicht genügend Hauptspeicher', 'host-memory', 'workers'),
        ('OSError: [WinError 1455] Le fichier est insuffisant', 'host-memory', 'paging file'),
        ('ImportError: DLL load failed: 页面文件太小'.encode('gbk'), 'host-memory', 'paging file'),
        ('Killed: 9', 'host-memory', 'workers'),
        ('Bus error: 10', 'shared-memory', '/dev/shm'),
        ('ERROR - Exception when running a step CUDA out of memory.', 'cuda-train', 'batch'),
        (SLURM_KILL.partition('cgroup. ')[2], 'host-memory', 'workers'),
        ('总线错误 (核心已转储)', 'shared-memory', '/dev/shm'),
        ('Failed when running: RuntimeError: CUDA error: out of memory', 'cuda-train', 'batch'),
        ('{"level": "error", "message": "CUDA out of memory."}', 'cuda-train', 'batch'),
        (f'When I train, I get {FULL_CARD}', 'cuda-train', 'batch'),
    ],
)
def test_other_reports(content, cause, said):
    answer = diagnose(content)
    assert answer['cause'] == cause
    assert said in answer['advice'][0]


@pytest.mark.parametrize(
    'line',
    [
        'If you hit CUDA out of memory, halve the batch.',
        'INFO - Tip: when you see RuntimeError: CUDA out of memory, use AMP',
        'UserWarning: a large crop may cause CUDA out of memory',
        'CUDA out of memory errors are retried twice.',
        'Last week the same recipe ended in CUDA out of memory.',
        'The FAQ has a part on "CUDA out of memory".',
        '# CUDA out of memory with 8',
        'Using two workers to avoid the oom-killer',
        'ValueError: with this crop you would get CUDA out of memory',
        'The previous run was Killed',
        'If you see an Error when training CUDA out of memory is likely',
        'OSError: [WinError 145] The directory is not empty',
        'OSError: [Errno 122] Disk quota exceeded',
    ],
)
def test_a_mention_is_no_failure(line):
    assert diagnose(f'{line}\n{TRAINING}')['cause'] == 'none'
    assert diagnose(f'{line}\n{TRAINING}{SLURM_KILL}')['evidence'][-1] == SLURM_KILL.strip()


@pytest.mark.parametrize(
    'error',
    [
        'FIND was unable to find an engine to execute this computation',
        'CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`',
        'cuDNN error: CUDNN_STATUS_NOT_INITIALIZED',
    ],
)
def test_a_librarys_vague_error_is_likely_memory(error):
    crash = f'{traceback("val_step")}RuntimeError: {error}\n'
    answer = diagnose(crash)
    assert answer['cause'] == 'cuda-val'
    assert 'most likely' in answer['summary']
    assert any('install' in line for line in answer['advice'])
    assert diagnose(f'RuntimeError: device-side assert triggered\n{crash}')['cause'] == 'none'


@pytest.mark.parametrize(
    ('log', 'cause'),
    [
        (traceback('evaluate', 'all_gather_object') + ABSURD, 'ranks-out-of-step'),
        (ABSURD, 'ranks-out-of-step'),
        (
            traceback('broadcast_object_list') + "RuntimeError: DefaultCPUAllocator: can't "
            'allocate memory: you tried to allocate 4611686018427387904 bytes.',
            'ranks-out-of-step',
        ),
        (TIMEOUT + 'Killed\n', 'ranks-out-of-step'),
        (traceback('train_step', 'loss') + ABSURD + TIMEOUT, 'cuda-train'),
        (traceback('evaluate', 'all_gather_object') + FULL_CARD + TIMEOUT, 'cuda-val'),
        ('Killed\n' + TIMEOUT, 'host-memory'),
        (TIMEOUT + SLURM_KILL, 'host-memory'),
        (traceback('train_step') + "KeyError: 'img'\n" + TIMEOUT, 'none'),
        (TIMEOUT + traceback('train_step') + "KeyError: 'img'\n", 'none'),
        (traceback() + 'RuntimeError: DataLoader timed out after 5 seconds\n' + TIMEOUT, 'none'),
        (traceback() + 'ValueError: the distributed sampler is empty\n' + TIMEOUT, 'none'),
        (NCCL_FAILED + 'what():  NCCL error: unhandled system error\n', 'none'),
        (NCCL_FAILED + 'failed (exitcode: -9) local_rank: 3\n', 'host-memory'),
        (
            TIMEOUT + NCCL_FAILED + traceback() + 'RuntimeError: NCCL communicator was aborted\n'
            'torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n',
            'ranks-out-of-step',
        ),
    ],
)
def test_ranks_out_of_step_are_told_from_their_lookalikes(log, cause):
    answer = diagnose(TRAINING + log)
    assert (answer['cause'], answer['status']) == (cause, 0)
    assert ('collective' in ''.join(answer['advice'][:1])) == (cause == 'ranks-out-of-step')


@pytest.mark.parametrize(
    'figures',
    [
        '(GPU 0; 40.00 GiB total capacity; 9.50 GiB already allocated; 29.00 GiB free; '
        '10.00 GiB allowed; 9.70 GiB reserved in total by PyTorch)',
        '. GPU 0 has a total capacity of 40.00 GiB of which 9.00 GiB is free. Including '
        'non-PyTorch memory, this process has 10.20 GiB memory in use. 10.00 GiB allowed; Of the '
        'allocated memory 9.50 GiB is allocated by PyTorch, and 200.00 MiB is reserved by PyTorch '
        'but unallocated.',
    ],
)
def test_a_memory_fraction_takes_the_place_of_the_card(figures):
    answer = diagnose(f'RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB {figures}')
    assert answer['cause'] == 'cuda-train'
    assert '25%' in answer['summary']
    assert answer['card'].startswith('10.0 GiB allowed')
    assert 'set_per_process_memory_fraction' in answer['advice'][0]


@pytest.mark.parametrize(
    'line', ['| Killed    | 0.5 |', 'Killed: 2', 'Bus error: 4', 'labels: Ferido, Morto']
)
def test_a_count_or_a_class_is_no_signal(line):
    assert diagnose(f'{TRAINING}{line}\n')['cause'] == 'none'


@pytest.mark.parametrize(
    'line',
    ['Old viewer Killed.', '监控进程已杀死', 'Bus error', 'a.sh: line 5: 12 Killed  python top.py'],
)
def test_a_bare_sign_that_training_outlives_is_no_failure(line):
    start = f'{TRAINING}{line}\n'
    assert diagnose(start + TRAINING)['cause'] == 'none'
    assert not any(Scan([start.encode(), TRAINING.encode()]).signs.values())
    assert diagnose(f'{start * 12}{TRAINING}Killed\n')['evidence'][-1] == 'Killed'


@pytest.mark.parametrize(
    'log',
    [
        f'Killed\nsys.platform: linux\n{TRAINING}',
        f'failed (exitcode: -9) local_rank: 1\n{TRAINING}',
        f'RuntimeError: DataLoader worker (pid 5) is killed by signal: Getötet.\n{TRAINING}',
        f'{TRAINING}4/10 [00:08<00:12, loss=0.3]Killed\n',
    ],
)
def test_progress_that_does_not_clear_a_kill(log):
    assert diagnose(log)['cause'] == 'host-memory'
