"""Moving between Config objects and trees."""

import collections
import os
import pathlib

import pytest
from mmengine.config import Config

from mmfit.config.native import to_native, to_tree
from mmfit.core.errors import MMFitError
from mmfit.core.tree import Reference
from tests.config.config_samples import engine_tree


def test_a_config_object_makes_the_round_trip(workers):
    extras = {'kind': collections.OrderedDict, 'root': pathlib.PurePath('a'), 'size': (1, [2])}
    original = Config(engine_tree(default_scope='mmseg', extras=extras))
    adopted = workers.adopt(original)
    assert (adopted.package, adopted.path) == ('mmseg', None)
    assert type(adopted.tree['model']) is dict
    assert adopted.tree['extras']['kind'] == Reference('collections', 'OrderedDict')
    assert to_native(adopted.tree, 'mmengine').extras == extras


def test_lazy_references_can_be_dumped_and_built():
    tree = {'a': {'type': Reference('os', 'path.join')}}
    config = to_native(tree, 'mmengine', lazy=True)
    assert "type='os.path.join'" in config.pretty_text
    assert config.a.type is os.path.join
    assert to_tree(config) == tree


def test_only_a_type_may_stay_unimported():
    missing = Reference('no_such_module', 'Thing')
    assert to_native({'a': {'type': missing}}, 'mmengine').a.type == 'no_such_module.Thing'
    with pytest.raises(MMFitError, match='no_such_module.Thing for `layer`'):
        to_native({'a': {'layer': missing}}, 'mmengine')


def test_a_value_that_cannot_travel_is_named():
    tree = to_tree({'a': {'schedule': lambda step: step}})
    with pytest.raises(MMFitError, match='`schedule`'):
        to_native(tree, 'mmengine')
