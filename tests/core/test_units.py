import pytest

from mmfit.core.errors import MMFitError
from mmfit.core.units import format_mib, parse_size


@pytest.mark.parametrize(
    'text, mib',
    [
        ('11GiB', 11264),
        (' 1.5 gib ', 1536),
        ('32G', 32768),
        ('16GB', 15258),
        ('900MiB', 900),
        ('1T', 1048576),
    ],
)
def test_sizes(text, mib):
    assert parse_size(text) == mib


@pytest.mark.parametrize('text', ['16', '', '-1GiB', '0GiB', 'lots', 'nanGiB', '1,5GiB', 16])
def test_nonsense_sizes_are_refused(text):
    with pytest.raises(MMFitError, match='11GiB'):
        parse_size(text)


def test_sizes_are_shown_in_the_handier_unit():
    assert [format_mib(mib) for mib in (0, 0.25, 900, 14913)] == [
        '0 MiB',
        '0.2 MiB',
        '900 MiB',
        '14.6 GiB',
    ]
