"""A fallback is reported if, and only if, the model's code can depend on it."""

import sys
from importlib import metadata

import pytest

from mmfit.worker.missing import extensions, imports
from mmfit.worker.missing.fallbacks import missing_kernel, taken_by
from mmfit.worker.missing.versions import watch_versions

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


@pytest.fixture
def site_packages(own_code, tmp_path, monkeypatch):
    """Writes packages into an installation."""

    def install(**sources):
        for name, source in sources.items():
            (tmp_path / 'site-packages' / name).mkdir(parents=True)
            (tmp_path / 'site-packages' / name / '__init__.py').write_text(source)
            monkeypatch.setitem(sys.modules, name, None)  # so that it is forgotten afterwards
            del sys.modules[name]
        monkeypatch.syspath_prepend(tmp_path / 'site-packages')

    return install


@pytest.mark.parametrize(
    ('package', 'missing', 'reported'),
    [('project', 'absent', 1), ('mmpose', 'xformers', 1), ('mmpose', 'absent', 0)],
)
def test_that_of_an_installed_project_is_reported(
    own_code, site_packages, package, missing, reported
):
    site_packages(**{package: GUARD.replace('absent', missing) + net('return attend()')})
    imports.watch(package)
    assert len(taken_by([own_code(f'from {package} import Net').Net()])) == reported


PROBES = [
    'try:\n  import triton\n  HAS = True\nexcept ImportError:\n  HAS = False',
    'from importlib.util import find_spec\nHAS = bool(find_spec("triton"))',
    'from importlib.metadata import version\n'
    'try: HAS = bool(version("triton"))\nexcept ImportError: HAS = False',
]


@pytest.fixture
def versions(monkeypatch):
    monkeypatch.setattr(
        metadata.Distribution, 'from_name', vars(metadata.Distribution)['from_name']
    )
    watch_versions.__wrapped__()


@pytest.mark.parametrize('probe', PROBES)
@pytest.mark.parametrize('has', [False, True])
def test_the_triton_of_the_workers_torch_is_not_trainings(
    own_code, versions, monkeypatch, probe, has
):
    monkeypatch.setitem(sys.modules, 'mmcv', None)
    extensions.vouched_for.update(['triton'] * has)
    mine = own_code(probe + net('return HAS'))
    assert mine.HAS is has
    assert [failed.module for failed in taken_by([mine.Net()])] == ['triton'] * (not has)


def test_a_triton_beside_the_mmcv_that_trains_is(own_code, tmp_path, monkeypatch):
    for name in ('torch', 'triton', 'mmcv'):
        (tmp_path / 'env' / name).mkdir(parents=True)
        (tmp_path / 'env' / name / '__init__.py').touch()
    extensions.training_path.append(str(tmp_path / 'env'))
    mmcv = type(sys)('mmcv')
    mmcv.__file__ = str(tmp_path / 'env' / 'mmcv' / '__init__.py')
    monkeypatch.setitem(sys.modules, 'mmcv', mmcv)
    assert own_code(PROBES[0]).HAS


def test_a_version_is_given_for_a_kernel_package_that_training_has(own_code, versions):
    extensions.vouched_for.add('flash_attn')
    mine = own_code('from importlib.metadata import version\nfound = version("flash-attn")')
    assert mine.found == extensions.FOLLOWED_RELEASES['flash_attn']
