"""Runs a config's real code one step at a time, for the worker and the hook alike.

`batches` makes the costliest batch that the pipeline can give. `steps` builds the model and takes
a step on that batch as the generation's runner would, and `trained_model` makes a new model take
the memory that it will take late in training. Nothing here knows whether the device is real.
"""
