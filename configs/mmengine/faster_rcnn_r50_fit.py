# Fitted by mmfit to 1 x Tesla T4 (14.6 GiB): needs 12.0 GiB, was 46.8 GiB.
#   mmfit fit faster_rcnn_r50.py --gpu t4
# mmfit: {"format": 1, "gpus": 1, "gpu": "t4", "card": "Tesla T4", "memory_mib": 14913}
# mmfit: {"capability": [7, 5], "recipe_batch": 16, "recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 16), as no file names another"}
# mmfit: {"iteration_batch": 8, "lr_batch": 16, "batch": 8, "accumulation": 2, "lr": 0.02}
# mmfit: {"base:train_dataloader.batch_size": "b17ef6d1", "base:optim_wrapper.type": "252d333b"}
# mmfit: {"base:optim_wrapper.accumulative_counts": "dc937b59"}
# mmfit: {"base:optim_wrapper.loss_scale": "dc937b59", "base:param_scheduler": "921e0160"}
# mmfit: {"base:the batch or lr": "dc172895", "base:the iteration counts": "be7042dc"}
_base_ = ['./faster_rcnn_r50.py']

# batch: 16 -> 8 per GPU.
train_dataloader = dict(batch_size=8)

# accumulate: 1 GPU x 8 x 2 steps = 16, the recipe's batch, so lr stays.
# amp: activations in fp16, with a dynamic loss scale. The weights stay fp32.
optim_wrapper = dict(
    type='AmpOptimWrapper',
    accumulative_counts=2,
    loss_scale='dynamic')

# schedule: iteration counts x2, to cover the same samples.
param_scheduler = [
    dict(type='LinearLR', by_epoch=False, start_factor=0.001, end=1000),
    dict(type='MultiStepLR', by_epoch=True, milestones=[8, 11]),
]
