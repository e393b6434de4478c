"""Figures of the standard datasets, for when they are not on disk."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mmfit.core.tree import Tree, walk
from mmfit.data.filters import COCO_CLASSES
from mmfit.data.locations import Location
from mmfit.data.survey import Size, Survey

_HELD_OUT = re.compile(r'(?<![a-z])(mini)?(val|test)[^/]*(/[^/]*)?$')


@dataclass(frozen=True)
class _Known:
    name: str
    types: str  # pattern for the dataset class
    paths: str  # pattern for the lower-cased paths
    class_counts: tuple[int, ...]  # what a model for it predicts; empty where any count will do
    sizes: tuple[Size, ...]
    objects: int | None  # most in one image; for segmentation, the classes in one label map
    images: tuple[int, int]  # pairs are (train, val)
    annotations: tuple[int, int] = (0, 0)
    megabytes: tuple[int, int] = (0, 0)
    class_names: frozenset[str] = frozenset()  # lets a config pick a few of them
    mean_pixels: tuple[int, int] = (0, 0)  # where the files differ in size
    likely_objects: int | None = None  # to assume, where `objects` is not known
    held_out_sizes: tuple[Size, ...] = ()  # where they differ from `sizes`

    def survey(self, held_out: bool) -> Survey:
        sizes = self.held_out_sizes if held_out and self.held_out_sizes else self.sizes
        (width, height), *others = sizes
        return Survey(
            sizes,
            self.objects,
            self.images[held_out] or None,
            self.annotations[held_out] or None,
            self.megabytes[held_out] * 10**6 or None,
            mean_pixels=self.mean_pixels[held_out] or (None if others else width * height),
            likely_objects=self.likely_objects,
        )


def _both_ways(*sizes: Size) -> tuple[Size, ...]:
    return tuple(dict.fromkeys(turned for size in sizes for turned in (size, size[::-1])))


_COCO = _both_ways((640, 640), (640, 384), (640, 160))
_VOC = _both_ways((500, 500), (500, 300), (500, 125))
_ADE = _both_ways((2100, 2100), (2100, 525))
_CITYSCAPES = ((2048, 1024),)
_TILE, _TILED = ((1024, 1024),), r'split_(ss|ms|1024)_dota'
_PHOTOS = _both_ways((500, 375), (500, 333))

# fmt: off
KNOWN = (
    _Known('COCO', '(YOLOv5)?CocoDataset', r'coco.*instances_(train|val)2014', (80,),
           _COCO, 93, (82_783, 40_504), (604_907, 291_875), (333, 161), COCO_CLASSES),
    _Known('COCO', '(YOLOv5)?CocoDataset', r'coco.*instances_(train|val|minival)201[47]', (80,),
           _COCO, 93, (118_287, 5_000), (860_001, 36_781), (470, 20), COCO_CLASSES),
    _Known('COCO without labels', 'CocoDataset', r'coco.*(unlabeled2017|test-dev2017)', (80,),
           _COCO, 93, (123_403, 20_288), (0, 0), (30, 5)),
    _Known('COCO panoptic', 'CocoPanopticDataset', r'coco.*panoptic_(train|val)2017', (80, 133),
           _COCO, 100, (118_287, 5_000), (1_329_984, 56_728), (185, 8)),
    _Known('COCO keypoints', '(TopDown)?CocoDataset', r'coco.*person_keypoints_(train|val)2017',
           (1, 17), _COCO, 20, (64_115, 5_000), (262_465, 11_004), (239, 10)),
    _Known('LVIS', 'LVIS.*', r'lvis_v0\.5_', (1230,),
           _COCO, 800, (57_263, 5_000), (693_958, 50_763), (600, 45)),
    _Known('LVIS', 'LVIS.*', r'lvis_v1_', (1203,),
           _COCO, 800, (100_170, 19_809), (1_270_141, 244_707), (1100, 200)),
    _Known('Pascal VOC', '(YOLOv5)?VOC(Dataset)?', r'voc2007', (20,),
           _VOC, 56, (5_011, 4_952), (15_662, 14_976)),
    _Known('Pascal VOC', '(YOLOv5)?VOC(Dataset)?', r'voc2012', (20,),
           _VOC, 56, (11_540, 5_823), (31_561, 15_787)),
    _Known('Cityscapes', 'CityscapesDataset', r'instancesonly_filtered_gtfine', (8,),
           _CITYSCAPES, 130, (2_975, 500), (54_060, 10_415), (45, 9)),
    _Known('Cityscapes', 'CityscapesDataset', r'leftimg8bit', (19,), _CITYSCAPES, 19, (2_975, 500)),
    # The most objects on a tile depend on how it was cut. From v1.5 on, the tiniest are labelled.
    # Neither was counted: 700 is fitted to mmrotate's zoo, and 2600 to one report of a failure.
    _Known('DOTA', '(YOLOv5)?DOTADataset', _TILED, (15,), _TILE, None, (0, 0), likely_objects=700),
    _Known('DOTA', '(YOLOv5)?DOTA(v15|v2)?Dataset', _TILED, (16, 18),
           _TILE, None, (0, 0), likely_objects=2600),
    _Known('WIDER FACE', 'WIDERFaceDataset', r'wider', (1,),
           ((1024, 5500), (1024, 170)), 1968,
           (12_880, 3_226), (159_424, 39_708)),
    # Its means and validation sizes are from lists in CSAILVision/semantic-segmentation-pytorch.
    _Known('ADE20K', 'ADE20K(Seg)?Dataset', r'adechallengedata2016', (150,),
           _ADE, 31, (20_210, 2_000), mean_pixels=(235_836, 243_833),
           held_out_sizes=_both_ways((1600, 1600), (1243, 512))),
    _Known('Pascal VOC', 'PascalVOCDataset', r'voc2012', (21,), _VOC, 7, (10_582, 1_449)),
    _Known('Pascal Context', 'PascalContextDataset(59)?', r'voc2010', (59, 60),
           _VOC, 24, (4_998, 5_105)),
    _Known('COCO-Stuff', 'COCOStuffDataset|CocoSegDataset', r'coco.*(train|val|test)201[47]',
           (171,), _COCO, 40, (118_287, 5_000)),
    _Known('BDD100K', 'BDD100KDataset', r'bdd100k', (19,), ((1280, 720),), 19, (7_000, 1_000)),
    _Known('LoveDA', 'LoveDADataset', r'loveda', (7,), ((1024, 1024),), 7, (2_522, 1_669)),
    _Known('Potsdam', 'PotsdamDataset', r'potsdam', (6,), ((512, 512),), 6, (3_456, 2_016)),
    _Known('Vaihingen', 'ISPRSDataset', r'vaihingen', (6,), ((512, 512),), 6, (344, 398)),
    _Known('iSAID', 'iSAIDDataset', r'isaid.*img_dir', (16,), ((896, 896),), 16, (33_978, 11_644)),
    _Known('DRIVE', 'DRIVEDataset', r'drive/images', (2,), ((565, 584),), 2, (20, 20)),
    _Known('STARE', 'STAREDataset', r'stare/images', (2,), ((700, 605),), 2, (10, 10)),
    _Known('CHASE_DB1', 'ChaseDB1Dataset', r'chase_db1', (2,), ((999, 960),), 2, (20, 8)),
    _Known('HRF', 'HRFDataset', r'hrf/images', (2,), ((3504, 2336),), 2, (15, 30)),
    _Known('ImageNet-21k', 'ImageNet21k', r'imagenet.?2[12]k', (), _PHOTOS, 1, (14_197_122, 0)),
    _Known('ImageNet', 'ImageNet', r'imagenet|ilsvrc', (1000,), _PHOTOS, 1, (1_281_167, 50_000)),
    _Known('CUB-200', 'CUB', r'cub_200', (200,), _VOC, 1, (5_994, 5_794)),
    # These classes download their own files, wherever the config points.
    _Known('CIFAR', 'CIFAR100?', '', (), ((32, 32),), 1, (50_000, 10_000), (0, 0), (154, 31)),
    _Known('MNIST', '(Fashion)?MNIST', '', (), ((28, 28),), 1, (60_000, 10_000), (0, 0), (47, 8)),
)
# fmt: on


def fetches_itself(source: Location) -> bool:
    """Its folder holds archives of a fixed content, so there is nothing to read."""
    return any(not known.paths and re.fullmatch(known.types, source.type) for known in KNOWN)


def recognise(source: Location, model: Tree) -> tuple[str, Survey] | None:
    """The standard dataset that `source` points at.

    People put their own data behind a standard class, often under the standard file names too, so
    the class, the paths and the model's number of classes must all agree.
    """
    paths = f'{source.annotations} {source.images}'.replace('\\', '/').lower()
    for known in KNOWN:
        points_at_it = re.fullmatch(known.types, source.type) and re.search(known.paths, paths)
        if points_at_it and _same_classes(known, source, model):
            held_out = _HELD_OUT.search(source.split or source.name.lower())
            return known.name, known.survey(bool(held_out))
    return None


def _same_classes(known: _Known, source: Location, model: Tree) -> bool:
    if not known.class_counts:
        return True
    if source.classes is not None and known.class_names:
        return {name.replace('_', ' ') for name in source.classes} <= known.class_names
    if source.classes is not None:
        return len(source.classes) in known.class_counts
    counts = [
        node[key]
        for _, node in walk(model)
        for key in ('num_classes', 'num_things_classes', 'num_keypoints')
        if isinstance(node.get(key), int)
    ]
    return not counts or any(count in known.class_counts for count in counts)
