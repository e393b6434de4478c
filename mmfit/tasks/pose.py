"""Keypoints. A top-down model sees one instance, warped to a fixed size. A bottom-up model sees
a whole image, and its cost grows with the instances in it."""

from __future__ import annotations

import copy
import re
import warnings
from typing import TYPE_CHECKING, Any, Callable, Sequence

from mmfit.core.errors import ModelError
from mmfit.core.job import Phase
from mmfit.core.tree import Tree, lookup, type_name, walk
from mmfit.tasks.base import Example, Labels, Size, Task, declared_counts
from mmfit.tasks.boxes import spread_points
from mmfit.tasks.samples import holds, image_shape, parts, unwrap
from mmfit.tasks.unknown import UnknownTask

if TYPE_CHECKING:
    from numpy import ndarray

COCO_KEYPOINTS = 17
# What a dataset copies from its metainfo into every record.
METAINFO_KEYS = (
    *('dataset_name', 'upper_body_ids', 'lower_body_ids', 'flip_pairs', 'flip_indices'),
    *('dataset_keypoint_weights', 'skeleton_links'),
)
AREA_OF_BOX = 0.53  # the share that mmpose itself assumes where an instance has no area
SMALLEST_SIDE, LARGEST_SIDE = 0.1, 0.6  # of an instance's box, as a share of the image's


class TopDownPose(Task):
    """`Labels.classes` counts the keypoints that the head predicts."""

    crops_to_one_size = True
    samples_objects = True
    quick_batch = 1024
    samples_per_page = 2.0

    def for_config(self, tree: Tree) -> Task:
        if type_name(tree.get('model')) == 'PoseLifter':
            return LIFTING
        return BOTTOM_UP if _is_bottom_up(tree) else self

    def labels(self, model: Tree, objects: int) -> Labels:
        head = model.get('head') or model.get('keypoint_head')
        keys = ('num_keypoints', 'num_joints', 'out_channels')
        counts = [count for key in keys for count in declared_counts(head, key)]
        return Labels(counts[0] if counts else COCO_KEYPOINTS)

    def engine_record(self, example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
        import numpy as np

        metainfo = _metainfo(example)
        record = {key: metainfo[key] for key in METAINFO_KEYS}
        record.update(_instances(1, metainfo['num_keypoints'], example.size))
        record.update(img_id=0, img_path=example.image, sample_idx=0, id=0, iscrowd=0)
        record.update(category_id=np.array(1), segmentation=None)
        if 'InterHand' in type_name(example.dataset):
            record.update(_two_hands(record['keypoints'], '3D' in type_name(example.dataset)))
        return record

    def mmcv1_record(self, example: Example) -> Tree:
        import numpy as np

        ann_info, (width, height) = _ann_info(example), example.size
        joints = _instances(1, ann_info['num_joints'], example.size)['keypoints'][0]
        return {
            'image_file': example.image,
            'ann_info': ann_info,
            'bbox': np.array([0, 0, width, height], np.float32),
            'joints_3d': np.pad(joints, [(0, 0), (0, 1)]),
            'joints_3d_visible': np.pad(np.ones_like(joints), [(0, 0), (0, 1)]),
            # Datasets such as MPII give these in place of a box. The unit of a scale is 200 pixels.
            'center': np.array([width, height], np.float32) / 2,
            'scale': np.array([width, height], np.float32) / 200,
            **dict(rotation=0, dataset='', bbox_score=1, bbox_id=0),
        }

    def fill_maps(self, sample: Tree, labels: Labels) -> None:
        """mmpose 0.x copies a box's optional score in a way that recent numpy refuses."""
        (unwrap(sample.get('img_metas')) or {}).pop('bbox_score', None)


class BottomUpPose(TopDownPose):
    assumed_objects = 20  # the most people with keypoints in an image of COCO
    counts_objects = True
    crops_to_one_size = False
    samples_objects = False
    quick_batch = 64

    def pads_samples(self, model: Tree, phase: Phase) -> bool:
        return bool(lookup(model, 'data_preprocessor'))

    def engine_record(self, example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
        import numpy as np

        record, count = super().engine_record(example, class_names), example.objects
        record.update(_instances(count, record['keypoints'].shape[1], example.size))
        record.update(id=list(range(count)), iscrowd=[0] * count, invalid_segs=[])
        return {**record, 'category_id': np.ones(count, np.int64)}

    def carried_objects(self, results: Any) -> int | None:
        keypoints = results.get('keypoints') if isinstance(results, dict) else None
        return None if keypoints is None else len(keypoints)

    def protect_objects(self, results: Tree) -> None:
        """Every instance fills the image, with all its keypoints visible."""
        count = self.carried_objects(results)
        if not count or image_shape(results) == (0, 0):
            return
        whole = _instances(count, results['keypoints'].shape[1], image_shape(results)[::-1])
        for key in ('bbox', 'keypoints', 'area'):
            if getattr(results.get(key), 'shape', None) == whole[key].shape:
                results[key] = whole[key]
        if 'keypoints_visible' in results:
            results['keypoints_visible'] = results['keypoints_visible'] * 0 + 1

    def fill_objects(self, sample: Tree, objects: int, labels: Labels, phase: Phase) -> bool:
        holders = [part for part in parts(sample) if holds(part, 'gt_instance_labels')]
        for part in holders:
            if len(part.gt_instances):
                part.gt_instances = _repeated(part.gt_instances, objects)
            carried = len(part.gt_instance_labels)
            if not carried:
                continue
            part.gt_instance_labels = _repeated(part.gt_instance_labels, objects)
            _scatter(part.gt_instance_labels, image_shape(sample)[::-1])
            maps = getattr(getattr(part, '_gt_fields', None), 'instance_heatmaps', None)
            if maps is not None:  # a set of planes for each instance
                planes = len(maps) // carried
                part.gt_fields.instance_heatmaps = maps[:planes].repeat(objects, 1, 1)
        return bool(holders)


class KeypointLifting(UnknownTask):
    def engine_record(self, example: Example, class_names: Callable[[], Sequence[str]]) -> Tree:
        return self.mmcv1_record(example)

    def mmcv1_record(self, example: Example) -> Tree:
        raise ModelError('PoseLifter takes sequences of keypoints, and mmfit makes up only images.')


BOTTOM_UP, LIFTING = BottomUpPose(), KeypointLifting()


def _is_bottom_up(tree: Tree) -> bool:
    model = type_name(tree.get('model'))
    if model.endswith(('TopdownPoseEstimator', 'BottomupPoseEstimator')):
        return 'Bottomup' in model
    loaders = [value for key, value in tree.items() if key.endswith('_dataloader')]
    return any(node.get('data_mode') == 'bottomup' for _, node in walk(loaders))


def _metainfo(example: Example) -> Tree:
    """The dataset's keypoints, parsed as it would. Without any, as many as the head predicts."""
    from mmpose.datasets.datasets.utils import parse_pose_metainfo
    from mmpose.registry import DATASETS

    declared = example.dataset.get('type')
    dataset = DATASETS.get(declared) if isinstance(declared, str) else declared
    described = example.dataset.get('metainfo') or getattr(dataset, 'METAINFO', None)
    if not described:
        count = example.labels.classes
        described = dict(dataset_name='', skeleton_info={}, joint_weights=[1] * count, sigmas=[])
        described['keypoint_info'] = {index: {'name': str(index)} for index in range(count)}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # that a stock file was found in the package
            return parse_pose_metainfo(copy.deepcopy(described))
    except (AssertionError, KeyError, AttributeError, OSError) as error:
        raise ModelError(
            f'The metainfo of {type_name(example.dataset)} cannot be read: {error!r}',
            'Run mmfit from the folder that you train in. A metainfo names a `from_file`, or holds '
            'dataset_name, keypoint_info, skeleton_info, joint_weights and sigmas.',
        ) from error


def _ann_info(example: Example) -> Tree:
    """What a top-down dataset of mmpose 0.x tells its pipeline about sizes and keypoints."""
    import numpy as np
    from mmpose.datasets import DatasetInfo

    settings, described = example.dataset.get('data_cfg'), example.dataset.get('dataset_info')
    steps = {type_name(node) for _, node in walk(example.pipelines)}
    is_plain = 'TopDownAffine' in steps and not re.search('Video|3D', type_name(example.dataset))
    if not (is_plain and settings and described):
        raise ModelError(
            'For mmpose 0.x, mmfit has synthetic samples only of top-down 2D datasets of single '
            'images, with a `data_cfg` and a `dataset_info`.',
            'Put the dataset in place, or estimate the mmpose 1.x config of this model.',
        )
    info = DatasetInfo(copy.deepcopy(described))
    names = ('flip_pairs', 'flip_index', 'upper_body_ids', 'lower_body_ids', 'joint_weights')
    return {
        'use_different_joint_weights': False,
        **settings,
        **{key: np.array(settings[key]) for key in ('image_size', 'heatmap_size')},
        **{name: getattr(info, name) for name in names},
    }


def _instances(count: int, keypoints: int, size: Size) -> Tree:
    """Instances whose boxes fill the image."""
    import numpy as np

    boxes = np.tile(np.array([0, 0, size[0] - 1, size[1] - 1], np.float32), (count, 1))
    return {
        'bbox': boxes,
        'bbox_score': np.ones(count, np.float32),
        'area': _areas(boxes),
        'keypoints': _keypoints_in(boxes, keypoints),
        'keypoints_visible': np.ones((count, keypoints), np.float32),
        'num_keypoints': keypoints,
    }


def _two_hands(keypoints: ndarray, with_depth: bool) -> Tree:
    """What the InterHand datasets add."""
    import numpy as np

    one, pair = np.ones(1, np.float32), np.ones((1, 2), np.float32)
    fields = dict(hand_type=pair, hand_type_valid=one, rel_root_depth=0 * one, rel_root_valid=one)
    if not with_depth:
        return fields
    in_space = np.pad(keypoints, [(0, 0), (0, 0), (0, 1)])
    camera = dict(focal=pair, principal_pt=pair, abs_depth=[1.0, 1.0], rotation=0)
    return {**fields, **camera, 'keypoints': in_space, 'keypoints_cam': in_space.copy()}


def _repeated(instances: Any, count: int) -> Any:
    return instances[[index % len(instances) for index in range(count)]]


def _scatter(labels: Any, size: Size) -> None:
    """Give each instance a place and size of its own, so that an assigner finds each one priors."""
    import numpy as np
    import torch

    if 'bboxes' not in labels or 'keypoints' not in labels or labels.bboxes.shape[1:] != (4,):
        return
    scale, x, y = spread_points(len(labels), 3).T
    sides = SMALLEST_SIDE * (LARGEST_SIDE / SMALLEST_SIDE) ** scale[:, None] * size
    corners = np.stack([x, y], 1) * (size - sides)
    boxes = np.concatenate([corners, corners + sides], 1).astype(np.float32)
    labels.bboxes[:] = torch.from_numpy(boxes)
    labels.keypoints[..., :2] = torch.from_numpy(_keypoints_in(boxes, labels.keypoints.shape[1]))
    if 'areas' in labels:
        labels.areas[:] = torch.from_numpy(_areas(boxes))


def _keypoints_in(boxes: ndarray, count: int) -> ndarray:
    """All over the middle half of each box."""
    corners, sides = boxes[:, None, :2], boxes[:, None, 2:] - boxes[:, None, :2]
    return (corners + sides * (0.25 + spread_points(count, 2) / 2)).astype(boxes.dtype)


def _areas(boxes: ndarray) -> ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1) * AREA_OF_BOX
