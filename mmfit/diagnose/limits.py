"""Limits on a config, far above real use: a whole dumped one is some tens of KiB."""

from __future__ import annotations

from mmfit.core.errors import MMFitError

MOST_CONFIG_BYTES = 2**20
MOST_NESTING = 100
MOST_EXPANDED_VALUES = 1_000_000  # with every YAML alias spelled out


def beyond_limit(name: str, what: str) -> MMFitError:
    return MMFitError(f'{name} {what}.', 'Check that it is the training config, and not its data.')
