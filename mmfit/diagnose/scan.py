"""One pass over a log that keeps only what a diagnosis needs."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from itertools import chain
from typing import Iterable

from mmfit.diagnose.clues import Clues
from mmfit.diagnose.series import Series
from mmfit.diagnose.signs import Sign, find_signs
from mmfit.diagnose.stream import MOST_CONFIG_BYTES, decode
from mmfit.packages import NAMES

_KEPT_PER_KIND = 8
_ENVIRONMENT_BYTES = 2**15
_ARGUMENTS_BYTES = 2**16
_CONFIG_TITLE = re.compile(rb' - Config: *\n')
_ENVIRONMENT_TITLE = b'sys.platform: '
_PID_AND_LAUNCHER = re.compile(r': +\d+ \S.* (\S*/)?(python[\d.]*|torchrun|srun|\w*train\.sh)( |$)')
_TRAINING = re.compile(rb"""(?:Epoch|Iter)(?:\(train\))? *\[ *\d|\bloss['"]?[:=] ?\d""")
_OPENMMLAB = re.compile(rb'(?:mmengine|mmcv|(%b))(?:/|\\| - )' % '|'.join(NAMES).encode())
_FAIRSEQ_ARGUMENTS = (b'update_freq', b'--update-freq', b'max tokens per', b'--max-')


class Scan:
    """What the last run in a log left behind."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._start_run()
        self.openmmlab = self.fairseq = False
        self.packages: set[str] = set()
        self.tail = b''
        self.size = 0
        self._header_position = 0
        for block in blocks:
            self._read(_spell_out_json_header(block) if not self.size else block)

    def _start_run(self) -> None:
        self.signs: dict[str, list[Sign]] = defaultdict(list)
        self.series = Series()
        self.clues = Clues()
        self.environment = b''
        self.config = b''  # from the start of the line that announces it
        self.arguments: dict[bytes, str] = {}

    def _read(self, block: bytes) -> None:
        block = self._read_header(block)
        self.series.read(block)
        self.clues.read(block)
        for sign in self._fatal(list(find_signs(block, self.tail, self.size)), block):
            kept = self.signs[sign.kind]
            # The first few, and always the last.
            kept[_KEPT_PER_KIND:] = [sign]
        # Frameworks name themselves as they start and in a traceback.
        ends = block if len(block) < 2**18 else block[: 2**17] + block[-(2**17) :]
        named = set(_OPENMMLAB.findall(ends))
        self.openmmlab = self.openmmlab or bool(named)
        self.packages.update(name.decode() for name in named if name)
        self.fairseq = self.fairseq or b'fairseq' in ends or b'update_freq=[' in ends
        for word in _FAIRSEQ_ARGUMENTS:
            at = ends.rfind(word)
            if at >= 0:
                start = max(ends.rfind(b'\n', 0, at) + 1, at - _ARGUMENTS_BYTES)
                line = ends[start : at + _ARGUMENTS_BYTES].partition(b'\n')[0]
                self.arguments[word] = decode(line)
        self.tail = (self.tail + block[-_ENVIRONMENT_BYTES:])[-_ENVIRONMENT_BYTES:]
        self.size += len(block)

    def _fatal(self, found: list[Sign], block: bytes) -> list[Sign]:
        """Drops the bare signs after which the run went on training, also from earlier blocks."""
        if _ENVIRONMENT_TITLE in block:
            self._header_position = self.size + block.rfind(_ENVIRONMENT_TITLE)
        # One from before the header may be of an .err file that was put ahead of its log.
        doubted = {
            sign.position
            for sign in chain(found, *self.signs.values())
            if sign.position >= self._header_position and sign.is_bare and not _opens_log(sign)
        }
        if not doubted:
            return found
        last = max((match.start() for match in _TRAINING.finditer(block)), default=None)
        if last is None:
            return found
        line_start = self.size + block.rfind(b'\n', 0, last) + 1
        outlived = {position for position in doubted if position < line_start}
        for kept in (found, *self.signs.values()):
            kept[:] = [sign for sign in kept if sign.position not in outlived]
        return found

    def _read_header(self, block: bytes) -> bytes:
        """Returns the part of the block that belongs to the last run."""
        start = block.rfind(_ENVIRONMENT_TITLE)
        if start >= 0:
            # A requeued job appends to its log, and only the last attempt is of interest.
            earlier = block[:start]
            if self.config or _CONFIG_TITLE.search(earlier):
                self._start_run()
                block = block[earlier.rfind(b'\n') + 1 :]
                start = block.rfind(_ENVIRONMENT_TITLE)
            self.environment = block[start : start + _ENVIRONMENT_BYTES]
        elif self.environment:
            self.environment += block[: _ENVIRONMENT_BYTES - len(self.environment)]
        room = 2 * MOST_CONFIG_BYTES  # launchers prefix every line
        if self.config:
            self.config += block[: room - len(self.config)]
        else:
            title = _CONFIG_TITLE.search(block)
            if title:
                start = block.rfind(b'\n', 0, title.start()) + 1
                self.config = block[start : start + room]
        return block

    @property
    def has_run(self) -> bool:
        return bool(self.environment or self.config or self.series.train)

    def first(self, kind: str) -> Sign | None:
        return self.signs[kind][0] if self.signs[kind] else None


def _spell_out_json_header(block: bytes) -> bytes:
    """mmcv 1.x's .log.json holds the environment and the config as strings on its first line."""
    first, _, rest = block.partition(b'\n')
    if not first.startswith(b'{"env_info"'):
        return block
    try:
        header = json.loads(first)
        text = f'{header["env_info"]}\nmmcv - INFO - Config:\n{header["config"]}\n\n'
    except (ValueError, KeyError, RecursionError):
        return block
    return text.encode(errors='replace') + rest


def _opens_log(sign: Sign) -> bool:
    """Whether it is the job's own end, from an .err file ahead of a log that has no header."""
    has_begun = _ENVIRONMENT_TITLE in sign.before or _TRAINING.search(sign.before)
    return not has_begun and bool(_PID_AND_LAUNCHER.search(sign.line))
