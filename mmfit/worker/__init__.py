"""The process that runs the model code, in a Python of its own, so that the front needs no torch.

`bootstrap` arranges where modules come from. `server` then answers the front's questions one at a
time, and keeps nothing between them but its imports. `recorder` tells the front what was read.
"""
