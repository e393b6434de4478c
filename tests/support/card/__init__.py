"""A simulated NVIDIA card, on which a CUDA build of torch trains with no GPU.

`runtime.c` is preloaded in place of CUDA's runtime. Its kernels return at once, and everything that
torch does on the host stays real: the caching allocator, autocast, the choice of kernels and their
buffers, the counters and the out-of-memory error. It cannot show cuDNN's workspace, the CUDA
context or NCCL's buffers.

Tests and benchmarks use `runtime` (the environment for a process on the card), `jobs` (training
runs in a warm process), `cases`, `estimates` and `fixtures`. The other modules run inside such a
process.
"""
