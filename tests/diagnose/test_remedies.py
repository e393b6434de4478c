"""The failing frame picks the advice, and what the job has tried is left out."""

import pytest

from mmfit.diagnose.causes import name_cause
from mmfit.diagnose.logged_job import read_config, read_machine
from mmfit.diagnose.scan import Scan
from mmfit.diagnose.tried import read_tried
from tests.diagnose.sample_logs import (
    ENGINE_CONFIG,
    FULL_CARD,
    SEGMENTOR_CONFIG,
    STAMP,
    VALIDATION_BAR,
    engine_header,
    engine_lines,
    engine_val_lines,
    frames,
    legacy_header,
    traceback,
)

STEP = traceback('train_step')
UPDATE = frames('torch/optim/adamw.py:step', 'torch/optim/adamw.py:_multi_tensor_adamw')
ASSIGNER = frames('mmdet/assigners/max_iou_assigner.py:assign')


def told(log):
    """The cause and its advice, with no estimate."""
    scan = Scan([log.encode()])
    tree = read_config(scan.config) if scan.config else None
    diagnosis = name_cause(scan, read_tried(scan, read_machine(scan.environment, tree), tree))
    return diagnosis.cause, ' '.join(diagnosis.advice)


@pytest.mark.parametrize(
    ('before', 'cause', 'said'),
    [
        (STEP + ASSIGNER, 'cuda-train', 'gpu_assign_thr'),
        (STEP + frames('assigners/sim_ota_assigner.py:assign'), 'cuda-train', 'crowded'),
        (STEP + frames('ins_head.py:loss_mask_by_feat'), 'cuda-train', 'crowded'),
        (frames('segmentors/base.py:postprocess_result'), 'cuda-val', 'original file'),
        (frames('fcn_mask_head.py:_do_paste_mask'), 'cuda-val', 'original file'),
        (STEP + UPDATE, 'cuda-train', 'foreach=False'),
        (traceback('resume') + frames('torch/serialization.py:load'), 'cuda-train', 'map_location'),
        (frames('mmengine/evaluator/metric.py:process'), 'cuda-val', 'to the CPU'),
    ],
)
def test_a_site_gets_its_own_advice_and_not_the_batch(before, cause, said):
    found, advice = told(before + FULL_CARD)
    assert found == cause
    assert said in advice
    assert 'Lower the' not in advice
    assert ('gpu_assign_thr' in advice) == (ASSIGNER in before)


@pytest.mark.parametrize(
    'before',
    [
        UPDATE + frames('loop.py:closure', 'net.py:forward'),
        STEP + frames('rpn.py:postprocess_boxes'),
        ASSIGNER + "KeyError: 'x'\n" + STEP,
    ],
)
def test_a_frame_that_did_not_fail_picks_nothing(before):
    assert told(before + FULL_CARD)[1].startswith('Lower the batch')


@pytest.mark.parametrize(
    ('before', 'cause'),
    [
        ('  File "loops.py", line 9, in run_iter\n    out = model.val_step(batch)\n', 'cuda-val'),
        ('    out = model.val_step(batch)\n' + frames('conv.py:forward'), 'cuda-val'),
        ('    out = model.val_step(batch)\n', 'cuda-val'),
        (
            '/env/loops.py in run_iter(self)\n      7     val_step(a)\n----> 8     f(a)\n',
            'cuda-train',
        ),
    ],
)
def test_the_running_source_line_shows_the_phase(before, cause):
    assert told(engine_lines([3000]) + before + FULL_CARD)[0] == cause


@pytest.mark.parametrize(
    ('log', 'said', 'unsaid'),
    [
        (f'x - mmseg - INFO - Saving\n{VALIDATION_BAR}Killed', 'pre_eval=True', 'workers'),
        (f'x - mmdet - INFO - Saving\n{VALIDATION_BAR}\nKilled', 'results', 'pre_eval'),
        (engine_val_lines([900]) + 'Killed', 'results', 'pre_eval'),
        (traceback('collect_results_cpu') + 'MemoryError', 'results', 'workers'),
        (f'{VALIDATION_BAR}{engine_lines([900])}Killed', 'workers', 'results'),
        (f'{STAMP}Epoch(val) [1][9/9]  acc: 0.5\nKilled', 'workers', 'results'),
        ('loading annotations into memory...\nKilled', 'annotation file', 'workers'),
        (frames('torch/serialization.py:load') + 'MemoryError', 'checkpoint', 'workers'),
    ],
)
def test_host_advice_follows_the_place(log, said, unsaid):
    cause, advice = told(log)
    assert cause == 'host-memory'
    assert said in advice
    assert unsaid not in advice


@pytest.mark.parametrize(
    ('old', 'new', 'crash', 'spent'),
    [
        ('batch_size=64', 'batch_size=1', STEP + FULL_CARD, 'the batch per GPU'),
        ('(optimizer=', "(type='AmpOptimWrapper', optimizer=", STEP + FULL_CARD, 'precision'),
        ('depth=18', 'depth=18, with_cp=True', STEP + FULL_CARD, 'checkpointing'),
        ('lr=0.1', 'lr=0.1, foreach=False', UPDATE + FULL_CARD, 'foreach'),
        ('GPU number: 2', 'GPU number: 1', UPDATE + FULL_CARD, 'ZeRO'),
        ('PyTorch: 2.1.0', 'PyTorch: 1.12.0', UPDATE + FULL_CARD, 'foreach'),
        ('num_workers=8', 'num_workers=0', 'Killed', 'fewer data loader'),
    ],
)
def test_spent_advice_is_not_given(old, new, crash, spent):
    header = engine_header(ENGINE_CONFIG, gpus=2)
    assert spent in told(header + crash)[1]
    assert spent not in told(header.replace(old, new) + crash)[1]


def test_a_batch_of_one_is_seen_in_another_trainers_arguments():
    assert 'batch per GPU' not in told(f'Namespace(batch_size=1, lr=0.1)\n{FULL_CARD}')[1]
    assert 'batch per GPU' in told(f'Namespace(batch_size=16, val_batch_size=1)\n{FULL_CARD}')[1]


@pytest.mark.parametrize(
    ('release', 'option', 'advised'),
    [
        ('0.30.0', '', 'pre_eval'),
        ('0.30.0', ', pre_eval=True', None),
        ('0.17.0', '', 'pre_eval'),
        ('0.16.0', '', 'efficient_test'),
        ('0.11.0', ', pre_eval=True', 'efficient_test'),
    ],
)
def test_the_logged_release_decides_how_masks_are_spared(release, option, advised):
    config = SEGMENTOR_CONFIG.replace("'mIoU'", f"'mIoU'{option}")
    header = legacy_header(config, release=f'MMSegmentation: {release}+abc1234')
    _, advice = told(f'{header}{VALIDATION_BAR}Killed')
    offered = [key for key in ('pre_eval', 'efficient_test') if f'evaluation.{key}=True' in advice]
    assert offered == [advised] * bool(advised)


@pytest.mark.parametrize('config', ['model = 3', "model = dict(type='A')\ndata = dict(train=[1])"])
def test_a_config_of_any_shape_leaves_the_advice_open(config):
    assert told(engine_header(f'{config}\n') + FULL_CARD)[1].startswith('Lower the batch')


@pytest.mark.parametrize('outer', ['whole_inference', 'slide_inference'])
@pytest.mark.parametrize(
    ('inner', 'blames_file'),
    [
        ((), True),
        (('wrappers.py:resize', 'functional.py:interpolate'), True),
        (('segmentor.py:encode_decode', 'swin.py:forward'), False),
        (('segmentor.py:encode_decode', 'wrappers.py:resize'), False),
    ],
)
def test_a_segmentors_inference_counts_only_as_the_last_frame(outer, inner, blames_file):
    _, advice = told(traceback('val_step', outer) + frames(*inner) + FULL_CARD)
    assert ('--with slide' in advice) != blames_file


@pytest.mark.parametrize(
    ('inner', 'error', 'workers', 'results'),
    [
        (['multiprocessing/popen_fork.py:_launch'], 'OSError: [Errno 12] No', True, False),
        (['multiprocessing/popen_spawn_win32.py:f'], 'OSError: [WinError 1455] No', True, False),
        ([], 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.', True, True),
        (['evaluator/ap.py:f', 'multiprocessing/popen_fork.py:f'], 'MemoryError', False, True),
    ],
)
def test_a_loader_can_fail_in_validation(inner, error, workers, results):
    _, advice = told(traceback('validate') + frames(*inner) + error)
    assert ('fewer data loader' in advice, "evaluator's results" in advice) == (workers, results)


def test_saving_a_checkpoint_is_not_loading_one():
    saving = traceback() + frames('torch/serialization.py:save', 'torch/serialization.py:_save')
    assert told(f'{saving}MemoryError')[1].startswith('Saving a checkpoint')
    assert 'map_location' not in told(saving + FULL_CARD)[1]
