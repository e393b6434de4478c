"""A card that the user describes in a YAML file."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, PeakRates
from mmfit.core.text import decode_file
from mmfit.core.units import parse_size

_RATES = ('tflops', 'tensor_tflops', 'gb_per_s')
_KEYS = ('name', 'memory', 'capability', *_RATES)
_FORM = (
    'Give `memory: 23.5GiB` and `capability: 8.6`. `name` is optional, and so are the peak rates '
    'that time needs: `tflops`, `tensor_tflops` and `gb_per_s`.'
)


def read_card(name: str) -> Card:
    from ruamel.yaml import YAML, YAMLError

    path = Path(name).expanduser()
    try:
        fields = YAML(typ='safe', pure=True).load(decode_file(path.read_bytes())[0])
        # A header holds no absolute path.
        return _card(fields, path.stem, key=os.path.relpath(path))
    except OSError as error:
        raise MMFitError(f'The card {name} cannot be read: {error.strerror}.', _FORM) from None
    except (YAMLError, ValueError, MMFitError) as error:
        cause = ' '.join(str(getattr(error, 'cause', error)).split()).rstrip('.')
        raise MMFitError(f'{name} describes no card: {cause}.', _FORM) from None


def _card(fields: Any, stem: str, key: str) -> Card:
    if not isinstance(fields, dict):
        raise ValueError('it holds no keys')
    for name in fields:
        if name not in _KEYS:
            raise ValueError(f'{name!r} is none of {", ".join(_KEYS)}')
    capability = re.fullmatch(r'(\d{1,2})(?:\.(\d))?', str(fields.get('capability')))
    if not capability or 'memory' not in fields:
        raise ValueError('it needs `memory`, and a compute `capability` such as 8.6')
    name = ' '.join(str(fields.get('name') or stem).split())
    version = int(capability[1]), int(capability[2] or 0)
    return Card(name, parse_size(str(fields['memory'])), version, key, _rates(fields))


def _rates(fields: dict[str, Any]) -> PeakRates | None:
    if fields.keys().isdisjoint(_RATES):
        return None
    rates = {'tensor_tflops': 0, **fields}
    for name in _RATES:
        rate = rates.get(name)
        is_number = isinstance(rate, (int, float)) and not isinstance(rate, bool)
        if not (is_number and 0 <= rates[name] < math.inf and (rate or name == 'tensor_tflops')):
            raise ValueError(f'`{name}` must be a positive number, not {rate!r}')
    return PeakRates(*(rates[name] for name in _RATES))
