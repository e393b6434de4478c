"""Where a config's datasets keep their files, whatever wraps them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

from mmfit.core.job import LoadedConfig, Phase
from mmfit.core.tree import Tree, lookup, type_name

# Users run train.py from their project's root, which is seldom further above the config.
_FOLDERS_ABOVE_CONFIG = 4


@dataclass(frozen=True)
class Source:
    """One unwrapped dataset. Paths are spelled as the framework would open them."""

    type: str
    annotations: str = ''  # a JSON file, or a list of images
    images: str = ''  # the folder that names in `annotations` are relative to
    suffix: str = ''  # how image files end, where the config says
    xml_folder: str = ''
    image_subfolder: str = ''
    split: str = ''
    classes: tuple[str, ...] | None = None  # where the config replaces the dataset's own
    fixed_size: bool = False  # a classifier's pipeline, which brings every file to one size

    @property
    def name(self) -> str:
        return self.annotations or self.images or self.type or 'the dataset'


def dataset_node(config: LoadedConfig, phase: Phase) -> Any:
    if config.generation == 'mmcv1':
        return lookup(config.tree, 'data', phase)
    return lookup(config.tree, f'{phase}_dataloader', 'dataset')


def find_sources(config: LoadedConfig, phase: Phase) -> list[Source]:
    read = _legacy_sources if config.generation == 'mmcv1' else _engine_sources
    classifier = config.package in ('mmcls', 'mmpretrain')
    return [
        Source(
            type_name(node),
            annotations,
            images,
            suffix=_text(node.get('img_suffix')),
            xml_folder=_text(node.get('ann_subdir')),
            image_subfolder=_text(node.get('img_subdir')),
            split='test' if node.get('test_mode') else _text(node.get('split')),
            classes=_declared_classes(node),
            fixed_size=classifier and _crops(node.get('pipeline')),
        )
        for node in _unwrap(dataset_node(config, phase))
        for annotations, images in read(node, config.package)
    ]


def find_root(source: Source, config: LoadedConfig) -> Path | None:
    """The folder from which the source's files exist: the current one, or one above the config."""
    above = list(config.path.absolute().parents)[:_FOLDERS_ABOVE_CONFIG] if config.path else []
    for wanted in filter(None, (source.annotations, source.images)):
        for root in (Path(), *above):
            if os.path.exists(root / os.path.expanduser(wanted)):
                return root
        if source.annotations:
            # A folder alone may hold other splits too, and says nothing of the objects.
            return None
    return None


def _unwrap(node: Any) -> Iterator[Tree]:
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from _unwrap(child)
    elif isinstance(node, dict):
        inner = [node[key] for key in ('dataset', 'datasets') if _holds_datasets(node.get(key))]
        if not inner and not {'ann_file', 'data_root', 'img_dir', 'data_prefix'} & set(node):
            # Semi-supervised wrappers name their parts freely: sup, unsup, source, target.
            inner = [child for child in node.values() if type_name(child).endswith('Dataset')]
        yield from _unwrap(inner) if inner else [node]


def _holds_datasets(value: Any) -> bool:
    return isinstance(value, (dict, list, tuple)) and bool(value)


def _engine_sources(node: Tree, package: str) -> Iterator[tuple[str, str]]:
    root, prefix = _text(node.get('data_root')), node.get('data_prefix')
    if isinstance(prefix, dict):
        keys = ('sub_data_root', 'img', 'img_path')
        prefix = next((prefix[key] for key in keys if prefix.get(key)), '')
    annotations, prefix = _text(node.get('ann_file')), _text(prefix)
    split, kind = _text(node.get('split')), type_name(node)
    if split and kind.startswith('ImageNet'):
        prefix, listed = prefix or split, os.path.join('meta', f'{split}.txt')
        if not annotations and os.path.exists(os.path.join(root, listed)):
            annotations = listed
    if kind == 'CUB':
        annotations, prefix = 'images.txt', 'images'
    yield _under(root, annotations), _under(root, prefix) or root


def _legacy_sources(node: Tree, package: str) -> Iterator[tuple[str, str]]:
    list_key, folder_key = {
        'mmdet': ('ann_file', 'img_prefix'),
        'mmseg': ('split', 'img_dir'),
    }.get(package, ('ann_file', 'data_prefix'))
    root = _text(node.get('data_root'))
    lists, folders = _as_list(node.get(list_key)), _as_list(node.get(folder_key))
    # A list in either key concatenates datasets, and a single value serves them all.
    for index in range(max(len(lists), len(folders))):
        annotations, folder = (_text(each[min(index, len(each) - 1)]) for each in (lists, folders))
        yield _under(root, annotations), _under(root, folder) or root


def _declared_classes(node: Tree) -> tuple[str, ...] | None:
    metainfo = node.get('metainfo')
    declared = node.get('classes') or lookup(metainfo, 'classes') or lookup(metainfo, 'CLASSES')
    return tuple(map(str, _as_list(declared))) if declared else None


def _crops(pipeline: Any) -> bool:
    steps = pipeline if isinstance(pipeline, (list, tuple)) else ()
    return any(word in type_name(step) for step in steps for word in ('Crop', 'Resize'))


def _under(root: str, path: str) -> str:
    return os.path.join(root, path) if path else ''


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) and value else [value]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ''
