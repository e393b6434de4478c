"""Where a config's datasets keep their files, whatever wraps them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmfit.config import dialect_for
from mmfit.config.pipelines import routes
from mmfit.core.job import LoadedConfig, Phase
from mmfit.core.tree import Tree, lookup, type_name

# Users run train.py from their project's root, which is seldom further above the config.
_FOLDERS_ABOVE_CONFIG = 4


@dataclass(frozen=True)
class Location:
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


def find_sources(config: LoadedConfig, phase: Phase) -> list[Location]:
    dialect = dialect_for(config)
    found = routes(config.tree, dialect.dataset_root(phase), every_part=True)
    return [
        Location(
            type_name(node),
            _under(node, annotations),
            _under(node, images) or _text(node.get('data_root')),
            suffix=_text(node.get('img_suffix')),
            xml_folder=_text(node.get('ann_subdir')),
            image_subfolder=_text(node.get('img_subdir')),
            split='test' if node.get('test_mode') else _text(node.get('split')),
            classes=_declared_classes(node),
            fixed_size=dialect.package.task.crops_to_one_size and _crops(node.get('pipeline')),
        )
        for node in (lookup(config.tree, *route.dataset) for route in found)
        for annotations, images in dialect.dataset_files(node)
    ]


def find_root(source: Location, config: LoadedConfig) -> Path | None:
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


def _declared_classes(node: Tree) -> tuple[str, ...] | None:
    metainfo = node.get('metainfo')
    declared = node.get('classes') or lookup(metainfo, 'classes') or lookup(metainfo, 'CLASSES')
    names = declared if isinstance(declared, (list, tuple)) else [declared]
    return tuple(map(str, names)) if declared else None


def _crops(pipeline: Any) -> bool:
    steps = pipeline if isinstance(pipeline, (list, tuple)) else ()
    return any(word in type_name(step) for step in steps for word in ('Crop', 'Resize'))


def _under(dataset: Tree, path: Any) -> str:
    return os.path.join(_text(dataset.get('data_root')), path) if _text(path) else ''


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ''
