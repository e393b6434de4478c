"""MMPose 0 and 1."""

from dataclasses import replace

from mmfit.packages.batch_losses import BatchLosses
from mmfit.packages.record import Package
from mmfit.packages.testing import Testing
from mmfit.tasks.pose import TopDownPose

_SIMCC = {'loss': {'type': 'KLDiscretLoss'}}

MMPOSE_1 = Package(
    'mmpose',
    'mmengine',
    TopDownPose(),
    pin='mmpose==1.3.2',
    compiled_needs={'scipy': 'scipy'},
    pure_needs=('mmdet', 'rich', 'six'),
    pipeline_signs=('PackPoseInputs',),
    model_signs=('TopdownPoseEstimator', 'BottomupPoseEstimator', 'DWPoseDistiller'),
    batch_losses=BatchLosses(
        sums=('KLDiscretLoss',),
        sums_on_request=('JSDiscretLoss', 'RLELoss'),
        weighted_sums={'AssociativeEmbeddingLoss': {'loss_weight': 1.0}},
        head_defaults={
            'AssociativeEmbeddingHead': {'tag_loss': {'type': 'AssociativeEmbeddingLoss'}},
            **dict.fromkeys(('RTMCCHead', 'RTMWHead', 'SimCCHead'), _SIMCC),
        },
        distillers={'DWPoseDistiller': 'two_dis'},
    ),
    preprocessor_key='preprocess_cfg',
    takes_runner_type=False,
    testing=Testing(tta_flag=''),
)
MMPOSE_0 = replace(
    MMPOSE_1,
    generation='mmcv1',
    pin='mmpose==0.29.0',
    pure_needs=(),
    pipeline_signs=('TopDownAffine', 'BottomUpRandomAffine', 'BottomUpResizeAlign'),
    model_signs=('keypoint_head', 'GestureRecognizer', 'ParametricMesh', 'DetectAndRegress'),
    pipeline_rank=-3,
    model_rank=-3,
    batch_losses=BatchLosses(sums_on_request=('RLELoss',)),
    preprocessor_key='',
    pins_memory=True,
    stacks_batches=True,
    builder='build_posenet',
    outer_model_cfgs=False,
    image_folder_key='img_prefix',
    auto_resumes=False,
    finds_unused_parameters=True,
)
