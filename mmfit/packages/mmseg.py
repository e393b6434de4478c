"""MMSegmentation 0 and 1."""

from dataclasses import replace

from mmfit.packages.record import Package
from mmfit.packages.testing import Testing
from mmfit.tasks.segmentation import Segmentation

MMSEG_1 = Package(
    'mmseg',
    'mmengine',
    Segmentation(),
    pin='mmsegmentation==1.2.2',
    compiled_needs={'regex': 'regex', 'scipy': 'scipy'},
    pure_needs=('prettytable', 'ftfy'),
    pipeline_signs=('PackSegInputs', 'gt_semantic_seg'),
    model_signs=('decode_head', 'EncoderDecoder'),
    pipeline_rank=1,
    model_rank=0,
    usual_gpus=4,
)
MMSEG_0 = replace(
    MMSEG_1,
    generation='mmcv1',
    pin='mmsegmentation==0.30.0',
    compiled_needs={},
    pure_needs=('prettytable',),
    pins_memory=True,
    persistent_workers=True,
    testing=Testing(tta_flag='--aug-test', tta_ratios=(0.5, 0.75, 1.0, 1.25, 1.5, 1.75)),
    builder='build_segmentor',
    annotation_key='split',
    image_folder_key='img_dir',
    last_batch='dropped',
    counts_iterations=True,
    trains_top_level_fp16=False,
    reverts_sync_bn=True,
    spawns_under_ddp=True,
    keeps_predictions=True,
)
