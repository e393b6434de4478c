"""How torch, CUDA and the C++ runtime word an out-of-memory error, in an exception or a log.

Each entry is a regular expression, to be matched without regard to case.
"""

GPU = (
    r"""(CUDA|HIP)( error:)? out of mem(?!ory['"] in )""",
    r'cuda runtime error \(2\)|error=2 : out of memory',
    r'cuda failure.{0,6}out of mem',
    r'CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation',
    r'CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_ALLOC_FAILED',
    r'unable to find a valid cuDNN algorithm',
    r'Allocation on device \d+ would exceed',
)
# cuDNN and cuBLAS say these when they lack memory, and also when they are wrongly installed.
GPU_IF_FULL = (
    r'unable to find an engine to execute',
    r'CU(BLAS|DNN)_STATUS_NOT_INITIALIZED',
)
SHARED = (
    r'bus error encountered in worker',
    r'killed by signal: bus error',
    r'unable to (write to|resize|allocate shared memory).{0,20}</torch_',
)
HOST = (
    r"DefaultCPUAllocator: (can't allocate|not enough)",
    r'cannot allocate memory(?! in static)',
    r'std::bad_alloc',
    # The system translates the text that goes with these codes.
    r'\[(Errno 12|WinError (8|14|1450|1455))\]|error code: <1455>',
    r'paging file is too? small|页面文件太小',  # a failed import has no code
)
