"""Hollow execution: run real model code, skip the arithmetic, and record what a GPU would allocate.

Torch's `meta` device stands in for the GPU: its tensors have shapes and strides but no data.
`device` turns it all on. `cuda` sends there whatever the code puts on the GPU, and `autocast`,
`fused` and `old_torch` make composite functions take the route that they take on CUDA. Each op then
reaches `mode`, which asks `op_effects` for its outputs (`layouts`), temporary buffers (`scratch`)
and time, and notes every allocation in the `ledger`. mmcv's own kernels are in `mmcv_ops`, and
`in_place` takes back the copies that autograd makes only on `meta`.

Model code also reads tensors, to index or to branch. `values` computes those contents on demand,
and `real_ops` runs the ops that need them.
"""
