"""Real configs, and ways to put a lever to them."""

import pytest

from mmfit.core.job import Card, Target, Workload
from mmfit.core.results import Estimate, FitOptions, HostEstimate, PhaseEstimate
from mmfit.estimation.estimator import Estimator
from mmfit.levers.base import Situation
from mmfit.planner.search import plan
from tests.planner.small_configs import FORK, PRETRAINED, classifier, save


@pytest.fixture
def force(workers):
    def run(config, *levers, gpus=1, **options):
        config = workers.adopt(config) if isinstance(config, dict) else config
        estimator = Estimator(workers, Target(Card('roomy', 10**6, (8, 6)), gpus))
        return plan(config, estimator, FitOptions(forced=frozenset(levers), **options))

    return run


@pytest.fixture
def ask(workers):
    def run(config, question, **arguments):
        worker = workers.for_config(config)
        return worker.ask(question, config=config.for_worker, imports=(), **arguments)

    return run


@pytest.fixture(scope='module')
def fork_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp('fork')
    (folder / 'forked_stages.py').write_text(FORK)
    return folder


@pytest.fixture
def forked(workers, fork_folder, monkeypatch):
    monkeypatch.chdir(fork_folder)
    backbone = dict(type='ForkedStages', init_cfg=PRETRAINED)
    tree = classifier(backbone, custom_imports=dict(imports=['forked_stages']))
    return workers.load(save(tree, fork_folder / 'forked.py'))


@pytest.fixture
def fitted(workers):
    """Each option of a lever, with the config that it leads to."""

    def offer(lever, config, val_mib=1000, image_size=(640, 480)):
        target = Target(Card('24 GiB', 24576))
        train = PhaseEstimate(1000, 1000, (2, 3, 800, 1344), {}, {})
        val = PhaseEstimate(val_mib, val_mib, (1, 3, 800, 1067), {}, {})
        before = Estimate(
            '', config.package, config.generation, target, train, val, HostEstimate(0)
        )
        estimator = Estimator(workers, target, Workload(image_size, 10))
        options = lever.LEVER.offer(Situation(config, before, estimator))
        assert all(option.change.changes_results for option in options)
        return [(option, config.edited(option.change.edits)) for option in options]

    return offer
