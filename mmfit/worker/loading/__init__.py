"""Reads a config file into a tree, as the package's train script would, without importing torch.

One reader serves both generations: mmengine's, patched to accept what mmcv 1.x accepts. A config
that needs another package's files, or imports a framework, is answered with a request for that.
"""
