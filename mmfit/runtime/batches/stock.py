"""What the stock transforms do to sizes. It only saves time: any other transform is searched."""

from __future__ import annotations

from itertools import product
from typing import Any, Iterable, Iterator, Sequence

from mmfit.packages import FRAMEWORK_MODULES
from mmfit.runtime.batches.random_draws import ENDS, FREE, GATE_OPEN, HIGH, LOW, MIDDLE, Script
from mmfit.tasks.base import Task


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These change neither the size of the image nor the number of objects.
NEUTRAL = _names("""
    AdjustGamma AutoContrast BEiTMaskGenerator Brightness BrightnessTransform CLAHE Color
    ColorJitter ColorTransform Contrast ContrastTransform Corrupt CutOut Cutout Equalize
    EqualizeTransform FilterAnnotations GaussianBlur GenerateEdge GTBoxSubOne_GLIP Invert Lighting
    Normalize PhotoMetricDistortion Posterize RandomCutOut RandomErasing RandomFlip
    RandomFlip_GLIP RandomGrayscale RandomShift Rerange RGB2Gray SegRescale Sharpness Shear ShearX
    ShearY SimMIMMaskGenerator Solarize SolarizeAdd Translate TranslateX TranslateY Rotate
    YOLOXHSVRandomAug RandomDepthMix YOLOv5HSVRandomAug PPYOLOERandomDistort RRandomFlip
    RandomChoiceRotate RegularizeRotatedBox
    BottomupGetHeatmapMask GenerateTarget HandRandomFlip KeypointConverter PackPoseInputs
    NormalizeTensor TopDownGenerateTarget TopDownGenerateTargetRegression TopDownRandomFlip
    TopDownGetRandomScaleRotation TopDownHalfBodyTransform TopDownRandomShiftBboxCenter
    PhotometricDistortion RandomBBoxTransform RandomHalfBody SingleHandConverter
    Collect DefaultFormatBundle ImageToTensor PackClsInputs PackDetInputs PackInputs
    PackMultiTaskInputs PackSegInputs ToDataContainer ToTensor WrapFieldsToLists
""")

# The size of their result does not depend on the size of their input.
SIZE_SETTERS = _names("""
    CachedMosaic EfficientNetCenterCrop EfficientNetRandomCrop MAERandomResizedCrop Mosaic
    RandomMosaic RandomResizedCrop RandomResizedCropAndInterpolationWithTwoPic
    BottomupRandomAffine Mosaic9 TopdownAffine TopDownAffine
""")

# Their draws are at their worst for the object count in the middle, once the gate is open.
MIXERS = _names('CachedMixUp CachedMosaic MixUp Mosaic Mosaic9 RandomMosaic YOLOv5MixUp YOLOXMixUp')

LOADERS = _names('LoadImage LoadImageFromFile LoadAnnotations')

# The rest of those that read no file and whose result's size does not depend on the pixels.
OTHERS = _names("""
    BottomupResize GetBBoxCenterScale TopDownGetBboxCenterScale
    ApplyToList AutoAugment CenterCrop Compose FixScaleResize FixShapeResize LoadEmptyAnnotations
    LoadProposals LoadTextAnnotations MultiScaleFlipAug NumpyToPIL Pad PILToNumpy RandAugment
    RandomApply RandomChoice RandomChoiceResize RandomCrop RandomOrder RandomRotate RandomRotFlip
    Resize ResizeEdge ResizeShortestEdge ResizeToMultiple TestTimeAug TorchVisonTransformWrapper
    Transpose ConvertBoxType ConvertMask2BoxType LetterResize RemoveDataElement RResize
    YOLOv5KeepRatioResize
""")

SCRIPTS: dict[str, tuple[Script, ...]] = {
    'CopyPaste': (HIGH,),
    'Expand': (HIGH, GATE_OPEN),
    'MinIoURandomCrop': (LOW, *(Script((1.0, *sides), 0.5) for sides in product(ENDS, ENDS))),
    'MultiBranch': (HIGH, LOW),
    'MultiView': (HIGH,),
    'ProposalBroadcaster': (HIGH, LOW),
    'RandomAffine': (MIDDLE,),
    'RandomCenterCropPad': (Script((1.0,), 0.5), Script((0.0,), 0.5)),
    'RandomResize': (HIGH, LOW),
    'RandomSamplingNegPos': (LOW,),
    'YOLOv5RandomAffine': (MIDDLE,),
}

# Inside test-time augmentation, none of these draws a size.
_OF_FIXED_VIEWS = NEUTRAL | _names("""
    Compose FixScaleResize LetterResize LoadAnnotations Pad Resize ResizeToMultiple RResize
    YOLOv5KeepRatioResize
""")

KNOWN = NEUTRAL | SIZE_SETTERS | MIXERS | LOADERS | OTHERS | frozenset(SCRIPTS)


def stock_name(transform: object) -> str:
    """Empty for a custom transform, also for one that a fork added to its copy of a package."""
    module, name = type(transform).__module__, type(transform).__name__
    return name if module.partition('.')[0] in FRAMEWORK_MODULES and name in KNOWN else ''


def children(transform: Any) -> list[Any]:
    """The transforms that a wrapper holds."""
    held = getattr(transform, 'transforms', None) or getattr(transform, 'subroutines', None)
    held = held or getattr(transform, 'pre_transform', None)  # what loads a mixer's partners
    held = held or list(getattr(transform, 'branch_pipelines', {}).values())
    return list(held) if isinstance(held, (list, tuple)) else [held]


def nested(transforms: Iterable[Any]) -> Iterator[Any]:
    for transform in transforms:
        yield transform
        yield from nested(children(transform))


def all_stock(transform: Any) -> bool:
    return all(map(stock_name, nested([transform])))


def is_neutral(transform: Any, task: Task) -> bool:
    name = stock_name(transform)
    if name in NEUTRAL or name in task.neutral_transforms:
        return True
    if name == 'RandomRotate':
        return not getattr(transform, 'auto_bound', False)
    if name in ('AutoAugment', 'Compose', 'RandAugment', 'RandomApply', 'RandomOrder'):
        return all(is_neutral(child, task) for child in children(transform))
    return False


def sets_size(transform: Any) -> bool:
    name = stock_name(transform)
    if name == 'Resize' and getattr(transform, 'keep_ratio', True) is False:
        return bool(getattr(transform, 'scale', None) or getattr(transform, 'img_scale', None))
    if name == 'MultiView':
        return all(any(map(sets_size, children(view))) for view in children(transform))
    return name in SIZE_SETTERS and getattr(transform, 'prob', 1) >= 1


def only_zooms_out(steps: Sequence[Any]) -> bool:
    """Whether the first step is an Expand whose growth, slow to run, a resize then undoes."""
    names = [stock_name(step) for step in steps if stock_name(step) != 'MinIoURandomCrop']
    return (
        stock_name(steps[0]) == 'Expand'
        and names[1:2] in (['Resize'], ['RandomResize'])
        and not any(getattr(step, 'scale_factor', None) for step in steps)
    )


def known_scripts(transform: Any) -> tuple[Script, ...] | None:
    """Scripts that between them reach every extreme, or None where they must be searched for."""
    name = stock_name(transform)
    if name in MIXERS:
        prob = getattr(transform, 'prob', None)
        if prob is None:
            return (MIDDLE,)
        # A full cache spends the first draw on choosing what to forget.
        return (Script((0.0,), 0.5), Script((0.0, 0.0), 0.5), HIGH) if prob < 1 else (MIDDLE,)
    if name in SIZE_SETTERS:
        return (FREE,)
    if name in ('TestTimeAug', 'MultiScaleFlipAug'):
        inside = map(stock_name, nested(children(transform)))
        return (HIGH,) if all(each in _OF_FIXED_VIEWS for each in inside) else None
    if name == 'RandomCrop':
        if getattr(transform, 'crop_type', '').endswith('range'):
            return tuple(Script(sides, 0.5) for sides in product(ENDS, ENDS))
        return (MIDDLE,)
    if name in ('Resize', 'RResize', 'RandomChoiceResize'):
        scales = getattr(transform, 'scales', None) or getattr(transform, 'img_scale', None) or ()
        return (HIGH, LOW) if len(scales) <= 2 or _last_is_largest(scales) else None
    return SCRIPTS.get(name)


def _last_is_largest(scales: Any) -> bool:
    edges = [edges_of(scale) for scale in scales]
    return all(a <= edges[-1][0] and b <= edges[-1][1] for a, b in edges)


def edges_of(scale: Any) -> tuple[float, float]:
    return (scale[0], scale[1]) if isinstance(scale, (list, tuple)) else (scale, scale)
