"""Who gets a stand-in, and who the real function."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mmfit.runtime.patching import patched


def test_only_the_caller_gets_a_stand_in_and_only_meanwhile():
    library = SimpleNamespace(answer=lambda: 1)
    real = library.answer
    with pytest.raises(KeyError), patched(library, {'answer': lambda: 2}):
        imported = library.answer
        assert imported() == 2
        with ThreadPoolExecutor() as other_thread:
            assert other_thread.submit(imported).result() == 1
        child = os.fork() or os._exit(imported())
        assert os.WEXITSTATUS(os.waitpid(child, 0)[1]) == 1
        raise KeyError
    assert library.answer is real
    assert imported() == 1
