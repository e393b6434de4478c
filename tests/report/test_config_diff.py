from mmfit.report.config_diff import config_diff


def test_the_diff_names_the_deepest_keys():
    old = {'steps': [{'end': 5}, {'end': 9}], 'scale': (8, 8), 'gone': 1}
    new = {'steps': [{'end': 10}, {'end': 9}, {'type': 'Cap'}], 'scale': (4, 4)}
    assert list(config_diff(old, new)) == [
        '- steps.0.end = 5',
        '+ steps.0.end = 10',
        "+ steps.2 = dict(type='Cap')",
        '- scale = (8, 8)',
        '+ scale = (4, 4)',
        '- gone = 1',
    ]
