"""The errors, under the name that programs import them by."""

from mmfit.core.errors import *  # noqa: F403
