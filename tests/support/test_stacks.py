import mmcv
import mmdet
import pytest

import mmfit
from tests.support.stacks import ROOT

pytestmark = pytest.mark.in_stack('mmengine', 'mmcv1', 'real-mmengine', 'real-mmcv1')


def test_a_stack_has_its_generation_and_this_mmfit(stack):
    majors = (mmcv.__version__[0], mmdet.__version__[0])
    assert majors == {'mmcv1': ('1', '2'), 'mmengine': ('2', '3')}[stack.generation]
    assert mmfit.__file__ == str(ROOT / 'mmfit' / '__init__.py')


def test_only_real_stacks_have_compiled_ops(stack):
    from mmcv.ops.nms import ext_module

    assert hasattr(ext_module, '__file__') == (stack.kind == 'real')
