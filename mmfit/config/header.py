"""The record that a fitted config keeps of what it was fitted for.

This is a stored format. A reader ignores fields that it does not know, so fields may be added;
`FORMAT` rises only when an old reader would misunderstand a new file. Format 2 adds the child
for tools/test.py, which has no recipe; a child for training is still written in format 1.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Collection, Iterable, Iterator, Mapping, Sequence

from mmfit.config.chain import read_links, restates
from mmfit.config.dialects.keys import phase_of_dataset_files
from mmfit.core.config_file import read_config_text
from mmfit.core.errors import MMFitError
from mmfit.core.job import Card, Phase, RecordedDataset, Target, Workload
from mmfit.core.results import FitOptions
from mmfit.core.tree import REMOVE, Edit, decode_object, encode, walk

FORMAT = 2
COMMENT_PREFIX = '# mmfit: '
JSON_KEY = '__mmfit__'
OWN_SOURCE = 'the config itself'

_DIGEST_PREFIX = 'base:'  # a field each, so that they spread over short lines
_PHASES: tuple[Phase, ...] = ('train', 'val')


@dataclass(frozen=True)
class Recipe:
    """The batch that a config's training was designed around. Batches count all GPUs."""

    total_batch: int  # samples per update
    source: str  # where that was found, to follow 'from'
    iteration_batch: int  # samples per iteration that the iteration counts now assume
    lr_batch: int  # samples per update that the lr now assumes
    gpus: int | None = None  # the GPU count it was written for, when known
    warnings: tuple[str, ...] = ()
    # The GPUs and batch per GPU that the loss weights now assume, where a loss depends on them.
    loss_shape: tuple[float, int] | None = None

    @property
    def is_own(self) -> bool:
        """Whether the total is merely what the config gives on the user's GPUs."""
        return self.source.startswith(OWN_SOURCE)

    def __str__(self) -> str:
        return f'total batch {self.total_batch}, from {self.source}'


NO_RECIPE = Recipe(1, OWN_SOURCE, 1, 1)  # in a header for testing, which no reader of recipes gets


@dataclass(frozen=True)
class Written:
    """The fitted config's own values. Once the lr differs, someone has made it their own recipe."""

    batch: int
    accumulation: int
    lr: float | None


@dataclass(frozen=True)
class Header:
    target: Target  # as the user gave it: a detected torch version would tie the file to a machine
    workload: Workload
    recipe: Recipe  # of the config being fitted; the writer brings it up to date
    # These two only shape the opening comment and are not read back.
    required_mib: int | None = None
    was_mib: int | None = None
    options: FitOptions = FitOptions()
    # The rest is filled in by the writer.
    written: Written | None = None
    overrides: tuple[Edit, ...] = ()  # the --cfg-options that it was fitted with
    package_base: str = ''  # its base, where that is named as package::path
    fingerprint: Mapping[str, str] = field(default_factory=dict)  # empty where it has no base
    as_written: str = ''  # a digest of its own values at those keys, which shows a later edit


def header_fields(header: Header) -> dict[str, Any]:
    """The stored form, without the fields that hold their default."""
    target, workload, recipe = header.target, header.workload, header.recipe
    fields: dict[str, Any] = {'format': FORMAT if workload.test else 1, 'gpus': target.gpus}
    if target.card:
        card = target.card
        fields.update(gpu=card.key, card=card.name, memory_mib=card.memory_mib)
        fields.update(capability=card.capability)
    fields.update(torch=target.torch, cuda=target.cuda, context_mib=target.context_mib)
    fields.update(host_memory_mib=target.host_memory_mib)
    fields.update(image_size=workload.image_size, objects=workload.objects)
    fields.update(one_size=workload.one_size or None, imports=workload.imports)
    if workload.test:
        fields.update(test=True, tta=workload.tta or None)
    else:
        fields.update(recipe_batch=recipe.total_batch, recipe_gpus=recipe.gpus)
        fields.update(recipe_source=recipe.source)
        fields.update(iteration_batch=recipe.iteration_batch, lr_batch=recipe.lr_batch)
        fields.update(loss_shape=recipe.loss_shape)
    if header.written:
        written = header.written
        fields.update(batch=written.batch, accumulation=written.accumulation, lr=written.lr)
    for phase in _PHASES:
        records = (each for each in workload.recorded if each.phase == phase)
        fields[f'{phase}_data'] = tuple(map(_stored_dataset, records))
    if header.fingerprint:
        options = {**asdict(header.options), 'grows': False}  # no flag asks for that
        options.update({name: tuple(sorted(options[name])) for name in ('forced', 'forbidden')})
        fields['options'] = {name: value for name, value in options.items() if value} or None
        fields['overrides'] = tuple(map(_stored_edit, header.overrides))
        fields.update(package_base=header.package_base, as_written=header.as_written)
        fields.update({_DIGEST_PREFIX + name: it for name, it in header.fingerprint.items()})
    return _filled(fields)


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, '', ())}


def _stored_dataset(record: RecordedDataset) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(record).items() if value is not False}
    return _filled({**fields, 'phase': None})


def _stored_edit(edit: Edit) -> list[Any]:
    return [list(edit.path)] if edit.value is REMOVE else [list(edit.path), encode(edit.value)]


def read_header(path: Path | str) -> Header | None:
    """The header of a file that mmfit wrote for training, or None for any other file."""
    header = read_any_header(path)
    return None if header is None or header.workload.test else header


def read_any_header(path: Path | str) -> Header | None:
    """Also that of a file for testing."""
    path = Path(path)
    try:
        text = read_config_text(str(path))[0]
    except MMFitError:
        return None
    try:
        fields = _stored_fields(path, text)
        if not fields:
            return None
        if _whole(fields, 'format') > FORMAT:
            raise MMFitError(f'{path} was written by a newer mmfit.', 'Upgrade mmfit to read it.')
        return _parse(fields)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        detail = f'{error} is missing' if isinstance(error, KeyError) else error
        raise MMFitError(
            f'The mmfit header of {path} is damaged: {detail}.',
            'Write the file again with `mmfit fit --force`, or delete '
            + (f'its {JSON_KEY} key.' if path.suffix == '.json' else 'its `# mmfit:` lines.'),
        ) from error


def headers_along(files: Iterable[Path]) -> Iterator[tuple[Path, Header]]:
    """The fitted configs among `files`, such as a config and its bases."""
    headers = ((path, read_any_header(path)) for path in files)
    return ((path, header) for path, header in headers if header)


def with_recorded_workload(
    workload: Workload, files: Sequence[Path], overrides: Sequence[Edit] = ()
) -> Workload:
    """`workload`, completed by what the fits of a config and its bases knew of the data."""
    for path, header in headers_along(files):
        known = header.workload
        if known.test and not workload.test:  # what was said of the test data is not training's
            known = Workload(imports=known.imports)
        moved = phases_with_other_data(overrides) | _phases_moved(files, files.index(path))
        if moved:
            known = _as_lower_bound(known, moved)
        workload = replace(
            workload,
            image_size=workload.image_size or known.image_size,
            one_size=workload.one_size if workload.image_size else known.one_size,
            objects=workload.objects or known.objects,
            imports=tuple(dict.fromkeys((*known.imports, *workload.imports))),
            recorded=workload.recorded or known.recorded,
        )
    return workload


def phases_with_other_data(overrides: Iterable[Edit]) -> set[Phase]:
    """Those whose data --cfg-options points elsewhere."""
    paths = []
    for edit in overrides:
        inner = ((*path, key) for path, node in walk(edit.value, edit.path) for key in node)
        paths += [edit.path, *inner]
    return set(filter(None, map(phase_of_dataset_files, paths)))


def _phases_moved(files: Sequence[Path], fitted: int) -> set[Phase]:
    """Those whose data any file before `files[fitted]` points elsewhere."""
    links = read_links(files) if fitted else []
    return {
        phase
        for index, link in enumerate(links[:fitted])
        for path, value in link.values.items()
        if (phase := phase_of_dataset_files(path)) and not restates(path, value, links[index + 1 :])
    }


def _as_lower_bound(known: Workload, moved: Collection[Phase]) -> Workload:
    """Records without a name match no dataset: they only raise what is assumed of an absent one."""
    records = [
        # One without sizes relied on `image_size`, which is only a lower bound from here on.
        replace(it, name='') if it.phase in moved or (known.image_size and not it.sizes) else it
        for it in known.recorded
    ]
    if known.image_size or known.objects:
        sizes = known.extreme_sizes
        records += [RecordedDataset(phase, '', sizes, known.objects) for phase in _PHASES]
    objects = None if 'train' in moved else known.objects
    return Workload(objects=objects, imports=known.imports, recorded=tuple(records))


def _stored_fields(path: Path, text: str) -> dict[str, Any]:
    if path.suffix == '.json':
        return dict(json.loads(text).get(JSON_KEY, {})) if f'"{JSON_KEY}"' in text else {}
    fields: dict[str, Any] = {}
    # Older children have the lines at the top. Settings may follow, and a formatter may indent.
    for line in map(str.lstrip, text.split('\n')):
        if line.startswith(COMMENT_PREFIX + '{'):
            fields.update(json.loads(line[len(COMMENT_PREFIX) :]))
    return fields


def _parse(fields: dict[str, Any]) -> Header:
    def optional(name: str, least: int = 1) -> int | None:
        return _whole(fields, name, least) if name in fields else None

    def pair(name: str) -> tuple[int, int] | None:
        if name not in fields:
            return None
        first, second = map(int, fields[name])
        return first, second

    card = None
    if 'memory_mib' in fields:
        name, key = str(fields.get('card', '')), str(fields.get('gpu', ''))
        card = Card(name, _whole(fields, 'memory_mib'), pair('capability'), key)
    imports = tuple(map(str, fields.get('imports', ())))
    tests = fields.get('test') is True
    recipe, written = (NO_RECIPE, None) if tests else _training(fields)
    return Header(
        Target(
            card,
            _whole(fields, 'gpus'),
            pair('torch'),
            optional('host_memory_mib'),
            pair('cuda'),
            optional('context_mib'),
        ),
        Workload(
            pair('image_size'),
            optional('objects', least=0),
            imports,
            _datasets(fields),
            one_size='image_size' in fields and fields.get('one_size') is True,
            test=tests,
            tta=tests and fields.get('tta') is True,
        ),
        recipe,
        written=written,
        as_written=str(fields.get('as_written', '')),
        options=_options(fields.get('options', {})),
        overrides=tuple(
            Edit(tuple(path), json.loads(json.dumps(value[0]), object_hook=decode_object))
            if value
            else Edit(tuple(path), REMOVE)
            for path, *value in fields.get('overrides', ())
        ),
        package_base=str(fields.get('package_base', '')),
        fingerprint={
            name[len(_DIGEST_PREFIX) :]: str(digest)
            for name, digest in fields.items()
            if name.startswith(_DIGEST_PREFIX)
        },
    )


def _training(fields: dict[str, Any]) -> tuple[Recipe, Written]:
    shape = fields.get('loss_shape')
    recipe = Recipe(
        _whole(fields, 'recipe_batch'),
        str(fields.get('recipe_source', '')),
        _whole(fields, 'iteration_batch'),
        _whole(fields, 'lr_batch'),
        _whole(fields, 'recipe_gpus') if 'recipe_gpus' in fields else None,
        loss_shape=(float(shape[0]), int(shape[1])) if shape else None,
    )
    lr = float(fields['lr']) if 'lr' in fields else None
    return recipe, Written(_whole(fields, 'batch'), _whole(fields, 'accumulation'), lr)


def _datasets(fields: dict[str, Any]) -> tuple[RecordedDataset, ...]:
    def dataset(phase: Phase, stored: dict[str, Any]) -> RecordedDataset:
        sizes = tuple((int(width), int(height)) for width, height in stored.get('sizes', ()))
        if any(min(size) < 1 for size in sizes):
            raise ValueError(f'sizes is {stored["sizes"]!r}')
        names = ('objects', 'images', 'annotations', 'annotation_bytes', 'mean_pixels')
        figures: dict[str, Any] = {it: _whole(stored, it, least=0) for it in names if it in stored}
        for group in ('wide', 'tall'):
            bins = stored.get(group, ())
            figures[group] = tuple(_whole({group: images}, group, least=0) for images in bins)
        words = {key: str(stored.get(key, '')) for key in ('name', 'folder', 'filter', 'settings')}
        flags = {key: stored.get(key) is True for key in ('sampled', 'exact', 'surveyed')}
        figures.update(words, sizes=sizes, **flags)
        return RecordedDataset(phase, **figures)

    return tuple(dataset(phase, it) for phase in _PHASES for it in fields.get(f'{phase}_data', ()))


def _options(stored: dict[str, Any]) -> FitOptions:
    return FitOptions(
        batch=_whole(stored, 'batch') if 'batch' in stored else None,
        base_batch=_whole(stored, 'base_batch') if 'base_batch' in stored else None,
        forced=frozenset(map(str, stored.get('forced', ()))),
        forbidden=frozenset(map(str, stored.get('forbidden', ()))),
        keep_recipe=bool(stored.get('keep_recipe')),
        hook=bool(stored.get('hook')),
        allow_tight=bool(stored.get('allow_tight')),
        fastest=bool(stored.get('fastest')),
        largest_batch=bool(stored.get('largest_batch')),
    )


def _whole(fields: dict[str, Any], name: str, least: int = 1) -> int:
    value = fields[name]
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f'{name} is {value!r}')
    return value
