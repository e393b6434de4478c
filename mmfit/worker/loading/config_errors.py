"""Turn what goes wrong inside a config into a cause and a remedy."""

from __future__ import annotations

import os
import re
import traceback

from mmfit.core.errors import MMFitError


def explain(error: BaseException, file: str) -> MMFitError:
    """`file` is the one of the chain that was being read."""
    if isinstance(error, SyntaxError):
        file = error.filename if error.filename and os.path.isfile(error.filename) else file
        return MMFitError(
            f'{file}, line {error.lineno}: syntax error ({error.msg}).', 'Correct that line.'
        )
    lines = [
        frame.lineno
        for frame in traceback.extract_tb(error.__traceback__)
        if os.path.abspath(frame.filename) == file
    ]
    text = str(error.args[0] if len(error.args) == 1 else error).strip()
    if lines:
        remedy = 'A Python config is executed. Correct that line.'
        if isinstance(error, ImportError):
            remedy = 'Install that module, or run mmfit from the folder that holds it.'
        return MMFitError(f'{file}, line {lines[-1]}: {type(error).__name__}: {text}', remedy)
    remedy = 'Correct the config. tools/train.py would stop at the same point.'
    clash = re.match(r'(\w+)=.* in child config cannot inherit from base', text, re.DOTALL)
    if 'cannot inherit from base' in text:
        text = f'`{clash[1]}` is a dict here, but not in its base.' if clash else text
        remedy = 'Add _delete_=True to that dict to replace the inherited value.'
    elif 'Duplicate key' in text:
        remedy = 'Keep each top-level key in only one of the bases.'
    elif isinstance(error, KeyError) and ' ' not in text:
        text = f'its bases have no key `{text}`.'
    return MMFitError(f'{file} cannot be loaded: {text or type(error).__name__}', remedy)
