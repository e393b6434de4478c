"""What self-supervised models need from other ranks, and from a teacher's checkpoint."""

import pytest
import torch

from mmfit.config.native import to_native
from mmfit.core.errors import ModelError
from mmfit.core.job import LoadedConfig
from mmfit.packages import package_of
from mmfit.worker.framework import import_package
from mmfit.worker.hollow.peak import peak_bytes
from mmfit.worker.steps.building import build_model
from mmfit.worker.tracing import trace
from tests.support.pipelines import enter, stock

pytestmark = pytest.mark.in_stack('mmengine')
MMPRETRAIN = ('mmpretrain', 'mmengine')


def tiny(relative):
    tree = stock(*MMPRETRAIN, relative)
    tree['model']['backbone'].update(depth=18, stem_channels=4, base_channels=4)
    tree['model']['neck'].update(in_channels=32, hid_channels=8)
    return LoadedConfig(tree, *MMPRETRAIN)


def step(config, ranks):
    assert package_of(config).task.gathers_batches
    facts = dict(image_sizes=((300, 300),), objects=1, source='')
    settings = dict(train_batch=2, val_batch=None)
    return trace(config, (), 'train', facts, settings, (2, 1), (8, 0), True, ranks=ranks)[0]


def test_simclr_keeps_the_negatives_of_every_gpu():
    views = 2 * 2 * 512
    sizes = step(tiny('simclr/simclr_resnet50_8xb32-coslr-200e_in1k.py'), ranks=512)['sizes']
    assert views * (views - 2) * 4 in sizes


@pytest.mark.exhaustive
def test_moco_gathers_the_images_of_every_gpu_to_shuffle_them():
    config = tiny('mocov2/mocov2_resnet50_8xb32-coslr-200e_in1k.py')
    config.tree['model']['queue_len'] = 256

    def peak(ranks):
        traced = step(config, ranks)
        return peak_bytes(traced['events'], traced['sizes'])

    # A list of every rank's images, and the tensor that joins them.
    images = 2 * 3 * 224 * 224 * 4
    assert peak(32) - peak(16) == pytest.approx(2 * 16 * images, rel=0.01)


def clip(path):
    import_package(*MMPRETRAIN)
    enter(*MMPRETRAIN)
    tree = dict(model=dict(type='CLIPGenerator', tokenizer_path=str(path)))
    return build_model(to_native(tree, 'mmengine'), LoadedConfig(tree, *MMPRETRAIN)).tokenizer


@pytest.mark.exhaustive
def test_a_clip_teacher_is_built_from_the_name_of_its_checkpoint():
    teacher = clip('weights/clip_vit_base_16.pth.tar')
    assert sum(weight.numel() for weight in teacher.parameters()) == 149_620_737  # as published


def test_a_checkpoint_on_disk_beats_its_name(tmp_path):
    from mmpretrain.models.utils.clip_generator_helper import CLIP

    path = tmp_path / 'clip_vit_base_16.pth'
    torch.save(CLIP(8, 32, 2, 64, 16, 4, 10, 64, 1, 1).state_dict(), path)
    assert clip(path).visual.conv1.weight.shape == (64, 3, 16, 16)


def test_a_teacher_of_unknown_size_is_refused():
    with pytest.raises(ModelError, match='teacher.pth, which is not on disk'):
        clip('teacher.pth')
