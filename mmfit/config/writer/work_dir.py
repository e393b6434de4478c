"""Keep a child's run from writing over its original's checkpoints."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from mmfit.config import dialect_for
from mmfit.config.chain import read_chain
from mmfit.config.origins import CHANCE, origins
from mmfit.core.job import LoadedConfig
from mmfit.core.results import Change
from mmfit.core.tree import Edit

WORK_DIR = 'work_dir'
_DEFAULT_PARENT = './work_dirs'  # where the train scripts put a folder named after the config


def own_work_dir(config: LoadedConfig, output: Path) -> Change | None:
    """What gives the child at `output` a folder of its own, and the reason.

    It has no edits where the folder is named at each load, which a fixed name would undo.
    """
    if config.path is None or any(edit.path == (WORK_DIR,) for edit in config.overrides):
        return None
    old, stem = config.tree.get(WORK_DIR), config.path.stem
    if old is None and output.stem == stem:
        old = f'{_DEFAULT_PARENT}/{stem}'
    if not isinstance(old, str):
        return None
    if CHANCE in origins(config).get(WORK_DIR, ()):
        why = f"stays the original's, which is made from {CHANCE}. Should two runs get the same"
        return Change(WORK_DIR, (), f'{why} folder, pass --work-dir.')

    name = f'{stem}_fit' if output.stem == stem else output.stem
    folder = PurePosixPath(old)
    if _is_made_from_its_place(config, old) or folder.name in ('', '..'):
        new = f'{_DEFAULT_PARENT}/{name}'
    elif folder.name == stem:
        new = old.rstrip('/')[: -len(stem)] + name
    else:
        new = old.rstrip('/') + (name[len(stem) :] if name.startswith(stem) else f'_{name}')
    if PurePosixPath(new) == folder:
        new += '_fit'
    why = f"{new}, so that this run does not write over the original's checkpoints."
    if dialect_for(config).resumes():
        why += ' A run that resumes from its latest checkpoint finds none there, and starts anew.'
    return Change(WORK_DIR, (Edit((WORK_DIR,), new),), why)


def _is_made_from_its_place(config: LoadedConfig, folder: str) -> bool:
    """As with {{fileDirname}}: restating such a path would tie the child to this machine."""
    if any(link.values.get((WORK_DIR,)) == folder for link in read_chain(config)):
        return False
    return any(path.parent in Path(folder, '_').parents for path in config.files)
