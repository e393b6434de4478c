"""Estimate the memory of an OpenMMLab training job and write a config that fits."""

__version__ = '0.1.0'
