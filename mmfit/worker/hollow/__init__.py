"""Hollow execution: run real model code and skip the arithmetic.

Torch's `meta` device stands in for the GPU. Its tensors have shapes and strides but no data, so
a step costs no memory, and what the code moves to the CPU leaves the ledger by itself.
"""
