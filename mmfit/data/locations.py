"""Where a config's datasets keep their files, whatever wraps them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmfit.config import dialect_for
from mmfit.config.pipelines import Route, routes, switch_pipelines
from mmfit.core.job import LoadedConfig, Phase
from mmfit.core.tree import KeyPath, Tree, lookup, type_name
from mmfit.data.filters import ImageFilter, image_filter, repeats
from mmfit.data.fixed_size import gives_one_size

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
    image_filter: ImageFilter | None = None  # of a detector's training images
    repeats: int | None = 1  # of each image in an epoch; None where a wrapper resamples

    @property
    def name(self) -> str:
        return self.annotations or self.images or self.type or 'the dataset'


def find_sources(config: LoadedConfig, phase: Phase) -> list[Location]:
    dialect = dialect_for(config)
    task, root = dialect.package.task, dialect.dataset_root(phase)
    is_grouped = task.counts_objects and phase == 'train'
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
            fixed_size=task.crops_to_one_size and _is_fixed_size(config.tree, phase, route),
            image_filter=image_filter(node, dialect) if is_grouped else None,
            repeats=repeats(config.tree, root, route.dataset),
        )
        for route in routes(config.tree, root, every_part=True)
        for node in [lookup(config.tree, *route.dataset)]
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


def _is_fixed_size(tree: Tree, phase: Phase, route: Route) -> bool:
    def steps(*paths: KeyPath) -> list[Any]:
        pipelines = (lookup(tree, *path) for path in paths)
        lists = (each if isinstance(each, (list, tuple)) else [each] for each in pipelines)
        return [step for each in lists for step in each]

    later = map(steps, switch_pipelines(tree) if phase == 'train' else ())
    return all(map(gives_one_size, (steps(*route.pipelines), *later)))


def _under(dataset: Tree, path: Any) -> str:
    return os.path.join(_text(dataset.get('data_root')), path) if _text(path) else ''


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ''
