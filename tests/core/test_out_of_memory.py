import re

import pytest

from mmfit.core.out_of_memory import GPU, HOST, SHARED


@pytest.mark.parametrize(
    'message, kinds',
    [
        ('CUDA out of memory. Tried to allocate 20.00 MiB', ['gpu']),
        ('CUDA error: out of memory', ['gpu']),
        ('CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`', ['gpu']),
        ('DataLoader worker (pid 7) is killed by signal: Bus error.', ['shared']),
        ('unable to write to file </torch_7_123>', ['shared']),
        ("DefaultCPUAllocator: can't allocate memory", ['host']),
        ('OSError: [Errno 12] Cannot allocate memory', ['host']),
        ("if 'CUDA out of memory' in str(error):", []),  # a line of source in a traceback
        ('libgomp.so.1: cannot allocate memory in static TLS block', []),
        ('CUDA error: device-side assert triggered', []),
    ],
)
def test_a_message_names_one_kind_of_memory_or_none(message, kinds):
    patterns = {'gpu': GPU, 'shared': SHARED, 'host': HOST}
    assert [
        kind for kind in patterns if re.search('|'.join(patterns[kind]), message, re.I)
    ] == kinds
