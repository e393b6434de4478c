import pytest

from mmfit.arguments import make_fit_options, make_target, make_workload
from mmfit.core.errors import MMFitError
from mmfit.core.job import Workload


@pytest.mark.parametrize('written', ['1.10', '1.10.2+cu113', (1, 10)])
def test_torch_versions(written):
    assert make_target(memory='8G', torch=written).torch == (1, 10)


def test_a_float_torch_version_is_refused_because_it_loses_its_zero():
    with pytest.raises(MMFitError, match='as text'):
        make_target(memory='8G', torch=1.10)


def test_workload_takes_modules_as_the_shell_completes_them():
    assert make_workload('4000X3000', 7, ['projects/', './my/models.py', 'projects']) == Workload(
        (4000, 3000), 7, ('projects', 'my.models')
    )


def test_levers_may_be_repeated_or_listed():
    chosen = make_fit_options(with_levers=['amp,val_cap', 'checkpoint'], without_levers='freeze')
    assert (chosen.forced, chosen.forbidden) == ({'amp', 'val-cap', 'checkpoint'}, {'freeze'})
