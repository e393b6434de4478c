"""Cards before Ampere have no bf16."""

from __future__ import annotations

from mmfit.core.job import Settings, Target

NATIVE_BF16 = (8, 0)
_EMULATES_BF16 = (2, 3)  # from this torch on, `is_bf16_supported` says yes on older cards


def least_capability(settings: Settings) -> tuple[int, int]:
    return NATIVE_BF16 if settings.amp == 'bfloat16' else (0, 0)


def _lacks_bf16(settings: Settings, target: Target) -> str:
    """A clause where the config asks for bf16 and the card has none."""
    card = target.card
    if card and card.capability and card.capability < least_capability(settings):
        return f'{card.name} has no bf16'
    return ''


def bf16_fault(settings: Settings, target: Target) -> str:
    lacks = _lacks_bf16(settings, target)
    raises = lacks and (target.torch or _EMULATES_BF16) < _EMULATES_BF16
    return f'{lacks}, so mmengine raises an error at the first step' if raises else ''


def bf16_warnings(settings: Settings, target: Target) -> list[str]:
    lacks = _lacks_bf16(settings, target)
    fault = bf16_fault(settings, target)
    said = fault or f'{lacks}: torch emulates it slowly, and some layers refuse it'
    return [f'{said}. Use float16.'] if lacks else []
