"""The errors that users are meant to read."""

from __future__ import annotations


class MMFitError(Exception):
    """Bad input, or no estimate could be made. The command line prints it and exits 2."""

    def __init__(self, cause: str, remedy: str = '') -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f'{self.cause}\n{self.remedy}' if self.remedy else self.cause


class ModelError(MMFitError):
    """The model or its pipeline could not be built or run with this config."""


class NoWorkerError(MMFitError):
    """No Python or package set can serve this config. The remedy is the command to run."""
