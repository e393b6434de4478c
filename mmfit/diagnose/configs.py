"""Diagnoses a training config of any trainer: lists its batch sizes, flags the forgotten one."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from mmfit.config import dialect_for
from mmfit.config.writer.overrides import merged_overrides
from mmfit.core.errors import MMFitError
from mmfit.core.job import LoadedConfig
from mmfit.core.text import decode_file
from mmfit.core.tree import Edit
from mmfit.diagnose import batch_sizes, yaml_values
from mmfit.diagnose.batch_sizes import Setting
from mmfit.diagnose.diagnosis import Diagnosis
from mmfit.diagnose.forgotten import find_forgotten, role
from mmfit.diagnose.request import Request
from mmfit.diagnose.stream import MOST_CONFIG_BYTES
from mmfit.diagnose.yaml_values import beyond_limit

SUFFIXES = ('.py', '.yaml', '.yml', '.json', '.toml', '.ini', '.cfg', '.gin')

_YAML_SUFFIXES = ('.yaml', '.yml', '.json')
_OPENMMLAB = re.compile(r'\b(_base_|read_base|train_dataloader|(samples|imgs)_per_gpu)\b')
_COMPANIONS = re.compile(r'\bmax_images\b')


class ConfigText:
    """A file's text, which can be saved again with every other byte as it was."""

    def __init__(self, content: bytes, name: str, suffix: str) -> None:
        if len(content) > MOST_CONFIG_BYTES:
            raise beyond_limit(name, f'is over the {MOST_CONFIG_BYTES // 2**20} MiB of a config')
        self.name, self.suffix = name, suffix
        self.text, self._mark, self._encoding = decode_file(content)
        if not self.text.strip():
            raise MMFitError(f'{name} is empty.', 'Pass the training config or the log.')
        if '\0' in self.text:
            raise MMFitError(f'{name} is a binary file.', 'Pass the training config or the log.')

    def settings(self) -> list[Setting]:
        if self.suffix == '.py':
            found = batch_sizes.in_python(self.text, self.name)
        elif self.suffix in _YAML_SUFFIXES:
            found = batch_sizes.in_yaml(self._as_yaml(), self.name)
        else:
            found = batch_sizes.in_lines(self.text)
        return list({setting.path: setting for setting in found}.values())

    def with_value(self, settings: Sequence[Setting], value: int) -> bytes:
        """Whatever shared a value with these settings keeps the old one."""
        edits = {each.span: str(value) for each in settings if each.span}
        if self.suffix in _YAML_SUFFIXES:
            documents = yaml_values.parse(self._as_yaml(), self.name)
            edits = yaml_values.edits(documents, {each.path: each.span for each in settings}, value)
        elif self.suffix == '.py':
            edits = {**batch_sizes.python_pins(self.text, self.name, settings), **edits}
        text = self.text
        for (start, end), new in sorted(edits.items(), reverse=True):
            text = f'{text[:start]}{new}{text[end:]}'
        return self._mark + text.encode(self._encoding)

    def following(self, settings: Sequence[Setting]) -> list[str]:
        """The keys that would take a new value of these settings with them."""
        if self.suffix not in _YAML_SUFFIXES:
            return []
        return batch_sizes.interpolating(self._as_yaml(), self.name, settings)

    def _as_yaml(self) -> str:
        # JSON may be indented with tabs, which YAML forbids.
        text = self.text.replace('\t', ' ') if self.suffix == '.json' else self.text
        return text.replace('\xa0', ' ')


def diagnose_config(source: ConfigText, request: Request) -> Diagnosis:
    settings, notes = source.settings(), []
    loaded = None
    if request.path and _OPENMMLAB.search(source.text):
        try:
            loaded = request.workers.load(request.path)
        except MMFitError as error:
            if '_base_' in source.text or 'read_base' in source.text:
                notes.append(f'What it inherits is not listed: {error.cause}')
    if loaded:
        own = {(each.path, each.value): each for each in settings}
        settings = [own.get((it.path, it.value), it) for it in batch_sizes.in_tree(loaded.tree)]
        notes.append('`mmfit estimate` says what this config needs, and `mmfit fit` makes it fit.')
    else:
        notes.append('mmfit makes no estimate of memory: it runs only OpenMMLab configs.')
    trains_on = dialect_for(loaded).settings().train_batch if loaded else None
    cut, forgotten = find_forgotten(settings, trains_on)
    evidence = tuple(_listed(each, settings, each in forgotten) for each in settings)
    if cut is None or not forgotten:
        summary = 'No batch size looks forgotten.' if settings else 'It sets no batch size.'
        if request.output:
            notes.append('There is nothing to lower, so no file was written.')
        return Diagnosis('none', summary, evidence, tuple(notes))

    keys = ' and '.join(each.key for each in forgotten)
    values = ' and '.join(dict.fromkeys(str(each.value) for each in forgotten))
    summary = f'{cut.key} is {cut.value}, but {keys} stayed at {values}.'
    advice = [f'Lower {keys} to {cut.value} as well. The largest batch sets the peak.']
    followers = source.following(forgotten)
    if followers:
        advice.append(f'Through ${{...}}, that also changes {", ".join(followers)}.')
    if _COMPANIONS.search(source.text):
        advice.append('max_images is how many images are loaded for such a batch: lower it too.')
    diagnosis = Diagnosis('second-batch-size', summary, evidence, (*advice, *notes))
    if request.output is None:
        return diagnosis.advised('-o FILE writes a copy with that done.')
    try:
        request.write(_lowered(source, loaded, forgotten, cut.value, request.output), loaded)
    except MMFitError as error:
        return replace(diagnosis, error=str(error))
    return replace(diagnosis, output=request.output)


def _listed(setting: Setting, settings: Sequence[Setting], forgotten: bool) -> str:
    place = f'line {setting.line}' if setting.line else 'inherited or computed'
    if role(setting, settings) == 'other':
        place += '; not the batch of one step'
    return f'{setting.key} = {setting.value} ({place}){"  <- forgotten" if forgotten else ""}'


def _lowered(
    source: ConfigText,
    loaded: LoadedConfig | None,
    forgotten: Sequence[Setting],
    value: int,
    output: Path,
) -> bytes:
    spans = [each.span for each in forgotten if each.span]
    # A copy in another folder would lose its relative bases.
    moved = loaded and loaded.files[1:] and loaded.files[0].parent != output.absolute().parent
    if loaded is None or (len(spans) == len(forgotten) and not moved):
        return source.with_value(forgotten, value)
    if loaded.style != 'python' or loaded.not_inheritable or output.suffix != '.py':
        raise MMFitError(
            f'{source.name} takes values from other files, so a copy cannot be written there.',
            'Set the value in the config by hand, or run `mmfit fit` on it.',
        )
    lowered = loaded.edited(Edit(each.path, value) for each in forgotten)
    base = Path(os.path.relpath(loaded.files[0], output.absolute().parent)).as_posix()
    child = {'_base_': [base], **merged_overrides(loaded.tree, lowered.tree)}
    return ''.join(f'{key} = {item!r}\n' for key, item in child.items()).encode()
