"""MMRotate 0.3 and 1.x, which build on MMDetection 2 and 3."""

from dataclasses import replace

from mmfit.packages.mmdet import MMDET_2, MMDET_3
from mmfit.packages.testing import Testing
from mmfit.tasks.rotated import RotatedDetection

MMROTATE_1 = replace(
    MMDET_3,
    name='mmrotate',
    task=RotatedDetection(),
    pin='mmrotate==1.0.0rc1',
    helper_pins=('e2cnn==0.2.3',),  # for ReDet, but importing any of its models runs it
    pure_needs=('mmdet', 'e2cnn', *MMDET_3.pure_needs),
    pipeline_signs=('ConvertBoxType', 'ConvertMask2BoxType'),
    model_signs=('H2RBoxDetector', 'RefineSingleStageDetector'),
    pipeline_rank=-2,
    model_rank=-2,
    usual_gpus=1,
    testing=Testing(tta_flag=''),
)
MMROTATE_0 = replace(
    MMDET_2,
    name='mmrotate',
    task=MMROTATE_1.task,
    pin='mmrotate==0.3.4',
    helper_pins=MMROTATE_1.helper_pins,
    pure_needs=('mmdet', 'e2cnn', *MMDET_2.pure_needs),
    pipeline_signs=('PolyRandomRotate', 'RMosaic', 'RRandomCrop', 'RRandomFlip', 'RResize'),
    model_signs=(
        *('GlidingVertex', 'OrientedRCNN', 'R3Det', 'ReDet', 'RoITransformer', 'RotatedFCOS'),
        *('RotatedFasterRCNN', 'RotatedRepPoints', 'RotatedRetinaNet', 'S2ANet'),
    ),
    pipeline_rank=-2,
    model_rank=-2,
    usual_gpus=1,
    auto_scales_lr=False,
    expands_variables=False,
)
