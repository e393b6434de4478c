"""Worst batches and single steps of a real model, shared by the worker and the hook."""
