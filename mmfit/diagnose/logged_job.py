"""Recovers the config and the machine from the top of a log. Nothing in it is executed."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any, Iterator, NamedTuple

from mmfit.core.config_file import MOST_NESTING
from mmfit.core.errors import MMFitError
from mmfit.core.tree import Tree
from mmfit.core.units import parse_cuda
from mmfit.diagnose.stream import MOST_CONFIG_BYTES, decode

_USE_THE_FILE = 'Pass the config file itself to `mmfit estimate` or `mmfit fit`.'
_TIMESTAMP = r'(?:\d{4}[-/])?\d\d[-/]\d\d \d\d:\d\d:\d\d'
_LOGGER_LINE = re.compile(rf'{_TIMESTAMP}.* - ')
_ASSIGNMENT = re.compile(r'[^\W\d]\w* ?= ?\S')
# Pasting often loses the indentation, so a continued line is also known by how it starts.
_CONTINUATION = re.compile(r"""\t|    |\s*(dict\(|range\(|None|True|False|[-\d'"()\[\]{}]|\w+=)""")
_NAMED_NUMBERS = {'inf': float('inf'), 'nan': float('nan')}
_LONGEST_RANGE = 100_000


class Release(NamedTuple):
    name: str  # as in MMDetection
    version: str

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r'\d+', self.version)[:2]))


@dataclass(frozen=True)
class Machine:
    card_name: str | None = None
    gpus: int | None = None
    torch: tuple[int, int] | None = None
    cudnn_benchmark: bool | None = None
    cuda: tuple[int, int] | None = None  # that torch was built for
    releases: tuple[Release, ...] = ()  # of the packages; mmengine's logs leave them out


def read_machine(environment: bytes, tree: Tree | None) -> Machine:
    text = decode(environment)
    cards = re.findall(r'\bGPU (\d+(?:,\d+)*): (.+)', text)
    torch = re.search(r'\bPyTorch: (\d{1,3})\.(\d{1,3})', text)
    cuda = re.search(r'\bCUDA Runtime (\S+)', text) or re.search(r'\bPyTorch: (\S+)', text)
    counted = re.search(r'GPU number: (\d{1,5})\b', text)
    distributed = re.search(r'Distributed training: (True|False)', text)
    benchmark = re.search(r'cudnn_benchmark(?:: | = )(True|False)', text)
    releases = re.findall(r'\b(MM(?!CV|Engine)\w{1,20}): (\d{1,3}\.\d{1,3}\.\w{1,12})', text)
    ids = (tree or {}).get('gpu_ids')
    gpus = None
    if counted:
        gpus = int(counted[1])
    elif isinstance(ids, (list, tuple)) and (len(ids) > 1 or not distributed):
        gpus = len(ids)
    elif distributed and distributed[1] == 'True':
        gpus = sum(len(numbers.split(',')) for numbers, _ in cards)
    elif distributed:
        gpus = 1
    return Machine(
        card_name=cards[0][1].strip() if cards else None,
        gpus=gpus or None,
        torch=(int(torch[1]), int(torch[2])) if torch else None,
        cudnn_benchmark=benchmark[1] == 'True' if benchmark else None,
        cuda=parse_cuda(cuda[1]) if cuda else None,
        releases=tuple(Release(*each) for each in dict.fromkeys(releases)),
    )


def read_config(logged: bytes) -> Tree:
    """`logged` starts with the line that announces the config."""
    title, *lines = map(decode, logged.split(b'\n'))
    source = '\n'.join(_config_lines(_unprefixed(title, lines[:-1])))
    if len(source) > MOST_CONFIG_BYTES:
        raise _too_large()
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise MMFitError('The config in the log is cut off or garbled.', _USE_THE_FILE) from None
    tree = {}
    for statement in statements:
        if not (isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)):
            raise _not_data(statement)
        tree[statement.targets[0].id] = _value(statement.value, 0)
    return tree


def _unprefixed(title: str, lines: list[str]) -> Iterator[str]:
    """Drops what a launcher put before each line, and with it the lines of other ranks."""
    stamps = list(re.finditer(_TIMESTAMP, title))
    prefix = title[: stamps[-1].start()] if stamps else ''
    exact = re.escape(prefix.rstrip())
    # A rank's label repeats exactly; a clock or a line counter does not.
    is_clock = re.search(r'\d[:.]\d', prefix)
    label = re.sub(r'\d+', r'\\d+', exact) if is_clock else exact
    space = r'\s?' * (len(prefix) - len(prefix.rstrip()))
    pattern = re.compile(label + space)
    # A progress bar before the title is no prefix, and logging prefixes only the first line.
    if not any(map(pattern.match, lines[:50])):
        pattern = re.compile('')
    for line in lines:
        match = pattern.match(line)
        if match:
            yield line[match.end() :]


def _config_lines(lines: Iterator[str]) -> Iterator[str]:
    size, started = 0, False
    for line in lines:
        if not line.strip() or _LOGGER_LINE.match(line):
            if started:
                return
        elif _ASSIGNMENT.match(line) or _CONTINUATION.match(line):
            # Anything else is a warning that another process printed meanwhile.
            size, started = size + len(line), True
            yield line
    if size > MOST_CONFIG_BYTES:
        raise _too_large()
    raise MMFitError('The log ends in the middle of its config.', _USE_THE_FILE)


def _value(node: ast.AST | None, depth: int) -> Any:
    if depth > MOST_NESTING:
        raise MMFitError(f'The config in the log nests over {MOST_NESTING} deep.', _USE_THE_FILE)
    depth += 1
    if isinstance(node, ast.Constant) and isinstance(node.value, (str, int, float, type(None))):
        return node.value
    if isinstance(node, ast.Name) and node.id in _NAMED_NUMBERS:
        return _NAMED_NUMBERS[node.id]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = _value(node.operand, depth)
        if isinstance(number, (int, float)):
            return -number
    if isinstance(node, (ast.List, ast.Tuple)):
        items = [_value(item, depth) for item in node.elts]
        return items if isinstance(node, ast.List) else tuple(items)
    if isinstance(node, ast.Dict):
        keys = [_value(key, depth) for key in node.keys]
        if all(isinstance(key, (str, int, float)) for key in keys):
            return {key: _value(item, depth) for key, item in zip(keys, node.values)}
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        given = [_value(argument, depth) for argument in node.args]
        named = {each.arg: _value(each.value, depth) for each in node.keywords}
        is_mapping = all(isinstance(each, dict) for each in given) and None not in named
        if node.func.id == 'dict' and is_mapping:
            return {**(given[0] if given else {}), **named}
        small = all(isinstance(each, int) and abs(each) < _LONGEST_RANGE for each in given)
        if node.func.id == 'range' and small and len(given) in (1, 2, 3) and 0 not in given[2:]:
            return list(range(*given))
    raise _not_data(node)


def _not_data(node: ast.AST | None) -> MMFitError:
    return MMFitError(
        f'Line {getattr(node, "lineno", "?")} of the config in the log is code, not plain data, '
        'and mmfit executes nothing from a log.',
        _USE_THE_FILE,
    )


def _too_large() -> MMFitError:
    limit = MOST_CONFIG_BYTES // 2**20
    return MMFitError(f'The config in the log is larger than {limit} MiB.', _USE_THE_FILE)
