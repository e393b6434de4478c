"""Model code of a test's own writing, imported as a worker would import it."""

import builtins
import importlib.util
import sys
import textwrap

import pytest

from mmfit.core.kernels import DECLARED
from mmfit.worker.hollow import card_queries
from mmfit.worker.missing import extensions, imports, stand_ins


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """`own_code(source, other=source)` writes modules, and imports the first as `mine`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(builtins, '__import__', builtins.__import__)
    monkeypatch.setattr(imports, 'stood_in', [])
    monkeypatch.setattr(stand_ins, 'uses', [])
    monkeypatch.setattr(imports, 'fallbacks', {})
    monkeypatch.setattr(extensions, 'vouched_for', set())
    monkeypatch.setattr(extensions, 'training_path', [])
    monkeypatch.setattr(sys, 'meta_path', list(sys.meta_path))
    monkeypatch.setattr(importlib.util, 'find_spec', importlib.util.find_spec)
    monkeypatch.setattr(imports, '_model_packages', set(imports._model_packages))
    for name in ('relied_on', 'told_at_import', 'invented'):
        monkeypatch.setattr(card_queries, name, type(getattr(card_queries, name))())
    written = []

    def load(source, **others):
        for name, text in {'mine': source, **others}.items():
            (tmp_path / f'{name}.py').write_text(textwrap.dedent(text))
            written.append(name)
        importlib.invalidate_caches()
        imports.watch()
        return importlib.import_module('mine')

    yield load
    DECLARED.clear()
    imports.is_users.cache_clear()
    for name in written:
        sys.modules.pop(name, None)
