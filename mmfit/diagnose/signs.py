"""Finds the lines of a log that show how a job failed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable, Iterator

from mmfit.core import out_of_memory
from mmfit.diagnose.prose import is_mention
from mmfit.diagnose.shell_words import BUS_ERROR, KILLED
from mmfit.diagnose.stream import decode

_BEFORE_BYTES = 2**15  # holds the traceback that leads to a line
_AFTER_BYTES = 2**10  # holds the rest of a message that a terminal wrapped
_TRIED_PER_WORD = 60  # from each end of a block, so that a log of nothing but errors stays quick
_SHOWN_CHARACTERS = 600

# Plain searches find these words, and only their lines meet the patterns.
_WORDS = (
    b'out of mem', b'outofmem', b'out_of_mem', b'out-of-mem', b' oom', b'kill', b'allocat',
    b'_alloc', b'bus error', b'sigbus', b'</torch_', b'no space', b'memoryerror', b'memory limit',
    b'memlimit', b'cudnn algorithm', b'exit', b'cancelled at', b'traceback (', b'available ram',
    b' ran out of ', b'[errno ', b'[winerror ', b'error code', b'paging file', b'an engine',
    b'_not_initialized', b'collective', b'timed out', b'return code', b'non-zero',
)  # fmt: skip
# Chinese systems often write GBK.
_TRANSLATED = {
    word.encode(encoding).lower()
    for word in (*KILLED[1:], *BUS_ERROR[1:], '页面文件太小')
    for encoding in ('utf-8', 'gb18030')[: 1 + all(ord(letter) > 0x3000 for letter in word)]
}


def _as_a_shell_says(words: Iterable[str], number_on_macos: int) -> str:
    """It ends the line, whatever a progress bar left there, or stands between pid and command."""
    word = f'(?:{"|".join(map(re.escape, words))})'
    not_a_verb = r'(?<! was )(?<! got )(?<! is )(?<! be )(?<! been )(?<! gets )(?<!, )'
    ending = rf'[.*`]*$| {{2,}}(?![ |│\d])|: {number_on_macos}$'  # a command, not a table's cell
    return rf'(?-i:{not_a_verb}{word}( [(（][^()]*[)）])?({ending})|: +\d+ {word} )'


_BARE = {'killed': _as_a_shell_says(KILLED, 9), 'bus': _as_a_shell_says(BUS_ERROR, 10)}
# The first kind that matches names the line.
_PATTERNS = {
    'recovered': (
        r'attempting to recover from OOM',
        r'ran out of memory( with exception| in validation|, skipping|, retrying)',
        r'due to CUDA OOM',
    ),
    'cuda': (
        *out_of_memory.GPU,
        r'(?<!except )torch\.(cuda\.)?OutOfMemoryError',
        r'mmfit: \w+ ran out of GPU memory',
    ),
    'vague': out_of_memory.GPU_IF_FULL,
    'shm': (
        *out_of_memory.SHARED,
        r'/dev/shm.*no space left|no space left.*/dev/shm',
        r'mmfit: \w+ ran out of shared memory',
    ),
    'host': (
        r'oom[-_]kill( event|er|:)',
        r'OOM ?Killed(?!"?: false)',
        r'cgroup out[- ]of[- ]mem',
        r'out of memory: kill',
        r'task.{0,20}: out of memory',
        r'exceeded (job |step )?memory limit',
        r'(?-i:\bOUT_OF_MEM|TERM_MEMLIMIT|(\b|Array)MemoryError(: |$))',
        *out_of_memory.HOST,
        r'\(-4:Insufficient memory\)',
        r'crashed after using all available RAM',
        r'killed due to the node running low on memory',
        r'notebook tried to allocate more memory',
        r'mmfit: \w+ ran out of host memory',
    ),
    'stopped': (r'(?-i:CANCELLED AT)',),
    'killed': (
        _BARE['killed'],
        r'(zsh:|\] +\+? *\d+) killed\b|signal: killed\b',
        r'(exit|return|exited with|non-zero) ?(code|status)[ :=]*(-9|137)\b',
        r'((with|by) signal|died with) [<\w.]{0,10}SIGKILL',
        r'Signal 9 \((SIGKILL|Killed)\)',
    ),
    'bus': (_BARE['bus'], r'Signal 7 \(SIGBUS\)|signal SIGBUS'),
    'stalled': (
        r'Watchdog caught collective operation timeout',
        r'Detected mismatch between collectives',
        r'Timed out waiting \d+ms for (recv|send) operation',
    ),
    'no-space': (r'\[Errno 28\]',),
    'traceback': (r'Traceback \(most recent',),
}
_COMPILED = {kind: re.compile('|'.join(ways), re.I) for kind, ways in _PATTERNS.items()}


@dataclass(frozen=True)
class Sign:
    kind: str  # a key of _PATTERNS
    position: int
    line: str
    before: bytes
    message: str  # from the start of the line, with what a terminal wrapped

    @property
    def is_bare(self) -> bool:
        """Only the shell's word, which may be about another process, or be no signal at all."""
        if self.kind not in _BARE or 'DataLoader worker' in self.line:
            return False
        line = self.message.partition('\n')[0].strip()
        others = (way for way in _PATTERNS[self.kind] if way != _BARE[self.kind])
        return not any(re.search(way, line, re.I) for way in others)


def find_signs(block: bytes, previous: bytes, offset: int) -> Iterator[Sign]:
    """The signs in `block`, in order. `previous` is the text that came before it."""
    # Without their figures, the lines of a long log are the same few over and over.
    kinds_of_line = b'\n'.join(set(block.translate(None, b'0123456789').split(b'\n'))).lower()
    words = [word for word in (*_WORDS, *_TRANSLATED) if word in kinds_of_line]
    lowered = block.lower() if words else b''
    starts = {_line_start(block, at) for word in words for at in _places(lowered, word)}
    for start in sorted(starts):
        after = block[start : start + 2 * _AFTER_BYTES]
        line = decode(after.partition(b'\n')[0]).strip()
        kind = next((kind for kind in _COMPILED if _reports(line, kind)), None)
        if kind:
            missing = _BEFORE_BYTES - start
            before = previous[-missing:] + block[:start] if missing > 0 else block[-missing:start]
            yield Sign(kind, offset + start, shorten(line), before, decode(after))


def _reports(line: str, kind: str) -> bool:
    matches = _COMPILED[kind].finditer(line)
    return any(not is_mention(line, match, is_phrase=kind == 'cuda') for match in matches)


def shorten(line: str) -> str:
    return line if len(line) <= _SHOWN_CHARACTERS else f'{line[:_SHOWN_CHARACTERS]}...'


def _line_start(block: bytes, at: int) -> int:
    earliest = max(0, at - _AFTER_BYTES // 4)
    return max(block.rfind(b'\n', earliest, at) + 1, earliest)


def _places(text: bytes, word: bytes) -> Iterator[int]:
    low, high = 0, len(text)
    for _ in range(_TRIED_PER_WORD):
        first = text.find(word, low, high)
        if first < 0:
            return
        last = text.rfind(word, first, high)
        yield from (first, last)
        low, high = first + 1, last
