# Fitted by mmfit to 1 x RTX 2080 Ti (10.6 GiB): needs 7.9 GiB, was 23.7 GiB.
# To make it again (paths are from this folder):
#   mmfit fit pspnet_r50.py --gpu rtx2080ti -o pspnet_r50_fit.py --force
_base_ = ['./pspnet_r50.py']

# amp: activations in fp16, with a dynamic loss scale. The weights stay fp32.
optim_wrapper = dict(type='AmpOptimWrapper', loss_scale='dynamic')

# checkpoint: recompute the activations of the backbone in the backward pass.
model = dict(backbone=dict(with_cp=True))

# Keep the lines below: `mmfit check` and later fits read them. You may add
# settings above or below, but making this file again drops those.
# mmfit: {"format": 1, "gpus": 1, "gpu": "rtx2080ti", "card": "RTX 2080 Ti"}
# mmfit: {"memory_mib": 10825, "capability": [7, 5], "recipe_batch": 8}
# mmfit: {"recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 8), as no file names another"}
# mmfit: {"iteration_batch": 8, "lr_batch": 8, "batch": 8, "accumulation": 1}
# mmfit: {"lr": 0.01, "as_written": "f1f097a3"}
# mmfit: {"base:model.backbone.with_cp": "dc937b59"}
# mmfit: {"base:optim_wrapper.type": "252d333b"}
# mmfit: {"base:optim_wrapper.loss_scale": "dc937b59"}
# mmfit: {"base:model.backbone.type": "35554573"}
