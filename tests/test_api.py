import pytest

import mmfit
from mmfit.config.native import to_native
from tests.support.commands import JOB, names

pytestmark = pytest.mark.usefixtures('job_folder')


def test_the_api_takes_a_path_or_a_config_and_leaves_the_config_alone(tmp_path, workers):
    config = to_native(workers.load('job.py').tree, 'mmengine')
    by_path = mmfit.estimate(tmp_path / 'job.py', memory='2GiB')
    assert mmfit.estimate(config, memory='2GiB').train == by_path.train

    result = mmfit.fit(config, memory='2GiB', batch=32)
    assert (result.fits, result.output, names(tmp_path)) == (True, None, ['job.py'])
    assert result.config.train_dataloader.batch_size == 32
    assert result.config.optim_wrapper.accumulative_counts == 4
    assert config.train_dataloader.batch_size == 128

    assert mmfit.fit('job.py', memory='2GiB', batch=32).output == tmp_path / 'job_fit.py'
    with pytest.raises(mmfit.MMFitError, match='ambiguous'):
        mmfit.estimate('job.py', gpu='v100')


def test_a_config_object_keeps_the_recipe_in_its_file_name(tmp_path):
    from mmengine import Config

    (tmp_path / 'job_4xb128.py').write_text(JOB)
    result = mmfit.fit(Config.fromfile('job_4xb128.py'), memory='2GiB', batch=32)
    assert result.config.optim_wrapper.accumulative_counts == 4 * 128 // 32
