"""Training configs that are small enough to trace in a moment."""

SMALL_RESNET = dict(type='ResNet', depth=18, base_channels=8, stem_channels=8)
PRETRAINED = dict(type='Pretrained', checkpoint='weights.pth')
VIT = dict(
    type='VisionTransformer',
    arch=dict(embed_dims=64, num_layers=4, num_heads=2, feedforward_channels=256),
)
SWIN = dict(embed_dims=8, depths=[1, 1, 1, 1], num_heads=[1, 1, 1, 1])

# A fork's backbone: its own key, no guard on what it checkpoints, and freezing only in train().
FORK = """
from mmpretrain.registry import MODELS
from torch import nn
from torch.utils.checkpoint import checkpoint


class Stages(nn.Module):
    def __init__(self, use_act_checkpoint=False, frozen_stages=-1):
        super().__init__()
        self.recompute, self.frozen_stages = use_act_checkpoint, frozen_stages
        self.stem = nn.Conv2d(3, 64, 1)
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(64, 64, 1), nn.GELU(), nn.Conv2d(64, 64, 1)) for _ in range(3)
        )

    def train(self, mode=True):
        for part in [self.stem, *self.stages][: self.frozen_stages + 1]:
            part.requires_grad_(False)
        return super().train(mode)

    def forward(self, x):
        x = self.stem(x)
        for stage in self.stages:
            x = checkpoint(stage, x, use_reentrant=True) if self.recompute else stage(x)
        return (x,)


@MODELS.register_module()
class ForkedStages(Stages):
    def __init__(self, init_cfg=None, **kwargs):
        super().__init__(**kwargs)
"""


def classifier(backbone=SMALL_RESNET, channels=64, batch=64, neck='GlobalAveragePooling', **extra):
    pipeline = [
        dict(type='LoadImageFromFile'),
        dict(type='RandomResizedCrop', scale=224),
        dict(type='PackInputs'),
    ]
    return dict(
        default_scope='mmpretrain',
        model=dict(
            type='ImageClassifier',
            backbone=backbone,
            neck=neck and dict(type=neck),
            head=dict(type='LinearClsHead', in_channels=channels, num_classes=10),
        ),
        train_dataloader=dict(
            batch_size=batch,
            sampler=dict(type='DefaultSampler'),
            dataset=dict(type='ImageNet', data_root='data/none', split='train', pipeline=pipeline),
        ),
        train_cfg=dict(by_epoch=True, max_epochs=1),
        optim_wrapper=dict(optimizer=dict(type='SGD', lr=0.1)),
        **extra,
    )


def save(tree, path):
    path.write_text(''.join(f'{key} = {value!r}\n' for key, value in tree.items()))
    return path
