"""mmfit's tests; conftest.py says how they are run. PYTEST_DONT_REWRITE"""

import pytest

pytest.register_assert_rewrite('tests')
