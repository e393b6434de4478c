"""Read from source whether a made-up answer can change the model.

Running the code cannot show it: a loop over an empty checkpoint makes no layer and freezes none. So
the answer is followed from the line that asked, through assignments, branches, calls and returns.
It matters once it reaches an object's attributes or layers. Loading it or logging it is harmless.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import re
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from mmfit.worker.missing.guards import names_in, syntax_of
from mmfit.worker.missing.imports import MMFIT, is_users

_CHOICES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.IfExp, ast.BoolOp)
_JUMPS = (ast.Break, ast.Continue)
_SHAPES = re.compile(
    r'__init__|(set|del)attr|add_module|register_\w+|requires_grad_|eval|train|apply|half|bfloat16'
    r'|\w*freeze\w*'
)
_CONVERTS = frozenset({'half', 'bfloat16'})  # a layer in place, but a tensor by making another
_FILLS = re.compile(r'append|extend|insert|add|update|setdefault|pop|remove|discard|clear')
_METADATA = ('CLASSES', 'PALETTE', 'dataset_meta', 'cfg')  # that the inference helpers set
_ONLY_VALUES = frozenset({'data', '_metadata', '_is_init', *_METADATA})
_UNKNOWN = object()


class Watched:
    """A made-up answer that tells of each use by itself, so it may be kept anywhere."""


class Place(NamedTuple):
    frame: FrameType
    line: int
    span: tuple[tuple[int, int], tuple[int, int]] | None  # lines and columns, from Python 3.11

    @classmethod
    def of(cls, frame: FrameType) -> Place:
        positions: Any = getattr(frame.f_code, 'co_positions', tuple)()
        found: Any = next(itertools.islice(positions, frame.f_lasti // 2, None), [None])
        return cls(frame, frame.f_lineno, None if None in found else (found[::2], found[1::2]))

    def is_in(self, node: Any) -> bool:
        if self.span is None:
            return node.lineno <= self.line <= node.end_lineno
        start, end = self.span
        return (node.lineno, node.col_offset) <= start and end <= (
            node.end_lineno,
            node.end_col_offset,
        )


def callers(frame: FrameType | None) -> list[Place]:
    """From the first frame outside mmfit outwards. A comprehension is part of its function."""
    places = []
    while frame:
        code = frame.f_code
        is_inner = code.co_name.startswith('<') and code.co_name != '<module>'
        if not (is_inner or code.co_filename.startswith((MMFIT, '<'))):
            places.append(Place.of(frame))
        frame = frame.f_back
    return places


def matters(places: Sequence[Place]) -> bool:
    """For what the first place was told. Leaving the last one counts, as does having no source.

    The frames may have ended. Their variables then tell which function a name stands for.
    """
    returned, filled = True, False
    for place in places:
        frame = place.frame
        function = _syntax(frame.f_code)
        if function is None:
            return True
        flow = _Flow(function, {**frame.f_globals, **frame.f_locals}, set(), frame.f_code)
        flow.start_at(place, returned, filled)
        returned, filled = flow.returns, flow.fills
        if flow.shapes or not (returned or filled):
            return flow.shapes
    return True


def _syntax(code: CodeType) -> Any:
    module = syntax_of(code.co_filename)
    if code.co_name == '<module>':
        return module if module.body else None
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and code.co_firstlineno == min(
            [node.lineno, *(it.lineno for it in node.decorator_list)]
        ):
            return node
    return None


class _Flow:
    """One function. `forced` says that whether a statement runs depends on the answer."""

    def __init__(
        self, function: Any, values: Mapping[str, Any], followed: set[Any], code: CodeType
    ) -> None:
        self.shapes = self.returns = self.fills = False  # fills: an argument of the function
        self.names: set[str] = set()  # that depend on the answer now
        self._function, self._values, self._followed = function, values, followed
        self._arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._seeds: list[ast.AST] = []
        self._returned = self._filled = self._may_have_left = False
        declared = (it for it in ast.walk(function) if isinstance(it, (ast.Global, ast.Nonlocal)))
        self._shared = {name for statement in declared for name in statement.names}

    def start_at(self, place: Place, returned: bool, filled: bool) -> None:
        """The answer came back there as a result, or inside the arguments of a call."""
        nodes = (it for it in ast.walk(self._function) if isinstance(it, (ast.stmt, ast.expr)))
        around = list(filter(place.is_in, nodes))
        if place.span is None:
            parts = (
                it for node in around if isinstance(node, ast.stmt) for it in _expressions(node)
            )
            self._seeds = [it for it in parts if place.line <= it.end_lineno]
        elif around:
            innermost = around[-1]
            is_statement = isinstance(innermost, ast.stmt)
            self._seeds = list(_expressions(innermost)) if is_statement else [innermost]
        self._returned, self._filled = returned, filled
        self.run(False)

    def run(self, forced: bool) -> None:
        self._block(self._function.body, forced)

    def _block(self, statements: Sequence[Any], forced: bool) -> bool:
        """Whether the answer may end this round of a loop early."""
        jumps = False
        for statement in statements:
            jumps |= self._statement(statement, forced or jumps or self._may_have_left)
        return jumps

    def _statement(self, node: Any, forced: bool) -> bool:
        if isinstance(node, (ast.Assert, ast.Raise, ast.ClassDef)):
            return False
        if isinstance(node, ast.FunctionDef):  # it shares the variables, and is taken to be called
            left = self.returns, self._may_have_left
            self._block(node.body, forced)
            self.names |= {node.name} if self.returns > left[0] else set()
            self.returns, self._may_have_left = left
            return False
        depends = any([self._depends(part, forced, node) for part in _expressions(node)])
        if isinstance(node, (ast.For, ast.While)):
            for _ in range(2):  # a later round sees what an earlier one left
                before = set(self.names)
                for target in _targets(node):
                    self._store(target, depends)
                depends |= self._block(node.body, forced or depends)
                self.names |= before
                depends |= any([self._depends(it, forced, node) for it in _expressions(node)])
            return self._block(node.orelse, forced or depends)
        if isinstance(node, ast.If):
            return self._either([node.body, node.orelse], forced or depends)
        if hasattr(node, 'cases'):
            return self._either([[], *(case.body for case in node.cases)], forced or depends)
        if isinstance(node, ast.Try):
            jumps = self._block(node.body, forced)
            fails = any(self._mentions(statement) for statement in node.body)
            ways = [node.orelse, *(handler.body for handler in node.handlers)]
            return jumps | self._either(ways, forced or fails) | self._block(node.finalbody, forced)
        if isinstance(node, ast.Return):
            self.returns |= depends or (forced and self._has_several_results())
            self._may_have_left |= forced
        for target in _targets(node):
            is_kept = isinstance(node, ast.AugAssign) and self._mentions(target)
            self._store(target, forced or depends or is_kept)
        return self._block(getattr(node, 'body', ()), forced) or (
            forced and isinstance(node, _JUMPS)
        )

    def _either(self, ways: Sequence[Sequence[Any]], forced: bool) -> bool:
        before, after, jumps = self.names, set(), False
        for way in ways:
            self.names = set(before)
            jumps |= self._block(way, forced)
            after |= self.names
        self.names = after
        return jumps

    def _has_several_results(self) -> bool:
        returns = (it for it in ast.walk(self._function) if isinstance(it, ast.Return))
        results = {ast.dump(it.value) if it.value else '' for it in returns}
        if not isinstance(self._function.body[-1], ast.Return):
            results.add('')
        return len(results) > 1

    def _mentions(self, node: ast.AST) -> bool:
        return any(
            (isinstance(part, ast.Name) and part.id in self.names) or part in self._seeds
            for part in ast.walk(node)
        )

    def _depends(self, node: ast.AST, forced: bool, parent: ast.AST) -> bool:
        """Whether the value does. Notes what the calls in it do."""
        is_seed = node in self._seeds
        if is_seed and self._filled:
            calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
            for argument in (it for call in calls for it in _arguments(call)):
                if isinstance(self._value(argument), (dict, list, set)):
                    self._fill(argument)
        if isinstance(node, ast.Name):
            return node.id in self.names or (is_seed and self._returned)
        if is_seed and self._returned:  # which part of it asked is not known
            self._seeds += (it for it in ast.iter_child_nodes(node) if self._may_ask(it))
        if isinstance(node, ast.Call):
            return self._call(node, forced, is_seed and self._returned, parent)
        forced |= isinstance(node, _CHOICES) and self._mentions(node)
        parts = [self._depends(part, forced, node) for part in ast.iter_child_nodes(node)]
        if isinstance(node, ast.NamedExpr):
            self._store(node.target, forced or any(parts))
        return any(parts) or (is_seed and self._returned)

    def _may_ask(self, node: ast.AST) -> bool:
        if node in self._seeds:
            return False
        return any(
            isinstance(it, (ast.Call, *_CHOICES)) or isinstance(self._value(it), Watched)
            for it in ast.walk(node)
        )

    def _call(self, node: ast.Call, forced: bool, asked: bool, parent: ast.AST) -> bool:
        name = getattr(node.func, 'attr', None) or getattr(node.func, 'id', '')
        owner = getattr(node.func, 'value', None)
        given = [self._depends(it, forced, node) for it in _arguments(node)]
        by_owner = self._depends(node.func, forced, node)
        if not (forced or by_owner or any(given)):
            return asked and name != 'load_state_dict'
        function = self._value(node.func)
        code = getattr(inspect.unwrap(function), '__code__', None)
        if code and is_users(code.co_filename) and _syntax(code):
            return self._follow(function, node, given, forced) or by_owner or asked
        if name == 'load_state_dict':  # its result is watched
            return False
        if _SHAPES.fullmatch(name):
            self.shapes |= name not in _CONVERTS or isinstance(parent, ast.Expr)
        elif owner and _FILLS.fullmatch(name):
            self._fill(owner)
        elif name == '_load_from_state_dict':  # it lists the missing keys in an argument
            self.names |= {it.id for it in node.args[4:] if isinstance(it, ast.Name)}
        return True

    def _follow(self, function: Any, call: ast.Call, given: list[bool], forced: bool) -> bool:
        plain = inspect.unwrap(function)
        code, parameters = plain.__code__, list(inspect.signature(function).parameters)
        names = [*parameters[: len(call.args)], *[None] * len(call.args)][: len(call.args)]
        names += [keyword.arg for keyword in call.keywords]
        passed = list(zip(names, _arguments(call), given))
        is_plain = all(n in parameters and not isinstance(it, ast.Starred) for n, it, _ in passed)
        dependent = {n for n, _, it in passed if it} if is_plain or not any(given) else parameters
        key = (code, frozenset(dependent), forced)
        if key in self._followed:
            return True
        values = {**plain.__globals__, **dict.fromkeys(code.co_varnames, _UNKNOWN)}
        values.update({name: self._value(argument) for name, argument, _ in passed})
        if inspect.ismethod(function) and code.co_argcount:
            values[code.co_varnames[0]] = function.__self__
        inner = _Flow(_syntax(code), values, {*self._followed, key}, code)
        inner.names = set(dependent)  # type: ignore[arg-type]
        inner.run(forced)
        self.shapes |= inner.shapes
        for argument in _arguments(call) if inner.fills else ():
            if isinstance(self._value(argument), (dict, list, set)):
                self._fill(argument)
        return inner.returns

    def _store(self, target: Any, depends: bool) -> None:
        if isinstance(target, (ast.Tuple, ast.List, ast.Starred)):
            for part in getattr(target, 'elts', None) or [getattr(target, 'value', None)]:
                self._store(part, depends)
        elif isinstance(target, ast.Name):
            (self.names.add if depends else self.names.discard)(target.id)
            is_shared = target.id in self._shared or isinstance(self._function, ast.Module)
            self.shapes |= depends and is_shared
        elif target is None or not (depends or self._mentions(target)):
            return
        elif isinstance(target, ast.Subscript):
            self._fill(target.value)
        elif target.attr not in _ONLY_VALUES:
            self.shapes |= not isinstance(self._value(target), Watched)

    def _fill(self, container: Any) -> None:
        while isinstance(container, ast.Subscript):
            container = container.value
        value = self._value(container)
        if inspect.ismodule(value) or hasattr(value, 'data_ptr') or 'data' in names_in(container):
            return  # `torch.add` fills nothing, and a tensor keeps its shape
        if isinstance(container, ast.Name) and not hasattr(value, 'named_modules'):
            self.names.add(container.id)
            self.fills |= container.id in self._arguments and not isinstance(value, Watched)
        else:
            self.shapes |= not isinstance(value, Watched)

    def _value(self, node: ast.AST) -> Any:
        """What a name or a dotted one stands for."""
        if isinstance(node, ast.Name):
            return self._values.get(node.id, _UNKNOWN)
        with suppress(Exception):
            if isinstance(node, ast.Attribute):
                return getattr(self._value(node.value), node.attr)
        return _UNKNOWN


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _targets(statement: Any) -> list[Any]:
    bound = (item.optional_vars for item in getattr(statement, 'items', ()))
    listed = [*getattr(statement, 'targets', ()), getattr(statement, 'target', None), *bound]
    return list(filter(None, listed))


def _expressions(statement: Any) -> Iterator[Any]:
    """Those that the statement itself evaluates, without the blocks under it."""
    for field in ('value', 'test', 'iter', 'subject'):
        if getattr(statement, field, None):
            yield getattr(statement, field)
    yield from (item.context_expr for item in getattr(statement, 'items', ()))
