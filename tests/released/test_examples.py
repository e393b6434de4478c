"""The fitted configs that 0.1.0 wrote, with their bases. Never edit or regenerate examples/."""

import shutil
from pathlib import Path

import pytest

import mmfit
from mmfit.config import dialect_for
from tests.support.commands import document

pytestmark = pytest.mark.usefixtures('job_folder')

EXAMPLES = Path(__file__).with_name('examples')
# The card in the header, the recipe's total batch and its learning rate.
FITTED = {
    'mmcv1/retinanet_r50_fit.py': ('RTX 3090', 16, 0.01),
    'mmcv1/segformer_b2_fit.py': ('Tesla V100 16GB', 16, 6e-05),
    'mmcv1/swin_tiny_fit.py': ('RTX 3060 12GB', 256, 0.00025),
    'mmengine/faster_rcnn_r50_fit.py': ('Tesla T4', 16, 0.02),
    'mmengine/pspnet_r50_fit.py': ('RTX 2080 Ti', 8, 0.01),
    'mmengine/resnet50_fit.py': ('Tesla T4', 256, 0.1),
}


def test_they_pass_check_on_the_cards_in_their_headers(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    checked = {
        row['config']: (row['target']['name'], row['fits']) for row in document('check', '.')
    }
    assert checked == {name: (card, True) for name, (card, _, _) in FITTED.items()}


@pytest.mark.parametrize('name', FITTED)
@pytest.mark.slow
def test_a_refit_for_two_gpus_keeps_the_recipe_of_one(name, tmp_path, workers):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    _, total, lr = FITTED[name]
    result = mmfit.fit(name, gpu='a100-80gb', gpus=2, batch=total // 4)
    assert result.fits
    assert result.recipe.startswith(f'total batch {total}, ')
    child = dialect_for(workers.load(result.output))
    settings = child.settings()
    assert (settings.train_batch, settings.accumulation, child.lr()) == (total // 4, 2, lr)
