"""One label, or a set of them, for a whole image."""

from __future__ import annotations

from mmfit.tasks.base import Task


class Classification(Task):
    crops_to_one_size = True
