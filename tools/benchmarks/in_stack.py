"""The parts of the benchmarks that run in a worker's Python, beside the model packages."""

from __future__ import annotations

import importlib.util
import sys
import time
from typing import Any

from mmfit.core.job import LoadedConfig
from mmfit.worker.framework import activate, import_package
from mmfit.worker.old_names import restore_old_names


def locate(package: str) -> None:
    spec: Any = importlib.util.find_spec(package)
    print(spec.submodule_search_locations[0])


def real_step(package: str, generation: Any, path: str, batch: str) -> None:
    """Print the seconds of a real forward and backward pass on the CPU."""
    import_package(package, generation)
    from mmengine import Config

    from mmfit.config.native import to_tree
    from mmfit.core.job import DataFacts
    from mmfit.runtime.batches import worst_batches
    from mmfit.worker.steps.building import build_model

    config = LoadedConfig(to_tree(Config.fromfile(path)), package, generation)
    cfg, _ = activate(config)
    facts = DataFacts(((640, 480),), objects=20, source='')
    data = worst_batches(cfg, package, generation, 'train', facts, int(batch))[0].data
    model: Any = build_model(cfg, config)
    started = time.perf_counter()
    losses = model(**model.data_preprocessor(data, True), mode='loss')
    model.parse_losses(losses)[0].backward()
    print(time.perf_counter() - started)


if __name__ == '__main__':
    restore_old_names()
    commands: dict[str, Any] = {'locate': locate, 'import': import_package, 'step': real_step}
    commands[sys.argv[1]](*sys.argv[2:])
