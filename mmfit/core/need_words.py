"""What a fit did to the memory that a job needs, for the report and the child alike."""

from __future__ import annotations

from mmfit.core.units import format_mib

_NOISE = 0.02  # a change that saves nothing still moves the allocator's fragmentation this much


def need_words(now: int, was: int, limit: int | None) -> str:
    """`limit` is what the machine has: across it, even a small difference is the point."""
    made_room = limit is not None and now <= limit < was
    if not made_room and abs(now - was) <= _NOISE * was:
        return f'needs {format_mib(now)}, {"about " * (now != was)}as before'
    new, old = format_mib(now), format_mib(was)
    if new == old:
        new, old = f'{now} MiB', f'{was} MiB'
    return f'needs {new}, {"up from" if now > was else "was"} {old}'
