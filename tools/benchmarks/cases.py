"""The jobs that mmfit is scored on: logged runs, the model zoos, and one config per folder."""

from __future__ import annotations

import csv
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

from ruamel.yaml import YAML

from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import type_name
from mmfit.stacks import Workers

PACKAGES = {  # label -> import name, generation
    'mmdet3': ('mmdet', 'mmengine'),
    'mmdet2': ('mmdet', 'mmcv1'),
    'mmseg1': ('mmseg', 'mmengine'),
    'mmseg0': ('mmseg', 'mmcv1'),
    'mmpretrain': ('mmpretrain', 'mmengine'),
    'mmcls': ('mmcls', 'mmcv1'),
}
FAMILY = {
    'mmyolo': ('mmyolo', 'mmengine'),
    'mmrotate1': ('mmrotate', 'mmengine'),
    'mmrotate0': ('mmrotate', 'mmcv1'),
    'mmpose': ('mmpose', 'mmengine'),
    'mmpose0': ('mmpose', 'mmcv1'),
    'selfsup': ('mmpretrain', 'mmengine'),
}
_MOST_WAITING = 0.3  # of an iteration
_ZOO_GPUS = {'mmdet': 8, 'mmseg': 4}
_MIB_PER_LISTED_GB = 1000  # PSPNet R50 logs 6111 MiB and is listed as 6.1

# mmdetection's projects/example_largemodel/README.md, in GB: checkpointing -> fp32, AMP.
_DINO_SWIN_L = 'dino/dino-5scale_swin-l_8xb2-12e_coco.py'
_DINO_TABLE = {
    ('none', 'model.backbone.with_cp=False'): (49, 39),
    ('backbone', 'model.backbone.with_cp=True'): (33, 25),
    ('backbone+encoder', 'model.encoder.num_cp=6'): (18, 13),
}


@dataclass(frozen=True)
class Case:
    name: str
    package: str  # a key of PACKAGES or FAMILY, or a logged run's own word
    config: Path
    group: str = ''
    measured_mib: int | None = None
    measured_val_mib: int | None = None
    gpu: str = 'v100-32gb'
    gpus: int = 1
    torch: str | None = None
    options: tuple[str, ...] = ()
    outcome: str = 'ran'
    source: str = ''  # who published a logged run
    measured_s: float | None = None  # of an iteration, where it was not waiting for its loader


def logged_runs(folder: Path) -> Iterator[Case]:
    """`folder` holds runs.tsv and runs/<run>.py; docs/accuracy.md gives the columns."""
    with open(folder / 'runs.tsv', encoding='utf-8-sig', newline='') as table:
        for row in csv.DictReader(table, delimiter='\t'):
            yield Case(
                name=row['run'],
                package=row['package'],
                config=folder / 'runs' / f'{row["run"]}.py',
                group=row['shapes'],
                measured_mib=int(row['train_mib']),
                measured_val_mib=int(row['val_mib']) if row.get('val_mib') else None,
                gpu=row['gpu'],
                gpus=int(row['gpus']),
                torch=row['torch'],
                outcome=row.get('outcome') or 'ran',
                source=row.get('source') or row['run'],
                measured_s=_step_seconds(row),
            )


def _step_seconds(row: dict[str, str]) -> float | None:
    whole, waiting = (float(row.get(key) or 0) for key in ('time_s', 'data_time_s'))
    return whole - waiting if whole and waiting <= _MOST_WAITING * whole else None


def dino_table(configs: Path) -> Iterator[Case]:
    for (checkpointing, option), sizes in _DINO_TABLE.items():
        for precision, size in zip(('fp32', 'amp'), sizes):
            amp = ('optim_wrapper.type=AmpOptimWrapper',) if precision == 'amp' else ()
            yield Case(
                name=f'dino-swin-l/{checkpointing}/{precision}',
                package='mmdet3',
                config=configs / _DINO_SWIN_L,
                group='dino',
                measured_mib=size * _MIB_PER_LISTED_GB,
                gpu='a100-80gb',
                gpus=8,
                torch='2.0',
                options=(option, *amp),
            )


def stock_configs(label: str, workers: Workers) -> Path:
    """The `.mim/configs` folder of the package that the worker uses."""
    package, generation = {**PACKAGES, **FAMILY}[label]
    layout = workers.for_config(LoadedConfig({}, package, generation)).layout
    script = Path(__file__).with_name('in_stack.py')
    command = [*layout.command(), str(script), 'locate', package]
    found = subprocess.run(command, env=layout.environ(), capture_output=True, check=True)
    return Path(os.fsdecode(found.stdout.strip())) / '.mim' / 'configs'


def folders(configs: Path) -> list[Path]:
    skipped = ('_base_', 'common', '__pycache__')
    return sorted(path for path in configs.iterdir() if path.is_dir() and path.name not in skipped)


def first_in_folder(label: str, folder: Path, workers: Workers) -> Iterator[Case]:
    """The first config in scope, from those that the zoo lists with their memory if it can."""
    indexed = list(listed(folder, folder.parents[1]))
    measured = [entry for entry in indexed if entry[1]]
    files = [(path, None) for path in sorted(folder.rglob('*.py'))]
    for config, gigabytes in measured + indexed + files:
        if _is_in_scope(config, workers):
            yield Case(
                name=f'{label}/{folder.name}',
                package=label,
                config=config,
                group='zoo' if gigabytes else 'unlisted',
                measured_mib=round(gigabytes * _MIB_PER_LISTED_GB) if gigabytes else None,
                gpus=_ZOO_GPUS.get(PACKAGES[label][0], 1),
                torch='1.6' if gigabytes else None,
            )
            return


def _is_in_scope(path: Path, workers: Workers) -> bool:
    """Whether it trains a detector, segmentor or image classifier."""
    try:
        config = workers.load(path)
    except MMFitError as error:
        return 'not a training config' not in error.cause  # any other failure counts against us
    model = config.tree['model']
    if config.package == 'mmdet':
        return 'tracker' not in model and 'ReID' not in type_name(model)
    return config.package == 'mmseg' or type_name(model).endswith('Classifier')


def listed(folder: Path, repository: Path) -> Iterator[tuple[Path, float | None]]:
    reader = YAML(typ='safe')
    reader.allow_duplicate_keys = True
    for index in sorted(folder.glob('*.y*ml')):
        content = reader.load(index)
        for model in content.get('Models') or () if isinstance(content, dict) else ():
            config = repository / str(model.get('Config'))
            if config.is_file():
                yield config, _gigabytes(model.get('Metadata') or {})


def _gigabytes(metadata: dict[str, Any]) -> float | None:
    listed = metadata.get('Training Memory (GB)', metadata.get('Memory (GB)'))
    number = re.match(r'\d+(\.\d+)?', str(listed))
    return float(number.group()) if number else None
