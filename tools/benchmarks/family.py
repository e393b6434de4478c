"""Stock configs beyond the first six packages' zoos: a folder's first, or every sliding window."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator

import cases
from scoring import Record

from mmfit.api import make_target
from mmfit.config import dialect_for
from mmfit.core.errors import MMFitError
from mmfit.core.tree import Tree, lookup, walk
from mmfit.core.units import MIB
from mmfit.estimation.estimator import Estimator
from mmfit.stacks import Workers
from mmfit.worker.hollow.peak import peak_bytes

LABELS = tuple(cases.FAMILY)
_OUT_OF_SCOPE = ('deploy', 'body_3d_keypoint')  # export settings, and models with no image input
_FIRST_WEIGHTS = ('pretrained', 'init_cfg')  # which no trace loads
_TRAINS = (r'(?m)^model =', r'(?m)^(train_dataloader|data) =')
_SELF_SUPERVISED = 'SelfSupDataPreprocessor|TwoNormDataPreprocessor'
_QUOTED_CONFIG = re.compile(r"""['"]([\w./+-]+\.py)['"]""")


def one_per_folder(label: str, only: str, workers: Workers) -> Iterator[cases.Case]:
    """The first config that a folder's index lists. One that mmfit refuses is not passed over."""
    root = cases.stock_configs(label, workers)
    folders = [folder for folder in cases.folders(root) if folder.name not in _OUT_OF_SCOPE]
    if label == 'mmpose0':  # whose tasks are divided once more, by their kind of input
        folders = sorted(root.glob('*/2d_kpt_sview_rgb_img'))
    if label.startswith('mmpose'):  # a folder for each task, and in it one for each algorithm
        folders = [folder for task in folders for folder in cases.folders(task)]
    for folder in folders:
        name = f'{label}/{folder.relative_to(root).as_posix()}'
        listed = [config for config, _ in cases.listed(folder, root.parent)]
        files = (*listed, *sorted(folder.rglob('*.py'))) if re.search(only, name) else ()
        signs = (*_TRAINS, *[_SELF_SUPERVISED] * (label == 'selfsup'))
        trains = (file for file in files if all(re.search(sign, _text(file)) for sign in signs))
        config = next((file for file in trains if 'benchmarks' not in file.parts[-2:]), None)
        if config:
            yield cases.Case(name, label, config, group=label, gpu='a100-80gb')


def sliding(workers: Workers) -> Iterator[cases.Case]:
    for label in ('mmseg1', 'mmseg0'):
        root = cases.stock_configs(label, workers)
        for file in (
            file for folder in cases.folders(root) for file in sorted(folder.glob('*.py'))
        ):
            if 'slide' in _text(file):
                yield cases.Case(f'{label}/{file.relative_to(root).as_posix()}', label, file, label)


class SlidingWindows:
    """Configs that differ only in their schedule or first weights share one trace."""

    def __init__(self, workers: Workers, whole: bool) -> None:
        self.workers, self.whole = workers, whole
        self._seen: dict[str, Record] = {}

    def measure(self, case: cases.Case) -> Record:
        try:
            config = self.workers.load(case.config)
            modes = (lookup(at, 'test_cfg', 'mode') for at in (config.tree['model'], config.tree))
            if 'slide' not in modes:
                return {'slides': False}
            estimator = Estimator(self.workers, make_target(gpu=case.gpu))
            dialect = dialect_for(config)
            loaders = [dialect.loader('val'), lookup(config.tree, *dialect.dataset_root('val'))]
            traced = [config.tree['model'], config.tree.get('data_preprocessor'), loaders]
            key = repr(dialect.step_tree('train')) * self.whole + _without_weights(traced)
        except MMFitError as error:
            return {'error': error.cause}
        if key in self._seen:
            return self._seen[key]
        try:
            if self.whole:
                estimator.estimate(config, break_even=False)
            peaks = (peak_bytes(it.events, it.sizes) for it in estimator.traces(config, 'val'))
            record: Record = {'val_tensors_mib': round(max(peaks) / MIB)}
        except MMFitError as error:
            record = {'error': error.cause}
        self._seen[key] = {**record, 'same_as': case.name}
        return record


def _without_weights(parts: list[Any]) -> str:
    plain: Tree = json.loads(json.dumps(parts, default=repr))
    for _, node in list(walk(plain)):
        for key in _FIRST_WEIGHTS:
            node.pop(key, None)
    return json.dumps(plain, sort_keys=True)


@lru_cache(maxsize=None)
def _text(config: Path) -> str:
    """Of a file and its bases. Searching that is far quicker than loading every config."""
    text = config.read_text(encoding='utf-8')
    bases = (config.parent / name for name in _QUOTED_CONFIG.findall(text))
    return '\n'.join([text, *(_text(base.resolve()) for base in bases if base.is_file())])
