"""The parts of a job, under the name that programs import them by."""

from mmfit.core.job import *  # noqa: F403
