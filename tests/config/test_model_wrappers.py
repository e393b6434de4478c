"""Configs of forks whose train script wraps the model."""

from mmfit.config import dialect_for
from mmfit.core.job import LoadedConfig


def dialect(ratio, **keys):
    data = {'samples_per_gpu': 10, 'train': {}, 'sampler': {'train': {'sample_ratio': ratio}}}
    return dialect_for(LoadedConfig({'model': {}, 'data': data, **keys}, 'mmdet', 'mmcv1'))


def test_a_batch_keeps_the_samplers_mix_only_where_that_divides_it():
    one_in_five = dialect([1, 4])
    assert [size for size in range(1, 11) if one_in_five.keeps_source_mix(size)] == [5, 10]
    assert [size for size in range(1, 11) if one_in_five.batch_refusal(size)] == [1]


def test_a_trace_is_sent_the_wrapper_and_the_sampler():
    wrapper = {'type': 'Teacher', 'model': '${model}'}
    sent = dialect([1, 1], semi_wrapper=wrapper, note={'type': 'Unused'}).step_tree('train')
    assert (sent['semi_wrapper'], 'note' in sent) == (wrapper, False)
    assert sent['data']['sampler'] == {'train': {'sample_ratio': [1, 1]}}
