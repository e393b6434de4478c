"""Mixed precision, for the models that can take it."""

from __future__ import annotations

from mmfit.config import dialect_for
from mmfit.core.results import Change
from mmfit.levers.amp_support import is_known_safe, known_problem
from mmfit.levers.base import AlreadyApplied, Lever, Option, Situation, Unavailable, as_sentence


def options(situation: Situation) -> list[Option]:
    dialect = dialect_for(situation.config)
    if dialect.settings().amp:
        raise AlreadyApplied('The config already trains in mixed precision.')
    if dialect.amp_refusal():
        raise Unavailable(as_sentence(dialect.amp_refusal()))
    problem = known_problem(situation.config, situation.before.train.input_shape)
    if problem and not situation.forced:
        raise Unavailable(f'{problem} --with amp overrides this.')

    safe = not problem and is_known_safe(situation.config)
    warnings: tuple[str, ...] = ()
    if problem:
        warnings = (f'amp was forced, and training may fail: {problem}',)
    elif not safe:
        warnings = (
            'This model is not known to train well in fp16. Watch the loss for NaN, '
            'or fit again with --without amp.',
        )
    change = Change(
        'amp',
        dialect.amp(),
        'activations in fp16, with a dynamic loss scale. The weights stay fp32.',
    )
    return [Option(change, warnings, doubtful=not safe)]


LEVER = Lever(
    'amp',
    'train',
    options,
    changes_results=False,
    order=40,
    rebuilds_model=False,
    undone_by_resume=False,
    needs_gpu=True,
)
