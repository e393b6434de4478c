"""Runs the cases of some modules in one process, because importing a stack takes seconds.

Usage: batch_case_runner.py FOLDER GENERATION MODULE...
"""

import importlib
import json
import os
import sys
import traceback
import warnings
from importlib.util import find_spec
from pathlib import Path

PACKAGES = {'mmengine': ('mmdet', 'mmseg', 'mmpretrain'), 'mmcv1': ('mmdet', 'mmseg', 'mmcls')}


def main(folder, generation, *modules):
    warnings.simplefilter('ignore')
    sys.path.insert(0, str(Path(__file__).parent))
    os.chdir(folder)
    from mmfit.worker.framework import import_package

    if not find_spec('mmcv._ext'):
        import_package('mmdet', generation)
    for package in PACKAGES[generation]:
        importlib.import_module(f'{package}.datasets')
    results = {}
    for module in modules:
        for name, case in vars(importlib.import_module(module)).items():
            if name.startswith('case_') and case.__module__ == module:
                try:
                    case(generation)
                    results[f'{module}.{name}'] = ''
                except Exception:
                    results[f'{module}.{name}'] = traceback.format_exc()
    Path('results.json').write_text(json.dumps(results))


if __name__ == '__main__':
    main(*sys.argv[1:])
