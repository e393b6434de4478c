"""Estimates and fits with round figures."""

from mmfit.core.job import LoadedConfig, Target
from mmfit.core.results import Change, Estimate, FitResult, HostEstimate, PhaseEstimate, TensorUse
from mmfit.core.tree import Edit
from mmfit.estimation.cards import find_card


def phase(required, module='backbone'):
    breakdown = {'parameters': 200, 'a new category': required - 1200}
    masks = TensorUse(required - 1200, (900, 3000, 4000), 'float32', 'upsample', module, 'Head.run')
    return PhaseEstimate(
        allocated_mib=required - 1000,
        required_mib=required,
        least_mib=required,
        input_shape=(2, 3, 800, 1344),
        breakdown=breakdown,
        overheads={'context': 600, 'margin': 400},
        modules=((module, required - 1200),),
        tensors=(masks,),
        timeline=({'parameters': 200}, breakdown, {'parameters': 200, 'passing': 10}),
    )


def job(train=5000, val=2000, **target):
    target = Target(**{'card': find_card('t4'), 'torch': (2, 1), **target})
    val = val and phase(val)
    host = HostEstimate(9000, least_mib=9000)
    return Estimate('job.py', 'mmdet', 'mmengine', target, phase(train), val, host)


def fitted(before, after, why='Halve it.'):
    config = LoadedConfig({'loader': {'batch': 4}}, 'mmdet', 'mmengine')
    change = Change('freeze', (Edit(('loader', 'batch'), 2),), why, True, 3072, 'slower')
    return config, FitResult(before, after, (change,), config.edited(change.edits), text=why)
