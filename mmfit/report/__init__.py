"""Estimates and fits as terminal text, JSON and HTML."""

SCHEMA = 1  # of every JSON document
