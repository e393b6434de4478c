import pytest

from mmfit.arguments import make_target
from mmfit.core.errors import MMFitError
from mmfit.core.job import PeakRates

CARD = 'name: Mine\nmemory: 20GiB\ncapability: 8.6\n'


def card_in(folder, text, encoding='utf-8'):
    (folder / 'card.yaml').write_text(text, encoding=encoding)
    return make_target(str(folder / 'card.yaml')).card


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_a_card_is_read_with_its_rates_if_it_has_any(tmp_path, encoding):
    card = card_in(tmp_path, CARD, encoding)
    assert (card.name, card.memory_mib, card.capability, card.rates) == (
        'Mine',
        20480,
        (8, 6),
        None,
    )
    assert card_in(tmp_path, CARD + 'tflops: 20\ngb_per_s: 500').rates == PeakRates(20, 0, 500)


@pytest.mark.parametrize(
    ('text', 'cause'),
    [
        ('', 'no keys'),
        ('memory: 20GiB', 'capability'),
        (CARD + 'tflop: 3', "'tflop' is none of"),
        (CARD + 'tflops: 3', '`gb_per_s` must be a positive number'),
        (CARD.replace('GiB', ''), 'describes no card'),
        ('a: [', 'describes no card'),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(MMFitError, match=cause):
        card_in(tmp_path, text)
