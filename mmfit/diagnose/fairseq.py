"""Advice for fairseq, worked out from the arguments that it logs."""

from __future__ import annotations

import re
from typing import Iterable

_GENERAL = (
    'Halve --max-tokens or --max-sentences and double --update-freq, which keeps the batch of '
    'each update. The log does not hold the arguments to work the values out from.'
)


def advise(logged: Iterable[str], validation: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Evidence and advice, given the lines that may hold the arguments."""
    text = '\n'.join(logged)
    names = {
        '--max-sentences': ('max_sentences', 'batch_size', 'max sentences'),
        '--max-tokens': ('max_tokens', 'max tokens'),
    }
    if validation:
        names = {
            f'{flag}-valid': (*(f'{name}_valid' for name in spellings), *spellings)
            for flag, spellings in names.items()
        }
    found = {flag: _number(text, spellings) for flag, spellings in names.items()}
    limits = {flag: value for flag, value in found.items() if value}
    if not limits:
        return (), (_GENERAL,)
    frequencies = _frequencies(text)
    evidence = f'Logged arguments: {_flags(limits, [] if validation else frequencies)}'
    shrinkable = {flag: value for flag, value in limits.items() if value > 1}
    if found.get('--max-sentences') == 1 or not shrinkable:
        return (evidence,), (
            'Each batch is one sentence already. Drop or cut the longest inputs '
            '(--max-source-positions), or try --fp16 or --checkpoint-activations.',
        )
    factor = next((k for k in (2, 3, 5) if all(v % k == 0 for v in shrinkable.values())), 2)
    lowered = {flag: value // factor for flag, value in shrinkable.items()}
    if validation:
        return (evidence,), (f'Use {_flags(lowered, [])}.',)
    flag = next(iter(lowered))
    ratio = limits[flag] / lowered[flag]
    raised = [round(frequency * ratio) for frequency in frequencies]
    exact = all(new * lowered[flag] == old * limits[flag] for new, old in zip(raised, frequencies))
    return (evidence,), (
        f'Use {_flags(lowered, raised)}: each update then sees {"" if exact else "about "}as much '
        'data as before, so the learning rate and schedule stay. Repeat if it still overflows.',
        'fairseq skips each batch that overflows, so a run that survives has still lost data.',
    )


def _number(text: str, names: Iterable[str]) -> int | None:
    for name in names:
        # As argparse, hydra, the command line and the start-up banner each print it.
        spelled = re.sub('[_ ]', '[-_ ]', name)
        start = r'(?:(?<![\w-])|(?<=--))'
        match = re.search(rf"""{start}{spelled}(?:=|': |": | | per \w+ = )(\d{{1,9}})\b""", text)
        if match:
            return int(match[1])
    return None


def _frequencies(text: str) -> list[int]:
    """One for each epoch, the last for all that follow."""
    match = re.search(r"""update[-_]freq['"]?[=: ]+['"\[]*(\d{1,6}(?:, ?\d{1,6})*)""", text)
    return [int(number) for number in match[1].split(',')] if match else [1]


def _flags(limits: dict[str, int], frequencies: list[int]) -> str:
    flags = [f'{flag} {value}' for flag, value in limits.items()]
    if frequencies:
        flags.append(f'--update-freq {",".join(map(str, frequencies))}')
    return ' '.join(flags)
