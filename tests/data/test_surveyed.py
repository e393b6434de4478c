"""A trace of real samples is kept only while their files stay as they were."""

import os

import pytest

from mmfit.core.inputs import Inputs
from mmfit.data.surveyed import file_states, stamp_of
from mmfit.estimation.trace_cache import TraceCache

CHANGES = {
    'overwritten': lambda clips: (clips / 'a' / 'one.mp4').write_text('longer'),
    'added': lambda clips: (clips / 'a' / 'two.mp4').write_text(''),
    'removed': lambda clips: (clips / 'a' / 'one.mp4').unlink(),
}


@pytest.mark.parametrize('change', CHANGES)
def test_a_change_that_no_worker_saw_drops_the_trace(tmp_path, change):
    clips = tmp_path / 'clips'
    (clips / 'a').mkdir(parents=True)
    (clips / 'a' / 'one.mp4').write_text('short')
    os.symlink(clips, clips / 'a' / 'circle')
    answer = [{'files': [[str(clips)], stamp_of(file_states([str(clips)]))]}]
    TraceCache(tmp_path / 'cache').write('key', answer, Inputs())
    assert TraceCache(tmp_path / 'cache').read('key', lambda inputs: True) == answer
    CHANGES[change](clips)
    assert TraceCache(tmp_path / 'cache').read('key', lambda inputs: True) is None
