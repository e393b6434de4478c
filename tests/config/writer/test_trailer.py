"""The record at the end of a child survives what people and their tools do to the file."""

import json

import pytest
from ruamel.yaml import YAML

from mmfit.config.header import COMMENT_PREFIX, JSON_KEY, Header, read_header
from mmfit.config.recipe.finding import find_recipe
from mmfit.config.writer.child import render_child
from mmfit.core.job import Card, Target, Workload
from tests.config.config_samples import engine, write

T4 = Target(Card('Tesla T4', 14913, (7, 5), 't4'), gpus=4)


def child(path):
    header = Header(T4, Workload(objects=7), find_recipe(engine(), 4), 8200, 8290)
    return render_child(engine(), [], path, header).text


def record_first(text):
    """As children were written before."""
    return ''.join(sorted(text.splitlines(True), key=lambda it: not it.startswith(COMMENT_PREFIX)))


def through_yapf(text):
    return pytest.importorskip('yapf.yapflib.yapf_api').FormatCode(text, style_config='pep8')[0]


@pytest.mark.parametrize(
    'edit',
    [
        lambda text: text + 'load_from = "a.pth"\n',
        lambda text: text.rstrip('\n'),
        lambda text: text.replace('\n', ' \r\n'),
        lambda text: text.replace(COMMENT_PREFIX, f'    {COMMENT_PREFIX}'),
        record_first,
        through_yapf,
    ],
)
def test_the_record_is_read_after_an_edit(tmp_path, edit):
    path = tmp_path / 'fitted.py'
    header = read_header(write(path, child(path)))
    path.write_bytes(edit(child(path)).encode())
    assert read_header(path) == header and header.target == T4


@pytest.mark.parametrize('suffix', ['.py', '.yaml'])
def test_people_read_the_top_and_mmfit_the_end(tmp_path, suffix):
    lines = child(tmp_path / f'fitted{suffix}').splitlines()
    assert lines[0].endswith('4 x Tesla T4 (14.6 GiB): needs 8.0 GiB, about as before.')
    stored = [line.startswith(COMMENT_PREFIX) for line in lines]
    assert stored == sorted(stored) and stored[-1]


def test_settings_may_follow_the_record_in_yaml(tmp_path):
    path = tmp_path / 'fitted.yaml'
    text = child(path) + 'seed: 1\n'
    assert YAML(typ='safe').load(text)['seed'] == 1 and read_header(write(path, text)).target == T4


def test_json_ends_with_the_record_which_opens_with_the_notes(tmp_path):
    *_, (key, record) = json.loads(child(tmp_path / 'fitted.json')).items()
    assert (key, next(iter(record))) == (JSON_KEY, 'notes')
    assert record['notes'][0].startswith('Fitted by mmfit')
