"""Make a new model take the memory that it will take once it is trained.

Untrained, a detector samples few positives and keeps few boxes, and some heads start with a
cheaper assigner or loss, so its first steps would read low.
"""

from __future__ import annotations

import inspect
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any, Callable, Iterator

import torch
from torch import nn

from mmfit.core.tree import Tree, type_name, walk
from mmfit.runtime.patching import patched

LATE_CLOCK = {'epoch': 1000, 'iter': 1_000_000, 'max_epochs': 2000, 'max_iters': 2_000_000}
# Scores that pass a test-time threshold. An untrained head passes none or millions; a trained one
# on a crowded image passes enough to fill NMS, whose usual input limit is 1000.
CONFIDENT_CANDIDATES = 2000
# What the scores of one test add up to, at most. Calibrated scores add up to the number of objects,
# and detectors keep 100 of those. At the usual threshold of 0.05, that too lets 2000 pass.
SCORE_SUM = 100
_SCORE_KEYS = ('score_thr', 'filter_thr', 'object_mask_thr')
_COMPARISONS = ((torch.Tensor, ('__gt__', '__ge__', 'gt', 'ge')), (torch, ('gt', 'ge')))


def saturate_sampling(model: nn.Module) -> None:
    """Have this model's own samplers and assigners, not their classes, do their most."""
    for name, helper in samplers_and_assigners(model):
        if name.endswith('bbox_sampler') and hasattr(helper, '_sample_pos'):
            _fill_positives(helper)
        if getattr(helper, 'gpu_assign_thr', -1) > 0 and hasattr(helper, 'assign'):
            _assign_at_threshold(helper)


def add_late_losses(model: nn.Module, tree: Tree) -> None:
    """Mode-switch hooks turn more losses on for the last epochs."""
    for hook in tree.get('custom_hooks') or ():
        for name, value in _late_head_attributes(hook).items():
            *owners, attribute = name.split('.')
            vars(reduce(getattr, ['head', *owners], model))[attribute] = value
    if 'YOLOXModeSwitchHook' in map(type_name, tree.get('custom_hooks') or ()):
        for module in model.modules():
            for switch in {'use_l1', 'use_bbox_aux'}.intersection(vars(module)):
                vars(module)[switch] = True


def _late_head_attributes(hook: Any) -> Tree:
    if type_name(hook) == 'YOLOXPoseModeSwitchHook':
        return {'use_aux_loss': True}
    stages = hook['epoch_attributes'] if type_name(hook) == 'RTMOModeSwitchHook' else {}
    return {name: value for epoch in sorted(stages) for name, value in stages[epoch].items()}


def has_mask_per_positive(model: nn.Module, tree: Tree) -> bool:
    """With masks and no sampler, how many priors get assigned decides the memory."""
    loads_masks = any(node.get('with_mask') for _, node in walk(tree))
    names = (name for name, _ in samplers_and_assigners(model))
    return loads_masks and not any(name.endswith('bbox_sampler') for name in names)


def score_thresholds(tree: Tree) -> frozenset[float]:
    """Those at which `confident_positions` decides. Every score passes 0, trained or not."""
    nodes = [node for _, node in walk([tree.get('model'), tree.get('test_cfg')])]
    found = (node.get(key) for node in nodes for key in _SCORE_KEYS)
    return frozenset(value for value in found if isinstance(value, float) and value > 0)


def confident_positions(scores: int) -> slice:
    """Which of so many scores pass a test-time threshold, in the estimate and in a trial."""
    return slice(None, None, max(scores // CONFIDENT_CANDIDATES, 1))


def most_passing(scores: int, threshold: float) -> int:
    """How many of so many scores can exceed a threshold, by Markov's inequality."""
    return min(scores, round(SCORE_SUM / threshold))


@contextmanager
def confident_scores(tree: Tree) -> Iterator[None]:
    """In a real validation step, let `confident_positions` pass, whatever the scores are."""
    thresholds = score_thresholds(tree)

    def deciding(compare: Callable[..., Any]) -> Callable[..., Any]:
        def decide(*args: Any, **kwargs: Any) -> Any:
            if kwargs or len(args) != 2 or not is_score_test(*args):
                return compare(*args, **kwargs)
            scores = args[0]
            passed = scores.new_zeros(scores.numel(), dtype=torch.bool)
            passed[confident_positions(scores.numel())].fill_(True)
            return passed.view(scores.shape)

        return decide

    def is_score_test(scores: torch.Tensor, threshold: Any) -> bool:
        is_known = isinstance(threshold, float) and threshold in thresholds
        return is_known and scores.is_floating_point()

    with ExitStack() as undo:
        for owner, names in _COMPARISONS if thresholds else ():
            stand_ins = {name: deciding(getattr(owner, name)) for name in names}
            undo.enter_context(patched(owner, stand_ins))
        yield


def backbones(model: nn.Module) -> list[nn.Module]:
    return [part for name, part in model.named_modules() if name.endswith('backbone')]


def samplers_and_assigners(model: nn.Module) -> Iterator[tuple[str, Any]]:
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
