# Fitted by mmfit to 1 x Tesla V100 16GB (15.8 GiB): needs 14.9 GiB, was 26.1 GiB.
#   mmfit fit segformer_b2.py --gpu v100-16gb
# mmfit: {"format": 1, "gpus": 1, "gpu": "v100-16gb", "card": "Tesla V100 16GB"}
# mmfit: {"memory_mib": 16130, "capability": [7, 0], "recipe_batch": 16, "recipe_gpus": 1}
# mmfit: {"recipe_source": "the config itself (1 GPU x 16), as no file names another"}
# mmfit: {"iteration_batch": 16, "lr_batch": 16, "batch": 16, "accumulation": 1, "lr": 6e-05}
# mmfit: {"base:model.backbone.with_cp": "dc937b59", "base:model.backbone.type": "1c773543"}
_base_ = ['./segformer_b2.py']

# checkpoint: recompute the activations of the backbone in the backward pass.
model = dict(backbone=dict(with_cp=True))
