import pytest

from tests.diagnose.sample_logs import (
    FULL_CARD,
    LEGACY_STAMP,
    SLURM_KILL,
    diagnose,
    engine_lines,
    engine_val_lines,
    legacy_lines,
    traceback,
)

pytestmark = pytest.mark.usefixtures('in_tmp_path')

TRAINING = engine_lines([3000] * 5)
TRIED = 'CUDA out of memory. Tried to allocate'
ADVICE_TAIL = 'If reserved but unallocated memory is large try setting max_split_size_mb.'


def modern(tried, free, holders, allocated, unused, capacity='capacity'):
    return (
        f'torch.OutOfMemoryError: {TRIED} {tried}. GPU 0 has a total {capacity} of 23.65 GiB of '
        f'which {free} is free. {holders} Of the allocated memory {allocated} is allocated by '
        f'PyTorch, and {unused} is reserved by PyTorch but unallocated. {ADVICE_TAIL}\n'
    )


def own(amount):
    return f'Including non-PyTorch memory, this process has {amount} memory in use.'


@pytest.mark.parametrize(
    'error',
    [
        'RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58',
        'RuntimeError: CUDA error: out of memory',
        f'RuntimeError: {TRIED} 20.00 MiB (GPU 0; 7.93 GiB total capacity; 7.21 GiB already '
        'allocated; 9.56 MiB free; 41.25 MiB cached)',
        FULL_CARD,
        modern('1.00 GiB', '0 bytes', '', '22.50 GiB', '310.00 MiB', 'capacty'),
        modern('1.00 GiB', '200.00 MiB', own('23.40 GiB'), '22.50 GiB', '310.00 MiB'),
        # In a container, the one process that is listed is the job itself.
        modern('1.00 GiB', '200.00 MiB', 'Process 77 has 23.40 GiB memory in use.', '22.50 GiB',
               '310.00 MiB'),
        'torch.cuda.OutOfMemoryError: Allocation on device 0 would exceed allowed memory.',
        'torch.AcceleratorError: CUDA error: out of memory',
        'RuntimeError: HIP out of memory. Tried to allocate 20.00 MiB',
        'RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`',
        'RuntimeError: Unable to find a valid cuDNN algorithm to run convolution',
        "ncclUnhandledCudaError: Call to CUDA function failed. Cuda failure 2 'out of memory'",
        'RuntimeError: CUDA out of mem',
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    ('frames', 'cause'),
    [(('train_step', 'loss'), 'cuda-train'), (('val_step', 'predict'), 'cuda-val')],
)
def test_every_wording_in_both_phases(error, frames, cause):
    answer = diagnose(TRAINING + traceback(*frames) + error)
    assert (answer['cause'], answer['status'], answer['output']) == (cause, 0, None)
    assert error.strip() in answer['evidence']


@pytest.mark.parametrize(
    ('before', 'cause'),
    [
        (traceback('after_train_epoch', '_do_evaluate', 'single_gpu_test'), 'cuda-val'),
        (traceback('train_step', 'forward_train', 'simple_test_rpn'), 'cuda-train'),
        (traceback('train_step', 'loss', 'get_pseudo_instances', 'predict'), 'cuda-train'),
        (TRAINING + engine_val_lines([900, 900]), 'cuda-val'),
        (legacy_lines([3000]) + '[>>      ] 12/500, 9.1 task/s, elapsed: 1s, ETA: 54s', 'cuda-val'),
        (engine_val_lines([900]) + TRAINING, 'cuda-train'),
        ('File /kaggle/mmdet/base.py:133, in BaseModel.val_step(self, data)\n', 'cuda-val'),
        ('', 'cuda-train'),
    ],
)
def test_phase(before, cause):
    assert diagnose(f'{before}\n{FULL_CARD}')['cause'] == cause


@pytest.mark.parametrize(
    ('error', 'setting'),
    [
        (modern('3.00 GiB', '1.20 GiB', own('22.40 GiB'), '16.50 GiB', '5.20 GiB'), 'expandable'),
        (
            f'RuntimeError: {TRIED} 2.00 GiB (GPU 0; 23.70 GiB total capacity; 15.90 GiB already '
            'allocated; 1.10 GiB free; 21.10 GiB reserved in total by PyTorch)',
            'max_split_size_mb',
        ),
    ],
)
def test_fragmentation(error, setting):
    answer = diagnose(error)
    assert answer['cause'] == 'fragmentation'
    assert '5.2 GiB' in answer['summary']
    assert setting in answer['advice'][0]


def test_unused_memory_that_would_not_have_been_enough_is_not_fragmentation():
    error = modern('40.00 GiB', '1.20 GiB', own('22.40 GiB'), '16.50 GiB', '5.20 GiB')
    answer = diagnose(error)
    assert answer['cause'] == 'cuda-train'
    assert any('larger than the whole card' in line for line in answer['advice'])


@pytest.mark.parametrize(
    'log',
    [
        modern('90.00 MiB', '20.00 MiB', f'Process 5 has 19.6 GiB memory in use. {own("4.00 GiB")}',
               '3.30 GiB', '100.00 MiB'),
        modern('90.00 MiB', '20.00 MiB', 'Process 5 has 19.60 GiB memory in use. Process 6 has '
               '4.00 GiB memory in use.', '3.30 GiB', '100.00 MiB'),
        f'RuntimeError: {TRIED} 20.00 MiB (GPU 0; 10.76 GiB total capacity; 1.10 GiB already '
        'allocated; 4.44 MiB free; 1.20 GiB reserved in total by PyTorch)',
        traceback('to', '_apply') + 'RuntimeError: CUDA error: out of memory',
    ],
)  # fmt: skip
def test_another_process_on_the_card(log):
    answer = diagnose(log)
    assert answer['cause'] == 'shared-gpu'
    assert 'nvidia-smi' in answer['advice'][0]


@pytest.mark.parametrize(
    'line',
    [
        SLURM_KILL,
        'slurmstepd: error: Detected 1 oom_kill event in StepId=9.batch.',
        'srun: error: node7: task 3: Out Of Memory',
        'slurmstepd: error: Job 9 exceeded memory limit (9000 > 8000), being killed',
        '[8812.1] Out of memory: Killed process 77 (python) total-vm:9kB',
        'Killed',
        'tools/dist_train.sh: line 19:  8156 Killed                  python train.py',
        'RuntimeError: DataLoader worker (pid 12) is killed by signal: Killed. ',
        'ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: -9) local_rank: 0',
        "subprocess.CalledProcessError: Command '['python']' died with <Signals.SIGKILL: 9>.",
        '      Reason:       OOMKilled',
        'OSError: [Errno 12] Cannot allocate memory',
        'numpy.core._exceptions._ArrayMemoryError: Unable to allocate 9.1 GiB for an array',
        "RuntimeError: [enforce fail] DefaultCPUAllocator: can't allocate memory",
    ],
)
def test_host_kills_get_host_advice(line):
    answer = diagnose(legacy_lines([7000] * 4) + line)
    assert answer['cause'] == 'host-memory'
    assert line.strip() in answer['evidence']
    advice = ' '.join(answer['advice']).lower()
    assert 'workers' in advice
    assert not any(word in advice for word in ('fp16', 'amp ', 'precision', 'checkpointing'))


@pytest.mark.parametrize(
    'log',
    [
        'ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient '
        'shared memory (shm).\nRuntimeError: DataLoader worker (pid(s) 9) exited unexpectedly',
        'RuntimeError: DataLoader worker (pid 3) is killed by signal: Bus error.',
        'RuntimeError: unable to write to file </torch_76_36254>: No space left on device (28)',
        'RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_0>: Success (0)',
        '    sl = _multiprocessing.SemLock(\nOSError: [Errno 28] No space left on device',
    ],
)
def test_full_dev_shm(log):
    answer = diagnose(TRAINING + log)
    assert answer['cause'] == 'shared-memory'
    assert '--shm-size' in answer['advice'][0]


@pytest.mark.parametrize(
    'ending',
    [
        '',
        f'{LEGACY_STAMP}classes: bedroom, bathroom, broom, killer whale, fire exit\n',
        'Killed\nslurmstepd: error: *** JOB 9 CANCELLED AT 2024-03-02 DUE TO TIME LIMIT ***\n',
        traceback('save_checkpoint') + 'OSError: [Errno 28] No space left on device\n',
        traceback() + "    if 'CUDA out of memory' in str(error):\nKeyError: 'img'\n",
        'ImportError: libgomp.so.1: cannot allocate memory in static TLS block\n',
        '"OOMKilled": false,\n',
    ],
)
def test_a_log_with_no_lack_of_memory_gets_none(ending):
    answer = diagnose(TRAINING + ending)
    assert (answer['cause'], answer['status']) == ('none', 0)


def test_the_first_failure_is_the_cause():
    aftermath = 'failed (exitcode: -9) local_rank: 1\nKilled\n'
    assert diagnose(FULL_CARD + aftermath)['cause'] == 'cuda-train'
    survived = (
        'WARNING | fairseq.trainer | attempting to recover from OOM in forward/backward pass\n'
    )
    assert diagnose(survived + SLURM_KILL)['cause'] == 'host-memory'


@pytest.mark.parametrize(
    ('log', 'said'),
    [
        (engine_lines(range(3000, 6000, 40)), ['grows steadily']),
        (legacy_lines(range(3000, 6000, 40)), ['grows steadily']),
        (engine_lines([3000, 3100, 2950] * 9 + [7400] + [3050] * 9), ['Rare spikes reach 7400']),
        (legacy_lines([3000] * 20 + [3100] * 20 + [3300] * 20 + [5200] * 20), ['Rare spikes']),
        (engine_lines([14000] + [4000] * 9), ['harmless']),
        (engine_lines([3000, 3100, 2950, 3080] * 10), []),
    ],
)
def test_the_course_of_memory(log, said):
    answer = diagnose(log)
    assert answer['cause'] == 'none'
    assert len(answer['advice']) == len(said)
    assert all(words in advice for words, advice in zip(said, answer['advice']))
    assert all(line in log for line in answer['evidence'])


def test_logged_figures_leave_out_the_first_line_of_each_phase():
    log = engine_lines([14000, 4000, 4100]) + engine_val_lines([4100, 900, 950]) + TRAINING
    logged = {row['phase']: row['logged_mib'] for row in diagnose(log)['memory']}
    assert logged == {'train': 4100, 'val': 950}


RECOVERING = (
    f'2021-01-02 | WARNING | fairseq.trainer | OOM: Ran out of memory with exception: {FULL_CARD}'
    '2021-01-02 | WARNING | fairseq.trainer | attempting to recover from OOM in forward/backward '
    'pass\n'
)


@pytest.mark.parametrize(
    ('arguments', 'flags'),
    [
        (
            'Namespace(max_sentences=32, max_sentences_valid=64, max_tokens=None, '
            'required_batch_size_multiple=8, update_freq=[4])',
            '--max-sentences 16 --update-freq 8:',
        ),
        (
            "{'dataset': {'max_tokens': 4096, 'batch_size': None, 'required_batch_size_multiple': "
            "8}, 'optimization': {'update_freq': [1, 2]}}",
            '--max-tokens 2048 --update-freq 2,4:',
        ),
        (
            'Namespace(batch_size=8, max_tokens=4400, update_freq=[2])',
            '--max-sentences 4 --max-tokens 2200 --update-freq 4:',
        ),
        ('+ train --max-sentences 9 --update-freq 2', '--max-sentences 3 --update-freq 6'),
        ('max tokens per GPU = 3000 and max sentences per GPU = None', '--max-tokens 1500'),
        ('Namespace(max_sentences=1, max_tokens=None, update_freq=[8])', 'one sentence already'),
        ('', 'double --update-freq'),
    ],
)  # fmt: skip
def test_fairseq_gets_its_own_flags_and_no_estimate(arguments, flags):
    answer = diagnose(f'{arguments}\n{RECOVERING}')
    assert answer['cause'] == 'cuda-train'
    assert flags in answer['advice'][0]
    assert 'No estimate was made' in answer['advice'][-1]
    assert any('attempting to recover' in line for line in answer['evidence'])


def test_fairseq_in_validation_lowers_only_the_validation_batch():
    answer = diagnose(
        'Namespace(max_tokens=4096, max_tokens_valid=8000, update_freq=[1])\n'
        'WARNING | fairseq.trainer | ran out of memory in validation step, retrying batch\n'
    )
    assert answer['cause'] == 'cuda-val'
    assert 'Use --max-tokens-valid 4000.' in answer['advice']


@pytest.mark.parametrize('command', ['python train.py', 'bash tools/dist_train.sh job.py 8'])
def test_the_kill_of_the_job_counts_also_where_its_err_file_comes_first(command):
    err = f'slurm_script: line 5: 1234 Killed                  {command}\n'
    assert diagnose(err + 'step 50 loss: 0.5\n')['cause'] == 'host-memory'
