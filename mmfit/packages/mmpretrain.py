"""MMClassification, which was renamed MMPreTrain at its 1.0."""

from dataclasses import replace

from mmfit.packages.batch_losses import BatchLosses
from mmfit.packages.record import Package
from mmfit.packages.testing import Testing
from mmfit.tasks.classification import Classification

MMPRETRAIN = Package(
    'mmpretrain',
    'mmengine',
    Classification(),
    pin='mmpretrain==1.2.0',
    other_names=('mmcls',),
    pure_needs=('einops', 'importlib_metadata', 'mat4py', 'modelindex'),
    pipeline_signs=('PackInputs', 'PackClsInputs', 'PackMultiTaskInputs', 'gt_label'),
    model_signs=('ImageClassifier', 'TimmClassifier', 'HuggingFaceClassifier'),
    # MoCo and DenseCL take their negatives from a queue, whose length the batch does not change.
    batch_losses=BatchLosses(contrastive_models=('BarlowTwins', 'MoCoV3', 'SimCLR', 'SwAV')),
    pins_memory=True,
    persistent_workers=True,
    stacks_batches=True,
    testing=Testing(default_tta_model={'type': 'mmpretrain.AverageClsScoreTTA'}),
)
MMCLS = replace(
    MMPRETRAIN,
    name='mmcls',
    generation='mmcv1',
    pin='mmcls==0.25.0',
    other_names=('mmpretrain',),
    pure_needs=(),
    testing=Testing(metric_flag='--metrics'),
    builder='build_classifier',
    outer_model_cfgs=False,
    validates_in_batches=True,
    auto_resumes=False,
)
