"""Score each validation mask as it is made, in mmseg 0."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.core.tree import Edit, lookup
from mmfit.estimation.eval_hook import read_eval_hook
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation, Unavailable

_KEY = 'pre_eval'


def options(situation: Situation) -> list[Option]:
    config = situation.config
    dialect = dialect_for(config)
    if not dialect.package.keeps_predictions or dialect.dataset_path('val') is None:
        raise Unavailable('Only the validation of mmseg 0 keeps its masks.')
    hook = read_eval_hook(config.package, situation.estimator.worker(config).layout.modules)
    if _KEY not in hook.sparing_options:
        raise Unavailable(f"This fork's evaluation hook has no {_KEY}.")
    if not dialect.keeps_predictions(hook.sparing_options):
        raise AlreadyApplied('Validation keeps no masks.')
    if 'cityscapes' in str(lookup(config.tree, 'evaluation', 'metric')):
        raise Unavailable('The cityscapes metric needs the masks themselves.')
    why = 'score each validation mask as it is made, and do not keep it.'
    return [Option(Change('pre-eval', (Edit(('evaluation', _KEY), True),), why))]


LEVER = Lever(
    'pre-eval',
    'host',
    options,
    changes_results=False,
    order=75,
    rebuilds_model=False,
    undone_by_resume=False,
    spares_host=True,
)
