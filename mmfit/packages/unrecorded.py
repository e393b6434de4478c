"""Projects that have no record. On mmengine they run from the user's copy, on real samples."""

from __future__ import annotations

from functools import lru_cache
from typing import AbstractSet

from mmfit.packages.record import Package
from mmfit.tasks.unknown import UnknownTask

# Their configs share parts and fields with those of the recorded packages, but not these types
# and keys. The first that matches wins, so a project comes before any that it borrows steps from.
_SIGNS = {
    'mmrazor': 'algorithm.architecture',
    'mmdet3d': 'Collect3D DefaultFormatBundle3D LoadPointsFromFile Pack3DDetInputs gt_bboxes_3d',
    'mmocr': 'IcdarDataset KIEDataset NerDataset OCRDataset OCRMaskRCNN OCRSegDataset '
    'OpensetKIEDataset PackKIEInputs PackTextDetInputs PackTextRecogInputs TextDetDataset '
    'UniformConcatDataset model.label_convertor',
    'mmaction': 'FormatShape PackActionInputs PackLocalizationInputs data.videos_per_gpu',
    'mmpose': 'AssociativeEmbedding GestureRecognizer Interhand3D ParametricMesh PoseLifter '
    'PoseWarper TopDown TopDownAffine BottomUpRandomAffine dataset.data_cfg',
    'mmtrack': 'ConcatVideoReferences ConcatSameTypeFrames ReIDFormatBundle '
    'SeqDefaultFormatBundle VideoCollect ByteTrack DeepSORT OCSORT Tracktor',
    'mmselfsup': 'PackSelfSupInputs dataset.data_source',
    'mmfewshot': 'FewShotCocoDataset FewShotCocoDefaultDataset FewShotVOCDataset '
    'FewShotVOCDefaultDataset EpisodicDataset MetaTestDataset NWayKShotDataset QueryAwareDataset',
    'mmflow': 'flow_gt flow_fw_gt',
    'mmgen': 'GrowScaleImgDataset StaticUnconditionalGAN BasicConditionalGAN '
    'UnconditionalImageDataset',
    'mmedit': 'BasicRestorer FormatTrimap FramesToTensor GenerationPairedDataset '
    'GenerationUnpairedDataset GetMaskedImage RescaleToZeroOne lq trimap',
    'mmagic': '',
}
OTHER_PROJECTS = frozenset(_SIGNS)


def project_with_signs(words: AbstractSet[str]) -> str:
    return next((name for name, signs in _SIGNS.items() if words & {*signs.split()}), '')


@lru_cache(None)
def unrecorded(name: str) -> Package:
    """mmengine's runner trains every project alike, so its defaults are all that is needed."""
    return Package(name, 'mmengine', UnknownTask(), pin='')
