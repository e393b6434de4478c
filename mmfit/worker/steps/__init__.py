"""One step of `mmfit.runtime` on the hollow device, recorded as a trace.

The model is built without weights, what would need a real GPU is replaced, and an observer tells
the ledger when the forward pass, the backward pass and the update begin.
"""
