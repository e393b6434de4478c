"""Helpers for reading what a lever offers."""

from mmfit.config import dialect_for
from mmfit.core.tree import lookup, type_name, walk
from mmfit.levers.base import Situation
from mmfit.levers.catalogue import LEVERS
from tests.planner.arithmetic_jobs import Arithmetic

MASK2FORMER = ('mmdet', 'mmengine', 'mask2former/mask2former_r50_8xb2-lsj-50e_coco.py')
FASTER_RCNN = ('mmdet', 'mmengine', 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py')
PSPNET = ('mmseg', 'mmengine', 'pspnet/pspnet_r50-d8_4xb2-40k_cityscapes-769x769.py')


def offered(name, config, gpus=1):
    """The config under each of the lever's options, for an arithmetic job."""
    estimator = Arithmetic(20000, gpus=gpus)
    options = LEVERS[name].offer(Situation(config, estimator.estimate(config), estimator))
    return [config.edited(option.change.edits) for option in options]


def change(result, lever):
    return next(each for each in result.changes if each.lever == lever)


def values(config, phase, name, key):
    paths = dialect_for(config).pipeline_paths(phase)
    steps = [node for path in paths for _, node in walk(lookup(config.tree, *path))]
    return [step[key] for step in steps if type_name(step) == name and key in step]
