from pathlib import Path

import numpy as np
import psutil
import pytest

from mmfit.runtime.batches.images import STUB, Files

pytestmark = pytest.mark.in_stack('mmengine')


def test_a_huge_blank_file_is_converted_without_being_written():
    image = Files(Path(), 3, textured=False).decode(STUB + b' image 9000 9000', 'color')
    before = psutil.Process().memory_info().rss
    converted = image.astype(np.float32).copy()
    assert (converted.shape, converted.dtype) == ((9000, 9000, 3), np.float32)
    assert psutil.Process().memory_info().rss - before < converted.nbytes / 10
