"""Print how far wrapping changes a classifier's gradients: wrapped_gradients.py CONFIG."""

import copy
import sys

import torch
from mmengine import Config
from mmengine.runner.activation_checkpointing import turn_on_activation_checkpointing
from mmpretrain.registry import MODELS


def gradients(model):
    torch.manual_seed(0)
    model.train()
    model(torch.randn(2, 3, 224, 224), mode='tensor').square().sum().backward()
    return {name: it.grad for name, it in model.named_parameters() if it.requires_grad}


config = Config.fromfile(sys.argv[1])
plain = MODELS.build(config.model)
wrapped = copy.deepcopy(plain)
turn_on_activation_checkpointing(wrapped, config.activation_checkpointing)
expected, found = gradients(plain), gradients(wrapped)
print(max(float((found[name] - it).abs().max() / it.abs().max()) for name, it in expected.items()))
