"""The closing comment of a fitted config, which `read_header` reads wherever it stands."""

from __future__ import annotations

from typing import Any

from mmfit.config.header import COMMENT_PREFIX, Header, header_fields
from mmfit.config.writer.data_files import json_text
from mmfit.config.writer.literals import WIDTH, comment

_PURPOSE = (
    'Keep the lines below: `mmfit check` and later fits read them. You may add settings above or '
    'below, but making this file again drops those.'
)


def trailer(header: Header) -> list[str]:
    """Each line is JSON of its own, and short where it can be, so formatters leave it alone."""
    groups: list[dict[str, Any]] = [{}]
    for name, value in header_fields(header).items():
        if groups[-1] and len(COMMENT_PREFIX + json_text({**groups[-1], name: value})) > WIDTH:
            groups.append({})
        groups[-1][name] = value
    return [*comment(_PURPOSE), *(COMMENT_PREFIX + json_text(group) for group in groups)]
