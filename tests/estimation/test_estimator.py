import pytest

from mmfit.core.errors import ModelError
from mmfit.core.job import Target, Workload
from mmfit.estimation.cards import find_card
from mmfit.estimation.estimator import Estimator
from mmfit.stacks import Workers

RESNET = {
    'mmengine': ('mmpretrain', 'mmengine', 'resnet/resnet18_8xb32_in1k.py'),
    'mmcv1': ('mmcls', 'mmcv1', 'resnet/resnet18_8xb32_in1k.py'),
}
AMP = {'mmengine': 'optim_wrapper.type=AmpOptimWrapper', 'mmcv1': 'fp16.loss_scale=dynamic'}
RESNET18_MIB = 11_689_512 * 4 / 2**20


@pytest.fixture
def estimator(workers):
    def make(gpus=1, torch=(2, 1), **workload):
        return Estimator(workers, Target(find_card('3090'), gpus, torch), Workload(**workload))

    return make


@pytest.mark.parametrize('generation', RESNET)
def test_amp_checkpointing_freezing_and_ddp_show_in_the_trace(generation, load_stock, estimator):
    def train(*options, gpus=1):
        return estimator(gpus).train(load_stock(*RESNET[generation], *options))

    plain = train()
    assert plain.input_shape == (32, 3, 224, 224)
    assert sum(plain.breakdown.values()) == plain.allocated_mib
    assert plain.required_mib == plain.allocated_mib + sum(plain.overheads.values())
    for category in ('parameters', 'optimizer'):
        assert plain.breakdown[category] == pytest.approx(RESNET18_MIB, abs=4)

    assert 0.5 < train(AMP[generation]).allocated_mib / plain.allocated_mib < 0.75
    checkpointed = train('model.backbone.with_cp=True')
    assert checkpointed.facts.checkpointed_calls == 8
    assert checkpointed.allocated_mib < 0.9 * plain.allocated_mib
    assert checkpointed.facts.seconds > plain.facts.seconds
    frozen = train('model.backbone.frozen_stages=4')
    assert frozen.facts.trainable == {'head.fc.weight', 'head.fc.bias'}
    assert frozen.allocated_mib < 0.5 * plain.allocated_mib
    distributed = train(gpus=2)
    assert distributed.breakdown['ddp'] == pytest.approx(RESNET18_MIB, abs=4)
    assert distributed.overheads['nccl'] > 0 == plain.overheads['nccl']


def test_gradients_outlive_the_step_with_accumulation_or_old_torch(load_stock, estimator):
    def kept(*options, torch=(2, 1)):
        config = load_stock(*RESNET['mmengine'], *options)
        return estimator(torch=torch).val(config).breakdown.get('gradients', 0)

    assert kept() == 0
    assert kept(torch=(1, 13)) == pytest.approx(RESNET18_MIB, abs=4)
    assert kept('optim_wrapper.accumulative_counts=4') == pytest.approx(RESNET18_MIB, abs=4)


def test_an_ema_hook_holds_a_copy_of_the_model(load_stock, estimator):
    config = load_stock(*RESNET['mmengine'])
    config.tree['custom_hooks'] = [dict(type='EMAHook')]
    assert estimator().train(config).breakdown['ema'] == pytest.approx(RESNET18_MIB, abs=4)


def test_a_checkpoint_that_cuts_the_backbone_off_is_noticed(load_stock, estimator):
    config = load_stock(*RESNET['mmengine'], 'activation_checkpointing=[backbone]')
    facts = estimator().train(config).facts
    assert facts.trainable - facts.without_gradient == {'head.fc.weight', 'head.fc.bias'}


def test_the_roi_sampler_and_the_detections_are_full_with_a_single_object(load_stock, estimator):
    config = load_stock(
        'mmdet', 'mmengine', 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', 'model.backbone.depth=50'
    )
    estimate = estimator(objects=1, image_size=(4000, 3000)).estimate(config)
    assert dict(estimate.train.modules)['roi_head.mask_head'] > 2 * 128 * 256 * 28 * 28 * 4 / 2**20
    assert (100, 3000, 4000) in [tensor.shape for tensor in estimate.val.tensors]


@pytest.mark.slow
def test_validation_of_900_queries_on_large_photos_overflows_24_gb(load_stock, estimator):
    config = load_stock(
        'mmdet',
        'mmengine',
        'mask2former/mask2former_r50_8xb2-lsj-50e_coco.py',
        'model.panoptic_head.num_queries=900',
        'train_dataloader.batch_size=1',
    )
    estimate = estimator(image_size=(4000, 3000)).estimate(config)
    assert estimate.overflows == ('val',)
    largest = estimate.val.tensors[0]
    assert largest.shape == (900, 1, 3000, 4000)
    assert largest.function == 'MaskFormerFusionHead.predict'


def test_a_trace_is_reused_until_something_that_matters_changes(
    load_stock, estimator, tmp_path, monkeypatch
):
    monkeypatch.setattr('mmfit.estimation.estimator.cache_dir', lambda: tmp_path)

    def traces(*options, **setup):
        fresh = estimator(**setup)
        fresh.train(load_stock(*RESNET['mmengine'], *options))
        return fresh.traces_made

    assert [traces(), traces(), traces('train_dataloader.num_workers=1')] == [1, 0, 0]
    assert traces('model.head.num_classes=7') == 1
    assert traces(torch=(1, 13)) == 1
    assert traces(image_size=(300, 200)) == 1
    for entry in (tmp_path / 'traces').iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert traces() == 1


@pytest.mark.parametrize(
    ('option', 'said'),
    [
        ('model.backbone.type=ResNyet', 'ResNyet is not in the .* registry'),
        ('model.backbone.dept=18', "build the model.*'dept'"),
        ('model.head.in_channels=7', 'run a training step.*linear_head.py'),
    ],
)
def test_a_model_that_cannot_run_gets_its_cause_and_no_number(option, said, load_stock, estimator):
    with pytest.raises(ModelError, match=said):
        estimator().train(load_stock(*RESNET['mmengine'], option))


def test_a_missing_dataset_module_is_reported(load_stock, estimator):
    config = load_stock(*RESNET['mmengine'], 'custom_imports.imports=[my_lost_dataset]')
    assert any('my_lost_dataset' in line for line in estimator().train(config).warnings)


def test_deformable_attention_takes_its_cuda_path(load_stock, estimator):
    config = load_stock(
        'mmdet', 'mmengine', 'deformable_detr/deformable-detr_r50_16xb2-50e_coco.py'
    )
    tensors = estimator().train(config).tensors
    assert tensors and not any('grid_sampler' in tensor.op for tensor in tensors)
    assert not any(tensor.op == 'stack' for tensor in tensors)


@pytest.mark.real_stacks
@pytest.mark.parametrize(
    'job',
    [
        ('mmpretrain', 'mmengine', 'swin_transformer/swin-tiny_16xb64_in1k.py', AMP['mmengine']),
        (
            'mmdet',
            'mmengine',
            'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py',
            'model.backbone.with_cp=True',
        ),
    ],
)
def test_the_oldest_tracing_torch_agrees_with_the_newest(job, load_stock, estimator, real_python):
    newest = estimator().estimate(load_stock(*job))
    with Workers(real_python('mmengine')) as old_workers:
        oldest = Estimator(old_workers, newest.target).estimate(load_stock(*job))
    assert oldest.train.allocated_mib == pytest.approx(newest.train.allocated_mib, rel=0.02)
    assert oldest.train.facts.checkpointed_calls == newest.train.facts.checkpointed_calls
    assert oldest.val.allocated_mib == pytest.approx(newest.val.allocated_mib, rel=0.02)


def test_training_gets_the_wider_margin_where_validation_enlarges_results(load_stock, estimator):
    def share(*config):
        train = estimator().train(load_stock(*config))
        return round((train.overheads['margin'] - 300) / train.allocated_mib, 2)

    segmentor = ('mmseg', 'mmengine', 'fcn/fcn_r18-d8_4xb2-80k_cityscapes-512x1024.py')
    assert share(*segmentor) == 0.1
    assert share(*segmentor, 'val_dataloader=None') == share(*RESNET['mmengine']) == 0.05
