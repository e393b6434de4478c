"""MMDetection 2 and 3."""

from dataclasses import replace

from mmfit.packages.batch_losses import BatchLosses
from mmfit.packages.record import Package
from mmfit.packages.testing import Testing
from mmfit.tasks.detection import Detection

MMDET_3 = Package(
    'mmdet',
    'mmengine',
    Detection(),
    pin='mmdet==3.3.0',
    compiled_needs={'pycocotools': 'pycocotools', 'scipy': 'scipy', 'shapely': 'shapely'},
    pure_needs=('six', 'terminaltables', 'tqdm'),
    pipeline_signs=('PackDetInputs', 'PackTrackInputs', 'PackReIDInputs', 'gt_bboxes', 'gt_masks'),
    model_signs=('bbox_head', 'roi_head', 'rpn_head', 'mask_head', 'panoptic_head', 'detector'),
    pipeline_rank=0,
    model_rank=1,
    batch_losses=BatchLosses(
        weighted_sums={'AssociativeEmbeddingLoss': {'pull_weight': 0.25, 'push_weight': 0.25}},
        head_defaults={'CornerHead': {'loss_embedding': {'type': 'AssociativeEmbeddingLoss'}}},
    ),
    testing=Testing(
        default_tta_model={
            'type': 'DetTTAModel',
            'tta_cfg': {'nms': {'type': 'nms', 'iou_threshold': 0.5}, 'max_per_img': 100},
        }
    ),
)
MMDET_2 = replace(
    MMDET_3,
    generation='mmcv1',
    pin='mmdet==2.28.2',
    compiled_needs={'pycocotools': 'pycocotools', 'scipy': 'scipy'},
    pure_needs=('six', 'terminaltables'),
    builder='build_detector',
    image_folder_key='img_prefix',
    default_batch=2,
    last_batch='filled',
    overrules_loaders=True,
    rescales_results=True,
    auto_scales_lr=True,
    expands_variables=True,
)
