"""Shrink every pixel size in a pipeline, and the padding that the model adds, by one factor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, Sequence

from mmfit.core.tree import Edit, KeyPath, Tree, lookup, type_name, walk

FACTORS = (0.9, 0.8, 0.7, 0.6, 0.5)
SIZE_KEYS = (
    'scale',
    'scales',
    'img_scale',
    'size',
    'crop_size',
    'min_size',
    'max_size',
    'width',
    'height',
)
# The same keys also hold ratios, counts and -1 for "any". No image edge is this short.
SHORTEST_EDGE = 32
LARGEST_STRIDE = 128  # a larger divisor is a way to pad to one size
# These join pyramid levels by exact halving and doubling.
COARSE_PARTS = ('NASFPN', 'FPG', 'BiFPN', 'HourglassNet')
# Their tables of positions are made for one size, and neither pad nor interpolate.
FIXED_BACKBONES = ('BEiT', 'BEiTViT', 'MAE', 'SSDVGG', 'MlpMixer')


@dataclass(frozen=True)
class Shrink:
    """Equal sizes stay equal and ordered sizes stay ordered, so padding still covers its resize."""

    factor: float
    unit: int  # sizes are rounded to multiples of this

    def edge(self, pixels: Any) -> Any:
        if not _is_edge(pixels):
            return pixels
        # Sizes such as 769 and 511 are one off a multiple for the sake of the strides.
        odd = {1: 1, self.unit - 1: -1}.get(pixels % self.unit, 0)
        units = max(1, int((pixels - odd) * self.factor / self.unit + 0.5))
        return min(pixels, units * self.unit + odd)

    def sizes(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(self.sizes(item) for item in value)
        return self.edge(value)

    def ratios(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(self.ratios(item) for item in value)
        return round(value * self.factor, 4)

    def steps(self, node: Any) -> Any:
        """A copy of a pipeline, or of any part of one, with smaller sizes."""
        if isinstance(node, (list, tuple)):
            return type(node)(self.steps(item) for item in node)
        if not isinstance(node, dict):
            return node
        smaller = {
            key: self.sizes(value) if key in SIZE_KEYS else self.steps(value)
            for key, value in node.items()
        }
        name = type_name(node)
        if name.endswith('RandomAffine') and node.get('border'):
            # Each side gives up half of the scale that Mosaic doubled.
            halves = [self.edge(2 * abs(side)) // 2 * (1, -1)[side < 0] for side in node['border']]
            smaller['border'] = type(node['border'])(halves)
        if name == 'BottomupRandomAffine':
            smaller['input_size'] = self.sizes(node.get('input_size'))
        if node.get('scale_factor') and name in ('Resize', 'MultiScaleFlipAug'):
            smaller['scale_factor'] = self.ratios(node['scale_factor'])
        if node.get('img_ratios') and not node.get('img_scale'):
            smaller['img_ratios'] = self.ratios(node['img_ratios'])
        return smaller


def shrinks(tree: Tree, pipelines: Sequence[KeyPath]) -> list[Shrink]:
    nodes = [node for path in (*pipelines, ('model',)) for _, node in walk(lookup(tree, *path))]
    edges = [edge for path in pipelines for edge in pixel_sizes(lookup(tree, *path))]
    unit = 32 if max(edges, default=1024) >= 192 else 8
    patch = lookup(tree, 'model', 'backbone', 'patch_size')
    if isinstance(patch, int) and patch > 0 and unit % patch:
        unit = patch * max(1, unit // patch)
    for node in nodes:
        divisors = [node.get(key) for key in ('size_divisor', 'pad_size_divisor')]
        # A YOLO neck joins its levels by exact doubling, and nothing pads for it.
        divisors += lookup(node, 'head_module', 'featmap_strides') or ()
        unit = max([unit, *(n for n in divisors if isinstance(n, int) and n <= LARGEST_STRIDE)])
        if type_name(node) in COARSE_PARTS:
            unit = max(unit, LARGEST_STRIDE)
    return [Shrink(factor, unit) for factor in FACTORS]


def pixel_sizes(pipeline: Any) -> list[int]:
    """Every edge length that a pipeline names."""
    return [
        edge for _, node in walk(pipeline) for key in SIZE_KEYS for edge in _edges(node.get(key))
    ]


def batch_shapes(tree: Tree, pipelines: Sequence[KeyPath], shrink: Shrink) -> dict[KeyPath, Any]:
    """A dataset's BatchShapePolicy overrules the size that its pipeline pads to."""
    policies = ((*path[:-1], 'batch_shapes_cfg') for path in pipelines)
    return {
        (*path, 'img_size'): shrink.edge(lookup(tree, *path, 'img_size', default=640))
        for path in policies
        if lookup(tree, *path)
    }


def changed(tree: Tree, values: dict[KeyPath, Any]) -> tuple[Edit, ...]:
    return tuple(Edit(path, new) for path, new in values.items() if lookup(tree, *path) != new)


def describe(before: Any, after: Any, factor: float) -> str:
    """How far some pipelines shrink, with the size that says most about them."""
    pairs = [
        (_largest(old[key]), _largest(new[key]))
        for (_, old), (_, new) in zip(walk(before), walk(after))
        for key in SIZE_KEYS
        if key not in ('min_size', 'max_size') and old.get(key) != new.get(key)
    ]
    example = ''
    if pairs:
        was, now = pairs[-1]  # the last step that sets a size decides the input
        factor = sum(now) / sum(was)
        example = f' ({"x".join(map(str, was))} -> {"x".join(map(str, now))})'
    return f'{factor:.0%} of the width and height{example}'


def fixed_size_backbone(tree: Tree) -> str:
    name = type_name(lookup(tree, 'model', 'backbone'))
    anchors = [node for _, node in walk(tree['model']) if type_name(node) == 'SSDAnchorGenerator']
    # A pose codec ties the input's size to the targets and to the head.
    encoders = (
        node.get('encoder') for _, node in walk(tree) if type_name(node) == 'GenerateTarget'
    )
    codecs = [type_name(each) for _, each in walk(list(encoders)) if 'input_size' in each]
    tied = next((codec for codec in codecs if not codec.endswith('AnnotationProcessor')), '')
    return name if name in FIXED_BACKBONES else 'SSD' if anchors else tied


def _largest(size: Any) -> list[int]:
    """The edges of a size, or of the largest in a list of sizes."""
    if isinstance(size, (list, tuple)) and (len(size) > 2 or not isinstance(size[0], int)):
        return max((list(_edges(one)) for one in size), key=sum)
    return list(_edges(size))


def _is_edge(value: Any) -> bool:
    return isinstance(value, (int, float)) and value >= SHORTEST_EDGE


def _edges(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _edges(item)
    elif _is_edge(value):
        yield value
