"""Tell a model that its image files are smaller, and bring its results back to their true size."""

from __future__ import annotations

from typing import Any, Sequence, Tuple

import numpy as np
import torch
import torch.nn.functional as F

Shape = Tuple[int, int]  # height, width


def capped_shape(shape: Sequence[int], max_edge: int) -> Shape:
    height, width = shape[:2]
    factor = min(1.0, max_edge / max(height, width))
    return max(1, round(height * factor)), max(1, round(width * factor))


def capped_batch(data: dict[str, Any], max_edge: int) -> dict[str, Any]:
    """The same batch with a capped `ori_shape`. The samples of `data` stay as they are."""
    return {**data, 'data_samples': _capped(data['data_samples'], max_edge)}


def _capped(sample: Any, max_edge: int) -> Any:
    if isinstance(sample, (list, tuple)):
        return [_capped(item, max_edge) for item in sample]
    if 'ori_shape' not in sample or max(sample.ori_shape[:2]) <= max_edge:
        return sample
    (height, width), shape = sample.ori_shape[:2], capped_shape(sample.ori_shape, max_edge)
    capped = sample.new()
    capped.set_metainfo({'ori_shape': shape})
    if 'scale_factor' in sample:
        across, down = sample.scale_factor
        capped.set_metainfo({'scale_factor': (across * width / shape[1], down * height / shape[0])})
    return capped


def restore_size(outputs: Any, data: dict[str, Any], max_edge: int) -> Any:
    """Enlarge the results for `capped_batch(data)` on the CPU, in place."""
    originals = data['data_samples']
    merged = isinstance(originals[0], (list, tuple))  # test-time augmentation: a list for each view
    for output, original in zip(outputs, originals[0] if merged else originals):
        if 'ori_shape' in original and max(original.ori_shape[:2]) > max_edge:
            shape = (original.ori_shape[0], original.ori_shape[1])
            # A merged result carries the logits of one view only.
            logits = None if merged else output.get('seg_logits')
            _restore(output, logits, capped_shape(shape, max_edge), shape)
            kept = [key for key in ('ori_shape', 'scale_factor') if key in original]
            output.set_metainfo({key: original.get(key) for key in kept})
    return outputs


def _restore(output: Any, logits: Any, capped: Shape, shape: Shape) -> None:
    for name, result in list(output.items()):
        if not (name.startswith('pred_') and hasattr(result, 'metainfo')):
            continue
        if hasattr(result, 'shape'):  # PixelData
            scores = logits if name == 'pred_sem_seg' else None
            fields = {key: _enlarge_map(plane, scores, shape) for key, plane in result.items()}
        else:
            fields = dict(result.cpu().items())
            if 'bboxes' in fields:
                stretch = torch.tensor([shape[1] / capped[1], shape[0] / capped[0]] * 2)
                fields['bboxes'] = fields['bboxes'].float() * stretch
            if 'masks' in fields:
                fields['masks'] = _enlarge_masks(fields['masks'], shape)
        setattr(output, name, type(result)(metainfo=result.metainfo, **fields))


def _enlarge_masks(masks: torch.Tensor, shape: Shape) -> torch.Tensor:
    import cv2

    binary = masks.dtype != torch.uint8  # mmdet keeps 0 to 255 when it is given no threshold
    large = np.empty((len(masks), *shape), bool if binary else np.uint8)
    for index, mask in enumerate(masks):
        levels = mask.bool().to(torch.uint8) * 255 if binary else mask
        smooth = cv2.resize(levels.numpy(), shape[::-1], interpolation=cv2.INTER_LINEAR)
        large[index] = smooth > 127 if binary else smooth
    return torch.from_numpy(large)


def _enlarge_map(labels: torch.Tensor, logits: Any, shape: Shape) -> torch.Tensor:
    labels = labels.cpu()
    if logits is None or len(logits.data) == 1:
        rows = (2 * np.arange(shape[0]) + 1) * labels.shape[-2] // (2 * shape[0])
        columns = (2 * np.arange(shape[1]) + 1) * labels.shape[-1] // (2 * shape[1])
        return labels[..., columns][..., rows, :]
    # The model's own interpolation and argmax, one class at a time and only for those that won.
    best = torch.full((1, *shape), float('-inf'))
    large = torch.zeros((1, *shape), dtype=labels.dtype)
    for label in labels.unique().tolist():
        plane = logits.data[label].cpu().float()[None, None]
        score = F.interpolate(plane, size=shape, mode='bilinear', align_corners=False)[0]
        large.masked_fill_(score > best, label)
        best = torch.max(best, score)
    return large
