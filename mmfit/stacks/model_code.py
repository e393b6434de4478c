"""Where a config's model code comes from: a fork, an environment or a pinned stack."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Iterable, Sequence

from mmfit.config import dialect_for
from mmfit.config.detect import named_modules
from mmfit.core.errors import MMFitError
from mmfit.core.job import Generation, LoadedConfig
from mmfit.core.tree import Tree, type_name, walk
from mmfit.packages import FRAMEWORK_MODULES, NAMES, PACKAGES, package_of
from mmfit.packages.unrecorded import OTHER_PROJECTS
from mmfit.stacks import install, pins
from mmfit.stacks.environment import (
    Environment,
    generation_of,
    is_installation,
    version_text,
)
from mmfit.stacks.layout import Layout, module_name
from mmfit.stacks.provider import Provider

_LEGACY_TRAINING_TORCH = (1, 13)
# The worker's own copies of these are always the ones to use.
_NOT_THE_USERS = frozenset({*FRAMEWORK_MODULES, 'mmfit', 'torch', 'torchvision', 'numpy'})
# What a stock worker imports anyway, and mmfit's hooks, which change no model.
_SHARED_IMPORT = re.compile(
    rf'({"|".join(FRAMEWORK_MODULES)})(\.models|\.datasets)?|mmfit\.hooks(\.val_cap)?'
)


@dataclass(frozen=True)
class ModelCode:
    layout: Layout
    training_torch: tuple[int, int]
    training_cuda: tuple[int, int] | None
    description: str  # such as 'mmdet 2.25.3 from /home/me/fork/mmdet'


def project_folders(config_path: Path | None) -> list[Path]:
    """Where the user's own code may be: the current folder, then around the config."""
    folders = [Path.cwd()]
    if config_path is not None:
        parents = config_path.resolve().parents
        # A stock config inside an installed package says nothing about the user's code.
        if not any(parent.name == '.mim' or _holds_installs(parent) for parent in parents):
            folders.extend(parents)
    return list(dict.fromkeys(folders))


def find_own_copy(
    name: str, generation: Generation, folders: Sequence[Path], provider: Provider
) -> Path | None:
    """The user's own copy of a package: a fork, or what one of their Pythons has installed."""
    environments = filter(None, (provider.home, provider.chosen))
    places = [*(folder / name for folder in folders), *(each.locate(name) for each in environments)]
    return next((place for place in places if generation_of(place) == generation), None)


def loading_layout(provider: Provider) -> Layout:
    environment = provider.loading_python()
    # Hidden, so that a config which imports one is read again beside the right generation.
    hidden = tuple(name for name in FRAMEWORK_MODULES if name != 'mmengine')
    return with_loader(Layout(environment, provider.home, hidden=hidden), provider)


def with_loader(layout: Layout, provider: Provider) -> Layout:
    """The same, with an mmengine that can read configs."""
    modules = tuple(place for place in layout.modules if place.name != 'mmengine')
    stacks = layout.stacks
    if layout.environment.version_of('mmengine') < pins.OLDEST_MMENGINE:
        stack = provider.stack('mmengine', layout.environment)
        modules, stacks = (*modules, stack / 'mmengine'), (*stacks, stack)
    elif 'mmengine' not in layout.hidden:
        return layout
    hidden = tuple(name for name in layout.hidden if name != 'mmengine')
    return replace(layout, modules=modules, stacks=stacks, hidden=hidden)


def find_model_code(config: LoadedConfig, imports: Sequence[str], provider: Provider) -> ModelCode:
    package, generation = config.package, config.generation
    environment = provider.tracing_python([package_of(config)])
    folders = project_folders(config.path)
    modules = {*named_modules(config.tree), *imports, *[package] * (package not in NAMES)}
    named = {module.partition('.')[0] for module in modules}
    custom = _custom_modules(modules, folders, (environment, provider.home))

    project = _unrecorded_project(config, custom, imports)
    places = _users_frameworks(package, generation, folders, provider, environment)
    own_copy = project or places.get(package)
    needed = _needs_stack(generation, {package, *named}, places, (environment, provider.home))
    stack = (provider.stack if needed else provider.optional_stack)(generation, environment)
    stacks = (stack,) if stack else ()
    for name in FRAMEWORK_MODULES:
        if stack and name not in places and (stack / name).is_dir():
            places[name] = stack / name

    projects = [place.parent for place in (*places.values(), *custom) if place.parent in folders]
    hidden = [name for name in FRAMEWORK_MODULES if name not in places]
    if not (projects or custom or _mentions_timm(config.tree)):
        hidden.append('timm')  # the packages import it whenever they can, which takes seconds
    forks = [at for at in places.values() if not _holds_installs(at.parent)]
    own_imports = _own_imports(config, imports, modules, {*map(module_name, (*forks, *custom))})
    optional = dialect_for(config).optional_imports()
    layout = Layout(
        environment,
        provider.home,
        modules=(*sorted(places.values()), *custom),
        roots=tuple(dict.fromkeys([*projects, folders[0]] if projects or own_imports else [])),
        stacks=stacks,
        hidden=tuple(hidden),
        own_imports=own_imports,
        optional_imports=tuple(it for it in own_imports if it in optional and it not in imports),
    )
    origin = str(own_copy) if own_copy else "mmfit's pinned packages"
    return ModelCode(
        layout,
        *_training_torch(own_copy, generation, provider.home, environment),
        f'{package} {version_text(project or places.get(package))}'.strip() + f' from {origin}',
    )


def _unrecorded_project(
    config: LoadedConfig, custom: Sequence[Path], imports: Sequence[str]
) -> Path | None:
    """Where the code of a project with no record is. mmfit has no copy of its own."""
    name = config.package
    if name in FRAMEWORK_MODULES:
        return None
    found = next((place for place in custom if module_name(place) == name), None)
    # A scope need not be a module, if one that is imported registers it.
    is_registered = name not in OTHER_PROJECTS and (imports or dialect_for(config).custom_imports())
    if found is None and not is_registered:
        raise MMFitError(
            f'This config is written for {name}, which was not found. mmfit has no copy of it.',
            'Run mmfit from the folder that holds it, install it beside mmfit, or name a Python '
            'that has it with --python.',
        )
    return found


def _own_imports(
    config: LoadedConfig, imports: Sequence[str], named: set[str], own: set[str]
) -> tuple[str, ...]:
    """The modules that are imported for this config, less those that stock configs may share."""
    listed = [*imports, *map(str, dialect_for(config).custom_imports())]
    imported = {module.partition('.')[0] for module in listed}
    # mmcv 1.x imports no scope by itself, so `mmcls.X` must not live off another config's import.
    scopes = set(NAMES) - imported if config.generation == 'mmcv1' else set()
    others = sorted(named - {config.package}.intersection(FRAMEWORK_MODULES))
    modules = [
        *(module for module in listed if not _SHARED_IMPORT.fullmatch(module)),
        *(module for module in others if module.partition('.')[0] in own | scopes),
    ]
    return tuple(dict.fromkeys(modules))


def _holds_installs(folder: Path) -> bool:
    return is_installation(folder) or folder.parent == install.stack_folder('mmcv1').parent


def _users_frameworks(
    package: str,
    generation: Generation,
    folders: Sequence[Path],
    provider: Provider,
    environment: Environment,
) -> dict[str, Path]:
    """The framework packages to take from the user. The pinned stack supplies the others."""
    found = {name: find_own_copy(name, generation, folders, provider) for name in NAMES}
    if not (found[package] if package in found else any(found.values())):
        # The pinned packages are known to work with the pinned mmcv, not with the user's.
        found = {name: at for name, at in found.items() if at and at.parent in folders}
    else:
        found['mmcv'] = find_own_copy('mmcv', generation, folders, provider)
        is_own = package in found and found[package] == environment.locate(package)
        is_recent = environment.version_of('mmengine') >= pins.OLDEST_MMENGINE
        if generation == 'mmengine' and (is_own or is_recent):
            found['mmengine'] = environment.locate('mmengine')
    return {name: place for name, place in found.items() if place}


def _needs_stack(
    generation: Generation,
    named: set[str],
    places: dict[str, Path],
    environments: Sequence[Environment],
) -> bool:
    used = [each for each in PACKAGES if each.generation == generation and each.name in named]
    needed = {'mmcv', *['mmengine'] * (generation == 'mmengine'), *(each.name for each in used)}
    helpers = {*pins.PURE_NEEDS, *(module for each in used for module in each.pure_needs)}
    return bool(needed - places.keys()) or not all(
        any(environment.locate(module) for environment in environments) for module in helpers
    )


def _custom_modules(
    modules: Iterable[str], folders: Sequence[Path], environments: Sequence[Environment]
) -> list[Path]:
    """The top-level packages of what the config or --import names. Missing ones are left out."""
    found: dict[str, Path] = {}
    for module in sorted(modules):
        top, *inner = module.split('.')
        if not top or top in _NOT_THE_USERS or top in found:
            continue
        installed = filter(None, (environment.locate(top) for environment in environments))
        # The whole path must be there: many a config lies below some other `projects` folder.
        for folder in chain(folders, (place.parent for place in installed)):
            path = folder.joinpath(top, *inner)
            if os.path.isfile(f'{path}.py') or (os.path.isdir(path) and any(path.glob('*.py'))):
                is_file = not inner and not os.path.isfile(path / '__init__.py')
                is_file = is_file and os.path.isfile(f'{path}.py')
                found[top] = folder / (f'{top}.py' if is_file else top)
                break
    return [place for place in found.values() if not _is_standard_library(place)]


def _is_standard_library(place: Path) -> bool:
    return (place.parent / 'os.py').is_file()


def _mentions_timm(tree: Tree) -> bool:
    return any('timm' in type_name(node).lower() for _, node in walk(tree))


def _training_torch(
    own_copy: Path | None, generation: Generation, home: Environment, environment: Environment
) -> tuple[tuple[int, int], tuple[int, int] | None]:
    """Torch and CUDA of the Python that runs the user's own copy. A fork runs where its mmcv is."""
    if own_copy is not None:
        for candidate in (home, environment):
            if candidate.torch and generation_of(candidate.locate('mmcv')) == generation:
                return candidate.torch, candidate.cuda
    assert environment.torch is not None
    return _LEGACY_TRAINING_TORCH if generation == 'mmcv1' else environment.torch, None
