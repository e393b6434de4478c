# Fitted by mmfit to 1 x Tesla T4 (14.6 GiB): needs 12.8 GiB, was 48.9 GiB.
# To make it again (paths are from this folder):
#   mmfit fit faster_rcnn_r50.py --gpu t4 -o faster_rcnn_r50_fit.py --force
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

# Keep the lines below: `mmfit check` and later fits read them. You may add
# settings above or below, but making this file again drops those.
# mmfit: {"format": 1, "gpus": 1, "gpu": "t4", "card": "Tesla T4"}
# mmfit: {"memory_mib": 14913, "capability": [7, 5], "recipe_batch": 16}
# mmfit: {"recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 16), as no file names another"}
# mmfit: {"iteration_batch": 8, "lr_batch": 16, "batch": 8, "accumulation": 2}
# mmfit: {"lr": 0.02, "as_written": "83c316a3"}
# mmfit: {"base:train_dataloader.batch_size": "b17ef6d1"}
# mmfit: {"base:optim_wrapper.type": "252d333b"}
# mmfit: {"base:optim_wrapper.accumulative_counts": "dc937b59"}
# mmfit: {"base:optim_wrapper.loss_scale": "dc937b59"}
# mmfit: {"base:param_scheduler": "921e0160"}
# mmfit: {"base:the batch or lr": "dc172895"}
# mmfit: {"base:the iteration counts": "be7042dc"}
