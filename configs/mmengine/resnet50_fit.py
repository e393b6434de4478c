# Fitted by mmfit to 1 x Tesla T4 (14.6 GiB): needs 12.4 GiB, was 23.0 GiB.
# To make it again (paths are from this folder):
#   mmfit fit resnet50.py --gpu t4 -o resnet50_fit.py --force
_base_ = ['./resnet50.py']

# amp: activations in fp16, with a dynamic loss scale. The weights stay fp32.
optim_wrapper = dict(type='AmpOptimWrapper', loss_scale='dynamic')

# Keep the lines below: `mmfit check` and later fits read them. You may add
# settings above or below, but making this file again drops those.
# mmfit: {"format": 1, "gpus": 1, "gpu": "t4", "card": "Tesla T4"}
# mmfit: {"memory_mib": 14913, "capability": [7, 5], "recipe_batch": 256}
# mmfit: {"recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 256), as no file names another"}
# mmfit: {"iteration_batch": 256, "lr_batch": 256, "batch": 256}
# mmfit: {"accumulation": 1, "lr": 0.1, "as_written": "f03dafa5"}
# mmfit: {"base:optim_wrapper.type": "252d333b"}
# mmfit: {"base:optim_wrapper.loss_scale": "dc937b59"}
