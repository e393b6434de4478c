"""The mmfit command."""

from mmfit.cli.program import main

__all__ = ['main']
