"""The mmfit command: `program` loads the one module that is named like the subcommand."""

from mmfit.cli.program import main

__all__ = ['main']
