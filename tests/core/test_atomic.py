import pytest

from mmfit.core.atomic import drafted, publish
from mmfit.core.errors import MMFitError


def test_a_file_that_appears_during_the_search_is_kept(tmp_path):
    output = tmp_path / 'child.py'
    with drafted(output, 'fitted') as draft, pytest.raises(MMFitError, match='already exists'):
        output.write_text('mine')
        publish(draft, output, force=False)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {'child.py': b'mine'}
