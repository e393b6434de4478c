"""Objects that take the place of a missing import, and raise when anything depends on them."""

from __future__ import annotations

import functools
import sys
import types
from dataclasses import dataclass
from typing import Any, Callable, NoReturn

from mmfit.worker.missing.extensions import rule_for
from mmfit.worker.missing.guards import swallows

COMPILED = 'it is compiled code'
_LISTS = (list, tuple)


@dataclass(frozen=True)
class FailedImport:
    module: str  # in full, as in 'kornia.filters'
    reason: str  # the ImportError's own words
    file: str
    line: int


class MissingImportUsed(ImportError):
    failed: FailedImport | None = None  # registries raise a copy that has only the message
    expression = ''
    on_tensors = False


# Those whose error was swallowed. Each is an expression, and whether an import was under way.
uses: list[tuple[str, bool]] = []


def compiled_function(function: Any, expression: str) -> Callable[..., Any]:
    """A function of an extension that did load. It must never see a tensor that has no data."""
    stand_in = StandIn(FailedImport(expression, COMPILED, '', 0), expression)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        parts = (part for each in given for part in (each if type(each) in _LISTS else [each]))
        is_hollow = any(getattr(part, 'is_meta', None) is True for part in parts)
        return (stand_in if is_hollow else function)(*arguments, **options)

    return call


def _will_be_swallowed() -> bool:
    """Before the error reaches the part of mmfit that called the model code."""
    frame: Any = sys._getframe()
    while frame:
        module = str(frame.f_globals.get('__name__'))
        if not module.startswith((__package__, 'importlib')):
            if module.startswith('mmfit.'):
                break
            if swallows(frame):
                return True
        frame = frame.f_back
    return False


def is_importing() -> bool:
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith('<frozen importlib'):
        frame = frame.f_back
    return frame is not None


class StandIn:
    """While a module is imported, what is made from it is a stand-in too. Later, every use raises.

    It never gives an answer that code could branch on.
    """

    def __init__(self, failed: FailedImport, expression: str) -> None:
        self.__failed, self.__expression = failed, expression

    def __repr__(self) -> str:
        return f'<missing {self.__expression}>'

    def __refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        error = MissingImportUsed(f'{self.__expression} is used: {self.__failed.reason}')
        error.failed, error.expression = self.__failed, self.__expression
        error.on_tensors = any(
            hasattr(type(each), 'data_ptr') for each in (*arguments, *options.values())
        )
        if _will_be_swallowed():
            uses.append((error.expression, is_importing()))
        raise error

    def __derive(self, *arguments: Any, **options: Any) -> StandIn:
        if not is_importing():
            self.__refuse(*arguments, **options)
        return StandIn(self.__failed, f'{self.__expression}(...)')

    def __getattr__(self, name: str) -> Any:
        if name.startswith(('__', '_StandIn')) and name != '__version__':
            raise AttributeError(name)
        expression = f'{self.__expression}.{name}'
        return rule_for(expression) or StandIn(self.__failed, expression)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        rule = rule_for(self.__expression)  # it may have been declared since the import
        if rule:
            return rule(*arguments, **options)
        result = self.__derive(*arguments, **options)
        decorated = arguments[0] if len(arguments) == 1 and not options else None
        is_local = getattr(decorated, '__module__', '') == sys._getframe(1).f_globals.get(
            '__name__'
        )
        if isinstance(decorated, types.FunctionType):
            return functools.wraps(decorated)(self.__refusal())
        if isinstance(decorated, type) and is_local:  # in place: a registry may hold it already
            decorated.__new__ = staticmethod(self.__refusal())  # type: ignore[assignment]
            return decorated
        return result

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        members = {'__new__': self.__refusal(), '__init_subclass__': lambda *_, **__: None}
        return (type(self.__expression, (), members),)

    def __refusal(self) -> Callable[..., Any]:
        return lambda *_, **__: self.__refuse()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, (str, int, float, tuple, list)) or not is_importing():
            self.__refuse()
        return self is other  # `typing` compares the members of a Union

    __hash__ = object.__hash__
    __getitem__ = __setitem__ = __or__ = __ror__ = __neg__ = __derive
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __derive
    __bool__ = __len__ = __iter__ = __contains__ = __str__ = __fspath__ = __refuse
    __int__ = __float__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = __refuse
    __enter__ = __exit__ = __instancecheck__ = __subclasscheck__ = __refuse
