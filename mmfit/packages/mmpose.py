"""MMPose 1."""

from mmfit.packages.record import Package
from mmfit.tasks.pose import TopDownPose

MMPOSE_1 = Package(
    'mmpose',
    'mmengine',
    TopDownPose(),
    pin='mmpose==1.3.2',
    compiled_needs={'scipy': 'scipy'},
    pure_needs=('mmdet', 'rich', 'six'),
    pipeline_signs=('PackPoseInputs',),
    model_signs=('TopdownPoseEstimator', 'BottomupPoseEstimator', 'DWPoseDistiller'),
    preprocessor_key='preprocess_cfg',
)
