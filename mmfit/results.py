"""The results, under the name that programs import them by."""

from mmfit.core.results import *  # noqa: F403
