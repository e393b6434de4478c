"""A stock config's model and optimizer, built in a stack as the hook finds them."""

from importlib import import_module
from pathlib import Path

from mmfit.config import dialect_for
from mmfit.config.native import to_tree
from mmfit.core.job import LoadedConfig, Workload
from mmfit.packages import package_of
from mmfit.runtime.steps import steps_for

STRIP = Workload((640, 80), objects=4, one_size=True)  # resizes to few pixels


def stock_steps(generation, package, name, options=None, device='cuda'):
    library = import_module('mmcv' if generation == 'mmcv1' else 'mmengine')
    for part in ('models', 'datasets'):
        import_module(f'{package}.{part}')
    file = Path(import_module(package).__file__).parent / '.mim' / 'configs' / name
    cfg = library.Config.fromfile(str(file))
    cfg.merge_from_dict(options or {})
    config = LoadedConfig(to_tree(cfg), package, generation)
    kind = steps_for(generation)
    kind.enter_scope(config)
    model = kind.without_sync_bn(kind.build_model(cfg, package_of(config))).to(device)
    steps = kind(model, config, dialect_for(config).settings())
    steps.prepare_model()
    steps.build_optimizer(cfg)
    return steps
