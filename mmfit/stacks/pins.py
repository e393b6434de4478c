"""The packages that mmfit installs for itself."""

from __future__ import annotations

import platform
import sys

from mmfit.core.job import Generation
from mmfit.packages import PACKAGES

OLDEST_TRACING_TORCH = (2, 1)  # earlier ones have no meta kernel for convolution backward
OLDEST_MMENGINE = (0, 10, 7)  # earlier ones fail to import beside recent torch

# What a worker's own environment provides. Mirrors the `standalone` extra in setup.cfg.
WORKER_REQUIREMENTS = (
    'torch>=2.1',
    'torchvision>=0.16',
    'mmengine-lite>=0.10.7,<0.11',
    'matplotlib',
    'opencv-python-headless',
    'pycocotools',
    'regex',
    'scipy',
    'setuptools<80',
    'shapely',
)
# On Linux, PyPI's torch brings the CUDA libraries with it.
WORKER_DOWNLOAD = '3 GB' if sys.platform == 'linux' and platform.machine() == 'x86_64' else '400 MB'

# A stack is installed without dependencies and shared by every Python from 3.8 on, so each
# pin is pure Python and runs on all of them. It only fills gaps in the worker's environment.
_COMMON = (
    'addict==2.4.0',
    'einops==0.8.1',
    'fairscale==0.4.13',
    'importlib-metadata==8.5.0',
    'platformdirs==4.3.6',
    'prettytable==3.11.0',
    'six==1.17.0',
    'terminaltables==3.1.10',
    'timm==0.9.16',
    'tomli==2.0.2',
    'tqdm==4.67.1',
    'wcwidth==0.2.13',
    'yapf==0.40.1',
    'zipp==3.20.2',
)


def _package_pins(generation: Generation) -> list[str]:
    """In a fixed order, because a stack's folder is named by a digest of its pins."""
    served = (each for each in PACKAGES if each.generation == generation)
    return sorted({pin for each in served for pin in (each.pin, *each.helper_pins) if pin})


STACKS: dict[Generation, tuple[str, ...]] = {
    'mmcv1': (
        'mmcv==1.7.0',  # forks of mmdet 2.25 accept nothing newer
        *_package_pins('mmcv1'),
        # The ViT backbones in forks of this generation import fvcore.
        'fvcore==0.1.5.post20221221',
        'iopath==0.1.10',
        'portalocker==2.10.1',
        'tabulate==0.9.0',
        'termcolor==2.4.0',
        'yacs==0.1.8',
        *_COMMON,
    ),
    'mmengine': (
        'mmcv-lite==2.1.0',
        'mmengine-lite==0.10.7',
        *_package_pins('mmengine'),
        'ftfy==6.2.3',
        'markdown==3.7',
        'markdown-it-py==3.0.0',
        'mat4py==0.6.0',
        'mdurl==0.1.2',
        'model-index==0.1.11',
        'ordered-set==4.1.0',
        'pygments==2.18.0',
        'rich==13.9.4',
        'termcolor==2.4.0',
        *_COMMON,
    ),
}
STACK_DOWNLOAD = '20 MB'
# For the pins that come as source. mmcv 1.x's setup.py imports pkg_resources.
BUILD_TOOLS = ('setuptools==75.3.0', 'wheel==0.44.0')

# What importing any package needs. Its record's `compiled_needs` and `pure_needs` add to these.
COMPILED_NEEDS = {
    'torchvision': 'torchvision',
    'cv2': 'opencv-python-headless',
    'matplotlib': 'matplotlib',
    'yaml': 'pyyaml',
}
PURE_NEEDS = ('addict', 'yapf')
