"""The hook's arguments, checked when it is constructed."""

from __future__ import annotations

import difflib
import os
import re
from dataclasses import dataclass
from typing import Any, Mapping

from mmfit.arguments import make_fit_options, make_target, make_workload
from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Workload
from mmfit.levers.batch import BATCH
from mmfit.levers.catalogue import GRADED, named

TIME_LIMIT = 300  # seconds: half of what NCCL lets the other ranks wait
ON_MISFIT = ('raise', 'warn', 'fit')
RESULT_CHANGING = named(lambda lever: lever.changes_results)
_ALLOWABLE = RESULT_CHANGING | {BATCH.name}  # which changes the results of some configs
_TEXT, _NAMES = (str,), (str, list, tuple, set, frozenset)
_ARGUMENTS: dict[str, tuple[tuple[type, ...], str]] = {
    'on_misfit': (_TEXT, "'warn'"),
    'gpu': (_TEXT, "'t4'"),
    'memory': (_TEXT, "'16GiB'"),
    'host_memory': (_TEXT, "'64GiB'"),
    'allow': (_NAMES, repr([min(RESULT_CHANGING)])),
    'without': (_NAMES, repr([min(GRADED)])),
    'image_size': ((str, list, tuple), "'4000x3000'"),
    'objects': ((int,), '300'),
    'imports': (_NAMES, "['projects']"),
    'time_limit': ((int, float), str(TIME_LIMIT)),
    'config': ((str, os.PathLike), "'configs/mine.py'"),
}


@dataclass(frozen=True)
class HookOptions:
    on_misfit: str = 'raise'
    card: Card | None = None  # None: whatever is really free
    host_memory_mib: int | None = None
    allowed: frozenset[str] = frozenset()  # levers that may change a live run's results
    forbidden: frozenset[str] = frozenset()
    workload: Workload = Workload()
    config: Any = None  # a path or a Config
    time_limit: float = TIME_LIMIT


def parse_options(**arguments: Any) -> HookOptions:
    try:
        return _parse({name: value for name, value in arguments.items() if value is not None})
    except MMFitError as error:
        cause = re.sub(r'--([a-z-]+)', _as_argument, error.cause)
        remedy = re.sub(r'--memory (\w+)', r"memory='\1'", error.remedy)
        raise MMFitError(f'MMFitHook: {cause}', remedy) from None


def _as_argument(flag: re.Match[str]) -> str:
    """The shared checks speak of command-line flags."""
    return {'import': 'imports', 'with': 'allow'}.get(flag[1], flag[1].replace('-', '_'))


def _parse(given: Mapping[str, Any]) -> HookOptions:
    for name, value in given.items():
        _check_kind(name, value)
    on_misfit = given.get('on_misfit', 'raise')
    if on_misfit not in ON_MISFIT:
        raise MMFitError(f'on_misfit cannot be {on_misfit!r}.', "Give 'raise', 'warn' or 'fit'.")
    target = make_target(
        given.get('gpu'), given.get('memory'), host_memory=given.get('host_memory'), local=False
    )
    levers = make_fit_options(
        with_levers=given.get('allow', ()), without_levers=given.get('without', ())
    )
    if levers.forced - _ALLOWABLE:
        raise MMFitError(
            f'{", ".join(sorted(levers.forced - _ALLOWABLE))} need not be allowed.',
            f'`allow` takes the levers that change results: {", ".join(sorted(_ALLOWABLE))}.',
        )
    config = given.get('config')
    if isinstance(config, (str, os.PathLike)) and not os.path.isfile(config):
        raise MMFitError(
            f'config={os.fspath(config)!r} is not a file.',
            'Give the path of the config that this run trains, or leave the argument out.',
        )
    time_limit = given.get('time_limit', TIME_LIMIT)
    if isinstance(time_limit, bool) or not time_limit > 0:
        raise MMFitError(
            f'time_limit cannot be {time_limit!r}.',
            f'Give the seconds that the check may take, as in time_limit={TIME_LIMIT}.',
        )
    return HookOptions(
        on_misfit=on_misfit,
        card=target.card,
        host_memory_mib=target.host_memory_mib,
        allowed=levers.forced,
        forbidden=levers.forbidden,
        workload=make_workload(
            given.get('image_size'), given.get('objects'), given.get('imports', ()), limited=False
        ),
        config=config,
        time_limit=time_limit,
    )


def _check_kind(name: str, value: Any) -> None:
    if name not in _ARGUMENTS:
        close = difflib.get_close_matches(name, _ARGUMENTS, 1)
        hint = f'Did you mean {close[0]}? ' if close else ''
        raise MMFitError(
            f'There is no argument called {name!r}.',
            f'{hint}The arguments are: {", ".join(_ARGUMENTS)}.',
        )
    kinds, example = _ARGUMENTS[name]
    if name == 'config' and hasattr(value, 'pretty_text'):
        return
    listed = value if kinds is _NAMES and isinstance(value, kinds) else ()
    if not isinstance(value, kinds) or not all(isinstance(item, str) for item in listed):
        raise MMFitError(f'{name} cannot be {value!r}.', f'Write it as in {name}={example}.')
