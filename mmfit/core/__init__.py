"""What every other part shares: a config as plain data, jobs, results, errors and file handling.

The front, the worker and the hook all import these modules, in different Pythons, so they use the
standard library alone and nothing else of mmfit's.
"""
