# Fitted by mmfit to 1 x Tesla V100 16GB (15.8 GiB): needs 14.9 GiB, was 26.1 GiB.
# To make it again (paths are from this folder):
#   mmfit fit segformer_b2.py --gpu v100-16gb -o segformer_b2_fit.py --force
_base_ = ['./segformer_b2.py']

# checkpoint: recompute the activations of the backbone in the backward pass.
model = dict(backbone=dict(with_cp=True))

# Keep the lines below: `mmfit check` and later fits read them. You may add
# settings above or below, but making this file again drops those.
# mmfit: {"format": 1, "gpus": 1, "gpu": "v100-16gb"}
# mmfit: {"card": "Tesla V100 16GB", "memory_mib": 16130, "capability": [7, 0]}
# mmfit: {"recipe_batch": 16, "recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 16), as no file names another"}
# mmfit: {"iteration_batch": 16, "lr_batch": 16, "batch": 16}
# mmfit: {"accumulation": 1, "lr": 6e-05, "as_written": "edf9b648"}
# mmfit: {"base:model.backbone.with_cp": "dc937b59"}
# mmfit: {"base:model.backbone.type": "1c773543"}
