import pytest


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """tmp_path as the current folder, with an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('MMFIT_CACHE', str(tmp_path / 'cache'))
