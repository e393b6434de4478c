"""Noise is not a trained model: make samplers and assigners do what they do at their fullest."""

from __future__ import annotations

import inspect
from typing import Any, Iterator

from torch import nn

from mmfit.core.tree import Tree, walk

_SCORE_KEYS = ('score_thr', 'filter_thr', 'object_mask_thr')


def crowd(model: nn.Module) -> None:
    """Patches this model's own samplers and assigners, not their classes."""
    for name, helper in _helpers(model):
        if name.endswith('bbox_sampler') and hasattr(helper, '_sample_pos'):
            _fill_positives(helper)
        if getattr(helper, 'gpu_assign_thr', -1) > 0 and hasattr(helper, 'assign'):
            _assign_at_threshold(helper)


def has_mask_per_positive(model: nn.Module, tree: Tree) -> bool:
    """With masks and no sampler, how many priors get assigned decides the memory."""
    loads_masks = any(node.get('with_mask') for _, node in walk(tree))
    return loads_masks and not any(name.endswith('bbox_sampler') for name, _ in _helpers(model))


def score_thresholds(tree: Tree) -> frozenset[float]:
    nodes = [node for _, node in walk([tree.get('model'), tree.get('test_cfg')])]
    found = (node.get(key) for node in nodes for key in _SCORE_KEYS)
    return frozenset(value for value in found if isinstance(value, float) and value > 0)


def _helpers(model: nn.Module) -> Iterator[tuple[str, Any]]:
    seen = set()
    for module in model.modules():
        for name, attribute in vars(module).items():
            if 'sampler' in name or 'assigner' in name:
                for helper in attribute if isinstance(attribute, list) else [attribute]:
                    if id(helper) not in seen:
                        seen.add(id(helper))
                        yield name, helper


def _fill_positives(sampler: Any) -> None:
    """A trained RPN gives the RoI sampler its whole quota of positives, which feed mask heads."""
    sample = sampler._sample_pos

    def sample_full_quota(assigned: Any, quota: int, *args: Any, **kwargs: Any) -> Any:
        if assigned.num_gts:
            assigned.gt_inds[:quota].clamp_(min=1)
            if assigned.labels is not None:
                assigned.labels[:quota].clamp_(min=0)
        return sample(assigned, quota, *args, **kwargs)

    sampler._sample_pos = sample_full_quota


def _assign_at_threshold(assigner: Any) -> None:
    """The worst image for the GPU is the most crowded one that is not sent to the CPU."""
    assign = assigner.assign
    parameters = inspect.signature(assign)

    def assign_most_on_gpu(*args: Any, **kwargs: Any) -> Any:
        call = parameters.bind(*args, **kwargs)
        for name in ('gt_instances', 'gt_bboxes', 'gt_labels'):
            if call.arguments.get(name) is not None:
                call.arguments[name] = call.arguments[name][: assigner.gpu_assign_thr]
        return assign(*call.args, **call.kwargs)

    assigner.assign = assign_most_on_gpu
