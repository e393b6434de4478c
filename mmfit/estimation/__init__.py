"""From traced allocations to what a card and its host must provide.

The worker traces one step. That trace is repeated into a running job's schedule and replayed
through a model of torch's allocator, and the CUDA context and a margin are added.
"""
