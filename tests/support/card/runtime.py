"""Build the stand-in CUDA runtime for a Python's torch, and start processes on it."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

_SOURCE = Path(__file__).with_name('runtime.c')
_LIBRARY = 'libcuda.so.1'  # torch also opens the driver by this name
_MOST_DEVICES = 8
USUAL_MIB, USUAL_CAPABILITY = 24576, (8, 6)

_NEEDS_A_DEVICE = re.compile(r'_*cuda[A-Z]|cu[A-Z]|cublas|cudnn|nvrtc')
# Bookkeeping that NVIDIA's libraries do on the host, and whose results torch reads back.
_WORKS_WITHOUT = re.compile(
    r'^__cuda(Register|Unregister|Push|Pop|InitModule)|^cuFile|GetError[NS]|Version|Property'
    r'|Descriptor|MatmulDesc|MatrixLayout|MatmulPreference'
)
# Torch looks these up at run time, for the kernels that it compiles on first use.
_LOOKED_UP = {
    *('cuInit', 'cuCtxSetCurrent', 'cuDevicePrimaryCtxRetain'),
    *('nvrtcCompileProgram', 'nvrtcDestroyProgram', 'nvrtcGetCUBIN', 'nvrtcGetPTX'),
    *('cuModuleLoadData', 'cuModuleGetFunction', 'cuLaunchKernel'),
}
# The wheels' headers include this file of nvcc's, which they do not ship. Plain C needs little.
_HOST_DEFINES = ''.join(
    f'#define {macro}\n'
    for macro in (
        *('__host__', '__device__', '__device_builtin__', '__cudart_builtin__', 'CUDARTAPI'),
        *('CUDARTAPI_CDECL', '__align__(n) __attribute__((aligned(n)))'),
        *('__builtin_align__(n) __align__(n)', '__forceinline__ inline'),
    )
)


class CardUnavailable(Exception):
    """This machine or this Python cannot run the simulated card. The message says why."""


def card_environ(python, mib=USUAL_MIB, capability=USUAL_CAPABILITY, devices=1, base=None):
    """`base` (by default this process's environment), changed so that `python` sees the cards."""
    if not 1 <= devices <= _MOST_DEVICES:
        raise ValueError(f'devices must be from 1 to {_MOST_DEVICES}, not {devices}')
    environ = dict(os.environ if base is None else base)
    environ.pop('CUDA_VISIBLE_DEVICES', None)
    library = build(find_torch(str(python), environ.get('PYTHONPATH', '')))
    for name, first in (('LD_PRELOAD', library), ('LD_LIBRARY_PATH', library.parent)):
        environ[name] = os.pathsep.join(filter(None, [str(first), environ.get(name)]))
    environ.update(
        SIMULATED_CARD_MIB=str(mib),
        SIMULATED_CARD_CAPABILITY='{}{}'.format(*capability),
        SIMULATED_CARD_DEVICES=str(devices),
        TORCH_CUDNN_V8_API_DISABLED='1',  # the graph API would ask the real cuDNN for engines
        USE_PYTORCH_KERNEL_CACHE='0',  # or empty kernels would be saved for real cards to load
        TORCH_DISABLE_NATIVE_JIT='1',  # Triton, which runs a few ops, needs the real driver
        TORCH_CPP_LOG_LEVEL='ERROR',
    )
    return environ


def resize(mib, device=None):
    """In a process on the card: change its size. Torch keeps its first `total_memory`."""
    for index in range(_MOST_DEVICES) if device is None else [range(_MOST_DEVICES)[device]]:
        ctypes.CDLL(None).simulated_card_resize(index, ctypes.c_size_t(mib))


def set_capability(major, minor):
    """In a process on the card, before torch first uses it."""
    ctypes.CDLL(None).simulated_card_set_capability(10 * major + minor)


@functools.lru_cache(maxsize=None)
def find_torch(python, python_path=''):
    script = 'from importlib.util import find_spec; s = find_spec("torch"); print(s and s.origin)'
    origin = _run([python, '-c', script], env={**os.environ, 'PYTHONPATH': python_path}).strip()
    if origin == 'None':
        raise CardUnavailable(f'{python} has no torch')
    return Path(origin).parent


def build(torch_folder, cache=None):
    """The stand-in for this torch, compiled unless the cache has it."""
    for tool in ('gcc', 'nm'):
        if not shutil.which(tool):
            raise CardUnavailable(f'{tool} is not installed')
    if not (torch_folder / 'lib/libc10_cuda.so').exists():
        raise CardUnavailable(f'{torch_folder} is not a CUDA build of torch')
    includes = sorted(torch_folder.parent.glob('nvidia/*/include'))
    for header in ('cuda_runtime_api.h', 'cudnn.h'):
        if not any((folder / header).exists() for folder in includes):
            raise CardUnavailable(f'no nvidia-* wheel beside {torch_folder} ships {header}')

    inputs = [_SOURCE, Path(__file__), torch_folder / 'version.py']
    key = hashlib.sha256(b''.join(file.read_bytes() for file in inputs)).hexdigest()[:16]
    user_cache = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache')
    library = Path(cache or user_cache / 'mmfit-simulated-card') / key / _LIBRARY
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            library.with_name('libcuda.so').symlink_to(_LIBRARY)  # cuDNN 8.5's name for the driver
        with tempfile.TemporaryDirectory(dir=library.parent) as draft:
            # Parallel builds each work alone, and a rename is atomic.
            _compile(torch_folder, includes, Path(draft)).replace(library)
    return library


def _compile(torch_folder, includes, folder):
    callers = [
        file
        for pattern in ('*cuda*.so', '*nvrtc.so', 'libtorch_python.so')
        for file in (torch_folder / 'lib').glob(pattern)
    ]
    imported = set(re.findall(r' U (\w+)', _run(['nm', '--dynamic', '--undefined-only', *callers])))
    idle = {name for name in imported if _NEEDS_A_DEVICE.match(name)} | _LOOKED_UP
    lines = ['static int succeed(void) { return 0; }']
    lines += [
        f'int {name}(void) __attribute__((weak, alias("succeed")));'
        for name in sorted(idle)
        if not _WORKS_WITHOUT.search(name)
    ]
    (folder / 'idle.c').write_text('\n'.join(lines))
    (folder / 'crt').mkdir()
    (folder / 'crt/host_defines.h').write_text(_HOST_DEFINES)
    command = ['gcc', '-O2', '-shared', '-fPIC', '-pthread', f'-Wl,-soname,{_LIBRARY}']
    command += [f'-I{each}' for each in (*includes, folder)]
    _run([*command, _SOURCE, folder / 'idle.c', '-ldl', '-o', folder / _LIBRARY])
    return folder / _LIBRARY


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f'{command[0]} failed:\n{done.stderr[:4000]}')
    return done.stdout
