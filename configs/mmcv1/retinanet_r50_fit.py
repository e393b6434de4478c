# Fitted by mmfit to 1 x RTX 3090 (23.6 GiB): needs 16.7 GiB, was 27.0 GiB.
# To make it again (paths are from this folder):
#   mmfit fit retinanet_r50.py --gpu rtx3090 -o retinanet_r50_fit.py --force
_base_ = ['./retinanet_r50.py']

# amp: activations in fp16, with a dynamic loss scale. The weights stay fp32.
fp16 = dict(loss_scale='dynamic')

# Keep the lines below: `mmfit check` and later fits read them. You may add
# settings above or below, but making this file again drops those.
# mmfit: {"format": 1, "gpus": 1, "gpu": "rtx3090", "card": "RTX 3090"}
# mmfit: {"memory_mib": 24139, "capability": [8, 6], "recipe_batch": 16}
# mmfit: {"recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 16), as no file names another"}
# mmfit: {"iteration_batch": 16, "lr_batch": 16, "batch": 16}
# mmfit: {"accumulation": 1, "lr": 0.01, "as_written": "c449da49"}
# mmfit: {"base:fp16.loss_scale": "dc937b59"}
