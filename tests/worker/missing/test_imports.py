"""A missing import matters only where it is used, and is never mistaken for the real thing."""

import sys

import pytest

from mmfit.worker.missing import imports, stand_ins
from mmfit.worker.missing.stand_ins import MissingImportUsed


@pytest.mark.parametrize(
    'unused',
    [
        'import absent',
        'import absent.inner.most as most',
        'from absent.inner import this, that',
        'import json.absent\nassert json.dumps(1) == "1"',
        'from json import dumps, absent\nassert dumps(1) == "1"',
        'import absent\nabsent.set_style("dark")\nlog = absent.logger(__name__).bind()',
        'import absent, typing\ndef plot(a: typing.Optional[absent.A], b: absent.B[int]): pass',
        'import absent\nclass Unused(absent.Base, option=1): pass',
        'import absent\n@absent.jit(fast=True)\ndef unused(): pass',
        'try:\n  import absent\nexcept ImportError:\n  raise ImportError("install it")',
        'try:\n  import absent\nexcept KeyError:\n  pass',
        'def late():\n  import absent\nlate()',
    ],
)
def test_an_unused_import_may_be_missing(own_code, unused):
    assert own_code(f'{unused}\nanswer = 42').answer == 42
    assert ['absent' in failed.module for failed in imports.stood_in] == [True]
    assert 'absent' not in sys.modules


@pytest.mark.parametrize(
    'source',
    [
        'def use(): return absent.blur(1)',
        'layer = absent.Layer(3)\ndef use(): return layer(1)',
        'class use(absent.Base):\n  def __init__(self): pass',
        '@absent.jit\ndef use(): return 1',
        '@absent.jit(fast=True)\ndef use(): return 1',
        'class use: pass\nabsent.patch(use)',
        'width = absent.WIDTH * 2\ndef use(): return list(range(width))',
        'def use(): return isinstance(1, absent.Kind)',
        'def use(): return absent.MODE == object()',
        'if absent.has_gpu(): pass',
        'new = absent.__version__ >= "2"',
        'for name in absent.NAMES: pass',
    ],
)
def test_whatever_depends_on_one_raises_and_names_it(own_code, source):
    with pytest.raises(MissingImportUsed, match="No module named 'absent'"):
        own_code(f'import absent\n{source}').use()


@pytest.mark.parametrize(
    'probe',
    [
        'try:\n  import absent\n  found = True\nexcept ImportError:\n  found = False',
        'try:\n  from json import absent\n  found = True\nexcept:\n  found = False',
        'try:\n  import fast\n  found = True\nexcept (OSError, Exception):\n  found = False',
        'found = False\nwith contextlib.suppress(ImportError):\n  import absent\n  found = True',
        'found = importlib.util.find_spec("absent") is not None',
    ],
)
def test_a_probe_fails_even_after_a_stand_in_was_given(own_code, probe):
    source = f'import absent, contextlib, importlib.util\n{probe}'
    assert own_code(source, fast='import absent').found is False


def test_a_use_whose_error_is_swallowed_is_remembered(own_code):
    own_code('import absent\ntry: wide = bool(absent.WIDE)\nexcept Exception: wide = False')
    assert stand_ins.uses == [('absent.WIDE', True)]


def test_naming_one_of_mmfits_hooks_does_not_make_mmfit_model_code(own_code):
    imports.watch('mmfit.hooks.val_cap')
    assert own_code('import absent\nanswer = 42').answer == 42


def test_libraries_get_no_stand_ins(own_code, tmp_path, monkeypatch):
    installed = tmp_path / 'site-packages'
    installed.mkdir()
    (installed / 'needy_library.py').write_text('import absent\nworks = True')
    monkeypatch.syspath_prepend(installed)
    mine = own_code('import needy_library')
    with pytest.raises(MissingImportUsed, match=r"needy_library.works .* named 'absent'"):
        bool(mine.needy_library.works)
