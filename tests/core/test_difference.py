import pytest

from mmfit.core.difference import edits_between, same, unscoped
from mmfit.core.tree import REMOVE, Edit, apply_edits


@pytest.mark.parametrize(
    'first, second', [(512, 512.0), (1, True), ((1, 2), [1, 2]), ([1], [1, 1])]
)
def test_values_that_a_framework_tells_apart_differ(first, second):
    assert not same({'key': [first]}, {'key': [second]})


def test_neither_nan_nor_the_order_of_keys_is_a_difference():
    assert edits_between({'a': float('nan'), 'b': 1}, {'b': 1, 'a': float('nan')}) == []


def test_keys_are_changed_added_and_removed_one_by_one():
    old, new = {'a': {'kept': 1, 'changed': 2, 'gone': 3}}, {'a': {'kept': 1, 'changed': 4}, 'b': 5}
    edits = edits_between(old, new)
    assert {edit.key: edit.value for edit in edits} == {'a.changed': 4, 'a.gone': REMOVE, 'b': 5}
    assert apply_edits(old, edits) == new


def test_a_list_is_edited_in_place_only_while_it_holds_the_same_components():
    old = {'hooks': [{'type': 'A', 'interval': 1}]}
    tuned, other = [{'type': 'A', 'interval': 2}], [{'type': 'B', 'interval': 1}]
    assert edits_between(old, {'hooks': tuned}) == [Edit(('hooks', 0, 'interval'), 2)]
    assert edits_between(old, {'hooks': other}) == [Edit(('hooks',), other)]


def test_a_packages_own_scope_is_taken_off_except_inside_another_packages_part():
    flip, own = {'type': 'Flip'}, {'type': 'Flip', '_scope_': 'mmdet'}
    foreign = {'type': 'Net', '_scope_': 'mmpretrain', 'part': own}

    def tree(part):
        return {'wrapper': {'type': 'Amp', 'inner': part}, 'policies': ([part, foreign], 3)}

    assert unscoped(tree(own), 'mmdet::a/b.py') == tree(flip)
    assert unscoped(tree(own), '') == tree(own)
