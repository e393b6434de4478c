import pytest

from mmfit.core.errors import ModelError
from mmfit.core.job import Target, Workload
from mmfit.estimation.estimator import Estimator
from mmfit.stacks import Workers

PROJECT = """
import torch
from mmcv.utils import ext_loader
from mmcls.models import NECKS


@NECKS.register_module()
class GreedyNeck(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.ones(1).cuda()

    def forward(self, features):
        ext_loader.load_ext('_ext', ['knn_forward']).knn_forward()
        self.hoard = [torch.zeros(2**28).cuda(), torch.empty(2**28, device='cuda:0')]
        self.on_the_host = torch.zeros(2**28)
        return features[-1].mean((2, 3)) * self.scale.to('cuda')
"""


def test_a_projects_own_module_runs_with_its_cuda_calls(stock_config, tmp_path, monkeypatch):
    (tmp_path / 'greedy.py').write_text(PROJECT)
    monkeypatch.chdir(tmp_path)
    path = stock_config('mmcls', 'mmcv1', 'resnet/resnet18_8xb32_in1k.py')
    with Workers() as workers:
        config = workers.load(path, ['model.neck.type=GreedyNeck'])
        step = Estimator(workers, Target(), Workload(imports=('greedy',))).train(config)
        assert dict(step.modules)['neck'] == 2 * 1024
        assert any('knn_forward has no memory rule' in each.what for each in step.unfollowed)

        misspelt = workers.load(path, ['model.neck.type=GreedyNek'])
        with pytest.raises(ModelError, match='GreedyNek is not in .*\n.*--import'):
            Estimator(workers, Target(), Workload(imports=('greedy',))).train(misspelt)
