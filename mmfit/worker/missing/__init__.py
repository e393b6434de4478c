"""Let model code run although some of what it imports is not there.

`imports` watches the import statements of model code, and asks `guards` whether the code has a plan
of its own for a failure. If not, it gets one of the `stand_ins`, which raise when they are used.
"""
