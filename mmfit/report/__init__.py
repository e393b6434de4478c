"""Estimates and fits as terminal text, JSON and HTML."""
