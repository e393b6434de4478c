# Fitted by mmfit to 1 x RTX 3090 (23.6 GiB): needs 14.0 GiB, was 27.0 GiB.
# To make it again (paths are from this folder):
#   mmfit fit retinanet_r50.py --gpu rtx3090 -o retinanet_r50_fit.py --force
_base_ = ['./retinanet_r50.py']

# batch: 16 -> 8 per GPU.
data = dict(samples_per_gpu=8)

# accumulate: 1 GPU x 8 x 2 steps = 16, the recipe's batch, so lr stays.
optimizer_config = dict(
    type='GradientCumulativeOptimizerHook',
    cumulative_iters=2)

# schedule: iteration counts x2, to cover the same samples.
lr_config = dict(warmup_iters=1000)

# Keep the lines below: `mmfit check` and later fits read them. You may add
# settings above or below, but making this file again drops those.
# mmfit: {"format": 1, "gpus": 1, "gpu": "rtx3090", "card": "RTX 3090"}
# mmfit: {"memory_mib": 24139, "capability": [8, 6], "recipe_batch": 16}
# mmfit: {"recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 16), as no file names another"}
# mmfit: {"iteration_batch": 8, "lr_batch": 16, "batch": 8, "accumulation": 2}
# mmfit: {"lr": 0.01, "as_written": "339f8e31"}
# mmfit: {"base:data.samples_per_gpu": "b17ef6d1"}
# mmfit: {"base:optimizer_config.type": "dc937b59"}
# mmfit: {"base:optimizer_config.cumulative_iters": "dc937b59"}
# mmfit: {"base:lr_config.warmup_iters": "0604cd31"}
# mmfit: {"base:the batch or lr": "da1ecf53"}
# mmfit: {"base:the iteration counts": "5c3253c2"}
