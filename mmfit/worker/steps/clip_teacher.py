"""MILAN, EVA and iTPN learn from a CLIP, whose size mmpretrain reads off its checkpoint."""

from __future__ import annotations

import re
import sys
from contextlib import AbstractContextManager, nullcontext
from os.path import basename, isfile  # bound now: while a model is built, any weights seem to exist
from typing import Any
from unittest import mock

import torch

from mmfit.core.errors import ModelError

_READER = 'mmpretrain.models.selfsup.milan'
_NAME = re.compile(r'vit[-_]?(b|l)(?:ase|arge)?[-_]?p?(14|16|32)(?:\D+(336))?')
# As OpenAI published them: the image tower's width and depth, and the text tower's width.
_TOWERS = {'b': (768, 12, 512), 'l': (1024, 24, 768)}
_TEXT_LAYERS, _CONTEXT, _VOCABULARY = 12, 77, 49408


def clip_without_download() -> AbstractContextManager[Any]:
    if _READER not in sys.modules:
        return nullcontext()
    return mock.patch.object(sys.modules[_READER], '_load_checkpoint', _weights)


def _weights(path: str, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
    """The tensors whose shapes decide the architecture. A file that is here beats its name."""
    if isfile(path):
        return torch.load(path, map_location='cpu', weights_only=True)
    named = _NAME.search(basename(path).lower())
    if not named:
        raise ModelError(
            f'The size of the CLIP teacher is known only from its checkpoint, {path}, which is '
            'not on disk and is not named like clip_vit_base_16.',
            'Download it, and set model.target_generator.tokenizer_path to the file.',
        )
    (width, layers, text), patch, side = _TOWERS[named[1]], int(named[2]), int(named[3] or 224)
    shapes = {
        'visual.proj': (width, text),
        'visual.conv1.weight': (width, 3, patch, patch),
        'visual.positional_embedding': ((side // patch) ** 2 + 1, width),
        'text_projection': (text, text),
        'positional_embedding': (_CONTEXT, text),
        'token_embedding.weight': (_VOCABULARY, text),
        'ln_final.weight': (text,),
    }
    for tower, count, size in (('visual.', layers, width), ('', _TEXT_LAYERS, text)):
        for layer in range(count):
            shapes[f'{tower}transformer.resblocks.{layer}.attn.in_proj_weight'] = (3 * size, size)
    return {name: torch.zeros(()).expand(shape) for name, shape in shapes.items()}
