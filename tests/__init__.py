"""mmfit's tests; conftest.py says how they are run. PYTEST_DONT_REWRITE"""

import sys

if 'pytest' in sys.modules:  # the simulated card also runs in Pythons that lack it
    sys.modules['pytest'].register_assert_rewrite('tests')
