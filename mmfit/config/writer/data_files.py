"""Children written as YAML or JSON."""

from __future__ import annotations

import io
import json
import re
from typing import Any, Iterator

from mmfit.core.errors import MMFitError
from mmfit.core.tree import Opaque, Reference, Tree


def json_text(value: Any, indent: int | None = None) -> str:
    """JSON in which the loaders find no `{{ ... }}` to substitute."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    text = ''.join(
        char if char.isprintable() or char == '\n' else json.dumps(char)[1:-1] for char in text
    )
    return re.sub(r'(?<=\{)\{', r'\\u007b', text)


def yaml_text(body: Tree) -> str:
    """YAML 1.1, which the frameworks read: there 1e-4 is a string and `on` is true."""
    from ruamel.yaml import YAML
    from ruamel.yaml.representer import SafeRepresenter

    class Representer(SafeRepresenter):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Any, value: str) -> Any:
        plain = value.isprintable() and '{{' not in value
        return dumper.represent_scalar('tag:yaml.org,2002:str', value, style=None if plain else '"')

    def sequence(dumper: Any, value: Any) -> Any:
        tag = 'python/tuple' if isinstance(value, tuple) else 'seq'
        flat = not any(isinstance(item, (dict, list, tuple)) for item in value)
        return dumper.represent_sequence(f'tag:yaml.org,2002:{tag}', value, flow_style=flat)

    Representer.add_representer(str, text)
    Representer.add_representer(list, sequence)
    Representer.add_representer(tuple, sequence)
    yaml = YAML(typ='safe', pure=True)
    yaml.Representer = Representer
    yaml.version = (1, 1)
    yaml.default_flow_style = False
    yaml.width = 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    stream = io.StringIO()
    yaml.dump(body, stream)
    document = stream.getvalue().partition('---')[2].strip()
    return re.sub(r'(?<=\{)\{', r'\\x7b', document)


def require_expressible(body: Tree, base: Tree, style: str) -> None:
    """Refuse what this format would turn into something else."""
    for key, value in body.items():
        # Where the base has no tuples, the framework already takes lists in their place.
        needs_tuples = style == 'json' and any(isinstance(x, tuple) for x in _values(base.get(key)))
        for item in _values(value):
            if isinstance(item, (Reference, Opaque)):
                lost = 'a Python object'
            elif isinstance(item, tuple) and needs_tuples:
                lost = 'a tuple'
            elif style == 'json' and isinstance(item, dict) and {*map(type, item)} - {str}:
                lost = 'a key that is not a string'
            else:
                continue
            raise MMFitError(
                f'{key} holds {lost}, which {style.upper()} cannot express.',
                'Write the fitted config as Python: give -o a name that ends in .py.',
            )


def _values(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
