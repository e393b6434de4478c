"""Runs in the Python that has the model code. Every patch to torch or mmcv lives here."""
