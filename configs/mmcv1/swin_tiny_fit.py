# Fitted by mmfit to 1 x RTX 3060 12GB (11.8 GiB): needs 10.3 GiB, was 28.7 GiB.
# To make it again (paths are from this folder):
#   mmfit fit swin_tiny.py --gpu rtx3060 -o swin_tiny_fit.py --force
_base_ = ['./swin_tiny.py']

# batch: 256 -> 128 per GPU.
data = dict(samples_per_gpu=128)

# accumulate: 1 GPU x 128 x 2 steps = 256, the recipe's batch, so lr stays.
# amp: activations in fp16, with a dynamic loss scale. The weights stay fp32.
optimizer_config = dict(
    type='GradientCumulativeFp16OptimizerHook',
    cumulative_iters=2,
    loss_scale='dynamic')

# Keep the lines below: `mmfit check` and later fits read them. You may add
# settings above or below, but making this file again drops those.
# mmfit: {"format": 1, "gpus": 1, "gpu": "rtx3060", "card": "RTX 3060 12GB"}
# mmfit: {"memory_mib": 12036, "capability": [8, 6], "recipe_batch": 256}
# mmfit: {"recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 256), as no file names another"}
# mmfit: {"iteration_batch": 128, "lr_batch": 256, "batch": 128}
# mmfit: {"accumulation": 2, "lr": 0.00025, "as_written": "6957d2d1"}
# mmfit: {"base:data.samples_per_gpu": "51e8ea28"}
# mmfit: {"base:optimizer_config.type": "dc937b59"}
# mmfit: {"base:optimizer_config.cumulative_iters": "dc937b59"}
# mmfit: {"base:optimizer_config.loss_scale": "dc937b59"}
# mmfit: {"base:the batch or lr": "74637852"}
# mmfit: {"base:the iteration counts": "4f53cda1"}
