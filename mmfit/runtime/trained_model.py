"""Make a new model take the memory that it will take once it is trained.

Untrained, a detector samples few positives and keeps few boxes, and some heads start with a
cheaper assigner or loss, so its first steps would read low.
"""

from __future__ import annotations

import inspect
from typing import Any, Iterator

from torch import nn

from mmfit.core.tree import Tree, walk

LATE_CLOCK = {'epoch': 1000, 'iter': 1_000_000, 'max_epochs': 2000, 'max_iters': 2_000_000}
_SCORE_KEYS = ('score_thr', 'filter_thr', 'object_mask_thr')


def saturate_sampling(model: nn.Module) -> None:
    """Have this model's own samplers and assigners, not their classes, do their most."""
    for name, helper in _samplers_and_assigners(model):
        if name.endswith('bbox_sampler') and hasattr(helper, '_sample_pos'):
            _fill_positives(helper)
        if getattr(helper, 'gpu_assign_thr', -1) > 0 and hasattr(helper, 'assign'):
            _assign_at_threshold(helper)


def has_mask_per_positive(model: nn.Module, tree: Tree) -> bool:
    """With masks and no sampler, how many priors get assigned decides the memory."""
    loads_masks = any(node.get('with_mask') for _, node in walk(tree))
    names = (name for name, _ in _samplers_and_assigners(model))
    return loads_masks and not any(name.endswith('bbox_sampler') for name in names)


def drop_score_thresholds(model: nn.Module) -> None:
    """Let every box through a real validation step."""
    for module in model.modules():
        for _, node in walk(getattr(module, 'test_cfg', None)):
            # SOLO, known by its `filter_thr`, makes a mask for every score that passes, and only
            # then caps their number. No card would hold one for each cell and class.
            if node.get('score_thr') and 'filter_thr' not in node:
                node['score_thr'] = 0.0


def score_thresholds(tree: Tree) -> frozenset[float]:
    """A hollow validation step has no scores, and decides itself how many pass these."""
    nodes = [node for _, node in walk([tree.get('model'), tree.get('test_cfg')])]
    found = (node.get(key) for node in nodes for key in _SCORE_KEYS)
    return frozenset(value for value in found if isinstance(value, float) and value > 0)


def _samplers_and_assigners(model: nn.Module) -> Iterator[tuple[str, Any]]:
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
    """The worst image for the GPU is the one with most objects that is not sent to the CPU."""
    assign = assigner.assign
    parameters = inspect.signature(assign)

    def assign_most_on_gpu(*args: Any, **kwargs: Any) -> Any:
        call = parameters.bind(*args, **kwargs)
        for name in ('gt_instances', 'gt_bboxes', 'gt_labels'):
            if call.arguments.get(name) is not None:
                call.arguments[name] = call.arguments[name][: assigner.gpu_assign_thr]
        return assign(*call.args, **call.kwargs)

    assigner.assign = assign_most_on_gpu
