"""Settings that look as if they do something and do nothing."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

from mmfit.config import DIALECTS, dialect_for
from mmfit.config.chain import Link, read_chain, restates
from mmfit.config.header import read_header
from mmfit.core.job import LoadedConfig
from mmfit.core.tree import Tree, lookup, walk


def lint(config: LoadedConfig) -> tuple[str, ...]:
    """A warning for each setting that will not do what its author meant."""
    chain = read_chain(config)
    fitted = config.path is not None and read_header(config.path) is not None
    return (
        *_other_generation(config, chain),
        *dialect_for(config).ignored_settings(),
        *_dead_variables(config, chain),
        *(resume_warning(config) if fitted else ()),
    )


def resume_warning(config: LoadedConfig) -> tuple[str, ...]:
    key = dialect_for(config).resumes()
    if not key:
        return ()
    return (
        f'{key} is set. Resuming a checkpoint from before the fit brings back its lr, schedule '
        'and iteration count, which undoes the fit. Start from such a checkpoint with load_from '
        'alone, in a new work_dir.',
    )


def _other_generation(config: LoadedConfig, chain: Sequence[Link]) -> Iterator[str]:
    own = dialect_for(config).keys
    (other,) = (dialect.keys for dialect in DIALECTS.values() if dialect.keys is not own)
    for key, instead in own.foreign.items():
        path = key.split('.')
        is_set = lookup(config.tree, *path) not in (None, False)
        if is_set and not any(path[0] in link.reads for link in chain):
            yield f'{key} is a key of {other.title}, and {own.title} ignores it. Use {instead}.'


def _dead_variables(config: LoadedConfig, chain: Sequence[Link]) -> Iterator[str]:
    """Helper variables that were given a new value after everything had been made from them."""
    read_by_runner = dialect_for(config).keys.never_variables.split()
    for name, value in config.tree.items():
        index = next((i for i, link in enumerate(chain) if link.sets(name)), None)
        if index is None or name in read_by_runner or chain[index].stock:
            continue
        link, bases = chain[index], chain[index + 1 :]
        if any(name in nearer.reads for nearer in chain[: index + 1]):
            continue
        own = {path: item for path, item in link.values.items() if path[0] == name}
        if all(restates(path, item, bases) for path, item in own.items()):
            continue
        if isinstance(value, (dict, list)) and _is_used(config.tree, name, value):
            continue
        # A dump from a work dir has no base, yet its variables are just as dead.
        if any(name in base.reads for base in bases) or name in ('train_pipeline', 'optimizer'):
            yield (
                f'{link.name} sets {name}, which reaches nothing: the settings made from it keep '
                'the old value. Set those too.'
            )


def _is_used(tree: Tree, name: str, value: Any) -> bool:
    return any(
        item == value and (path or key != name)
        for path, node in walk(tree)
        for key, item in node.items()
    )
