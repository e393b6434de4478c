"""Parse YAML and JSON configs as data: no code runs, and no file can swell without bound."""

from __future__ import annotations

import json
from typing import Any

from mmfit.core.config_file import MOST_NESTING, MOST_VALUES
from mmfit.core.errors import MMFitError


def parse_data(text: str, file: str) -> dict[str, Any]:
    try:
        data = _parse_json(text, file) if file.endswith('.json') else _parse_yaml(text, file)
    except RecursionError:
        raise _too_deep(file) from None
    if not isinstance(data, dict):
        raise MMFitError(
            f'{file} is not a training config: it holds no keys at the top level.',
            "For another trainer's config or a log, use `mmfit diagnose FILE`.",
        )
    _check_size(data, file)
    return data


def _parse_json(text: str, file: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise MMFitError(
            f'{file}, line {error.lineno}: not valid JSON ({error.msg}).',
            'Correct that line. For a log, use `mmfit diagnose FILE`.',
        ) from error


def _parse_yaml(text: str, file: str) -> Any:
    # PyYAML, as in the frameworks: it is YAML 1.1, where `1e-4` is a string and `no` is False.
    import yaml  # type: ignore[import-untyped, unused-ignore]

    class Loader(yaml.SafeLoader):
        def flatten_mapping(self, node: Any) -> None:
            super().flatten_mapping(node)
            if len(node.value) > MOST_VALUES:
                raise _too_many(file)

    # Config.dump writes tuples with this tag.
    Loader.add_constructor(
        'tag:yaml.org,2002:python/tuple',
        lambda loader, node: tuple(loader.construct_sequence(node, deep=True)),
    )
    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, 'problem_mark', None)
        where = f'{file}, line {mark.line + 1}' if mark else file
        raise MMFitError(
            f'{where}: not a valid YAML config ({getattr(error, "problem", error)}).',
            "Correct that line. For another trainer's config, use `mmfit diagnose FILE`.",
        ) from error


def _check_size(data: Any, file: str) -> None:
    level, total = [data], 0
    for _ in range(MOST_NESTING):
        containers = [node for node in level if isinstance(node, (dict, list, tuple))]
        total += sum(map(len, containers))
        if total > MOST_VALUES:
            raise _too_many(file)
        level = [
            item
            for node in containers
            for item in (node.values() if isinstance(node, dict) else node)
        ]
    if level:
        raise _too_deep(file)


def _too_deep(file: str) -> MMFitError:
    return MMFitError(
        f'{file} nests more than {MOST_NESTING} levels deep.', 'Pass the training config.'
    )


def _too_many(file: str) -> MMFitError:
    return MMFitError(
        f'{file} holds more than {MOST_VALUES:,} values once aliases are expanded.',
        'Pass the training config, not a data file.',
    )
