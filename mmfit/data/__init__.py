"""The largest images and the most objects that a config's datasets hold."""

from mmfit.data.facts import data_facts

__all__ = ['data_facts']
