"""A fallback is reported if, and only if, the model's code can depend on it."""

import pytest

from mmfit.worker.missing import extensions
from mmfit.worker.missing.fallbacks import missing_kernel, taken_by

GUARD = """
class Slow: pass
try:
    from absent.ops import Fast
    FOUND = True
except ImportError:
    Fast, FOUND = Slow, False
def attend():
    return 1 if FOUND else 2
"""


def net(body):
    return f'\nclass Net:\n  def forward(self): {body}'


@pytest.mark.parametrize(
    'source',
    [
        GUARD + net('return FOUND'),
        GUARD + 'class Net(Fast): pass',
        GUARD + 'STEPS = 1 if FOUND else 9' + net('return STEPS'),
        'from guarded import attend' + net('return attend()'),
        'from guarded import FOUND' + net('return FOUND'),
        'import guarded' + net('return guarded.FOUND'),
        'from guarded import attend\nclass Net:\n  def __init__(self): self.run = attend',
        'from importlib.util import find_spec\nHAS = find_spec("absent")' + net('return HAS'),
        'class Net:\n  def __init__(self):\n    try: import absent\n    except Exception: pass',
    ],
)
def test_one_that_the_model_can_depend_on_is_reported(own_code, source):
    model = own_code(source, guarded=GUARD).Net()
    assert [extensions.top(failed.module) for failed in taken_by([model])] == ['absent']


@pytest.mark.parametrize('source', [GUARD, 'from guarded import attend'])
def test_one_for_other_code_is_not(own_code, source):
    assert taken_by([own_code(source + net('return 1'), guarded=GUARD).Net()]) == []


def test_nor_is_one_that_defines_nothing(own_code):
    source = 'try: import absent\nexcept ImportError: pass' + net(
        'return self.new and absent.run()'
    )
    assert taken_by([own_code(source).Net()]) == []


FAST_PATH = 'try:\n  import xformers.ops\n  fast = True\nexcept ImportError:\n  fast = False'


def test_a_kernel_package_is_absent_unless_training_has_it(own_code):
    assert own_code(FAST_PATH).fast is False
    assert missing_kernel() == 'xformers'


def test_training_has_one_that_a_later_file_cannot_do_without(own_code):
    mine = own_code('import first, later', first=FAST_PATH, later='from xformers import ops')
    assert mine.first.fast


def test_the_user_can_say_that_training_has_it(own_code):
    extensions.vouched_for.add('xformers')
    mine = own_code(f'{FAST_PATH}\nimport importlib.util as u\nspec = u.find_spec("xformers")')
    assert mine.fast and mine.spec


@pytest.mark.parametrize(
    'package, file', [('xformers', 'xformers/__init__.py'), ('DCNv3', 'DCNv3.cpython-36m.so')]
)
def test_it_is_found_in_the_training_environment_and_never_run(own_code, tmp_path, package, file):
    installed = tmp_path / 'training' / file
    installed.parent.mkdir(parents=True)
    installed.write_text('raise SystemExit')
    extensions.training_path.append(str(tmp_path / 'training'))
    assert own_code(FAST_PATH.replace('xformers.ops', package)).fast
