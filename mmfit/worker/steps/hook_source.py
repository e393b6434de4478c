"""Judge from a hook's source whether it can change what a step allocates.

The runner is followed through local names, methods and functions. Only the uses listed here as
harmless pass: anything else, and any mention of CUDA beyond its statistics, counts as reached.
"""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from typing import Any, Collection, Iterator

from mmfit.packages import FRAMEWORK_MODULES

MODEL = 'runner.model'
_STAGE = re.compile(r'_?(before|after)_')
_TEST_STAGE = re.compile(r'(before|after)_test')
_RUNS_IN_A_TEST = re.compile(r'__init__|_(before|after)_\w+|(before|after)_(test|run|load)\w*')
_HARMLESS_USE = re.compile(
    r'runner\.(_?(epoch|iter|inner_iter|max_epochs|max_iters|rank|world_size|work_dir|log_dir)'
    r'|logger|log_buffer|log_processor|message_hub|visualizer|meta|cfg|mode|timestamp|seed'
    r'|experiment_name|model_name|distributed|launcher|_resume|outputs|current_(lr|momentum)'
    r'|save_checkpoint|should_stop|param_schedulers|val_evaluator|_?hooks'
    r'|train_loop\.(_?(epoch|iter|max_epochs|max_iters)|stop_training|val_interval|val_begin)'
    r'|(optim_wrapper\.)?(optimizer\.)?(param_groups|defaults|get_lr|get_momentum)'
    r'|val_loop\.evaluator|model\.(module\.)?(__class__\.__name__|training)|(\w+_loop\.)?\w+loader'
    r'\.(batch_size|num_workers|sampler\.set_epoch|dataset\.(metainfo|CLASSES|PALETTE)))(\.|$)'
)
_KEPT_MODEL = re.compile(r'\w+\.(src|ema)_model\b')  # by mmengine's EMAHook
_ONLY_LOOK = ('len', 'hasattr', 'isinstance', 'type', 'is_model_wrapper', 'is_module_wrapper')
_SAVES = ('torch.save', 'save_checkpoint', 'weights_to_cpu')
_ON_THE_HOST = re.compile(r'cpu|torch\.(b?float\d*|half|double|u?int\d*|long|bool)')
_USES_CUDA = re.compile(r'(^|\.)(cuda|get_device|init_(detector|model|segmentor)|\w*Inferencer)\b')
_CUDA_STATISTICS = re.compile(
    r'torch\.cuda\.(\w*mem\w*|is_available|synchronize|empty_cache|current_device|device_count'
    r'|get_device_\w+|utilization|Event)$|torch\.version\.cuda$'
)
# All that a hook may call and set if it is to do no more than freeze and thaw.
_FREEZING_CALLS = re.compile(
    r'(named_)?(parameters|modules|children)|get_submodule|requires_grad_|_freeze_stages|train|eval'
    r'|get_ori_model|getattr|super|__init__|range|enumerate|any|all|sum|numel|startswith|endswith'
    r'|print|print_log|info|warning|format|every_n_\w+|' + '|'.join(_ONLY_LOOK)
)
_FREEZING_ATTRIBUTES = ('requires_grad', 'frozen_stages', 'norm_eval')


class HookSource:
    """`known` names the frameworks' classes that need no reading. Raises OSError without source."""

    def __init__(self, hook: type, known: Collection[str], testing: bool = False) -> None:
        self.reaches: dict[str, None] = {}
        self.freezes = False  # it may switch gradients off
        self._does_more = False  # than freeze and thaw
        self._read: set[Any] = set()
        self._classes = [
            each
            for each in hook.__mro__[:-1]
            if not (each.__name__ in ('Hook', *known) and _package(each) in FRAMEWORK_MODULES)
        ]
        for name, function, parameters in self._methods():
            is_stage = bool(_STAGE.match(name))
            names = {each: 'runner' for each in parameters[:is_stage] + ['runner']}
            if is_stage and 'before' in name:
                names.update(dict.fromkeys(['data_batch', *parameters[2:3]], 'data_batch'))
            if _RUNS_IN_A_TEST.fullmatch(name) if testing else not _TEST_STAGE.match(name):
                self._read_function(function, names)
            if name in (
                f'after_{"test" if testing else "val"}_iter',
                '_after_iter',
            ) and self._keeps(function, ['outputs', *parameters[3:4]]):
                self.reaches["testing's outputs" if testing else "validation's outputs"] = None

    @property
    def only_freezes_or_thaws(self) -> bool:
        return list(self.reaches) == [MODEL] and not self._does_more

    def _methods(self) -> Iterator[tuple[str, Any, list[str]]]:
        for owner in self._classes:
            for name, member in vars(owner).items():
                function = inspect.unwrap(getattr(member, '__func__', member))
                if isinstance(member, property):
                    function = member.fget
                if inspect.isfunction(function):
                    parameters = list(inspect.signature(function).parameters)
                    yield name, function, parameters[not isinstance(member, staticmethod) :]

    def _read_function(self, function: Any, given: dict[str, str]) -> None:
        """`given` says what each of some parameters is, as a dotted path from the runner."""
        key = (function, *sorted(given.items()))
        if key in self._read or _is_generated(function):
            return
        self._read.add(key)
        nodes = list(ast.walk(_parsed(function)))
        names = dict(given)
        settled: set[ast.AST] = set()  # uses that are judged elsewhere
        for node in nodes:
            if isinstance(node, ast.Assign) and all(isinstance(t, ast.Name) for t in node.targets):
                path = _path(node.value, names)
                for target in map(_dotted, node.targets) if path else ():
                    if names.setdefault(target, path) == path:
                        settled.add(node.value)
        for node in nodes:
            if isinstance(node, ast.Attribute):
                settled.add(node.value)
            if isinstance(node, ast.Call):
                settled.update(self._read_call(node, function, names))
            settled.update(_only_looked_at(node))
            if node not in settled:
                self._judge(node, names)
        words = {getattr(node, 'attr', None) or _constant(node) for node in nodes}
        if {'param_groups', 'params'} <= words:  # the weights, and not only their rates
            self.reaches[MODEL] = None

    def _keeps(self, function: Any, outputs: list[str]) -> bool:
        """Predictions are still on the GPU, and a collection of them grows with the dataset."""
        nodes = list(ast.walk(_parsed(function)))
        looked_at = {each for node in nodes for each in _only_looked_at(node)}
        if not any(_dotted(node) in outputs for node in nodes if node not in looked_at):
            return False
        words = set(map(_dotted, nodes))
        called = (method for name, method, _ in self._methods() if f'self.{name}' in words)
        nodes += (node for method in called for node in ast.walk(_parsed(method)))
        return any(_collects(node, outputs) for node in nodes)

    def _read_call(self, call: ast.Call, caller: Any, names: dict[str, str]) -> list[ast.expr]:
        """Read what is called, if that can be found. Returns the arguments that this settles."""
        name = getattr(call.func, 'attr', None) or getattr(call.func, 'id', '')
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name in _ONLY_LOOK or _dotted(call.func) in _SAVES:
            return []
        if _path(call.func, names).startswith('runner.log_processor.'):
            return arguments
        places = [keyword.value for keyword in call.keywords if keyword.arg == 'device']
        if not all(map(_stays_on_the_host, places + call.args[: name == 'to'])):
            self.reaches['CUDA'] = None
        if name == 'requires_grad_' and any(_constant(each) is not True for each in arguments):
            self.freezes = True
        callees = self._callees(call.func, name, caller)
        if callees is None:
            self._does_more |= not _FREEZING_CALLS.fullmatch(name)
            return []
        through_class = _dotted(getattr(call.func, 'value', None)) not in ('', 'self', 'cls')
        positional = call.args[through_class and 'self' in map(_dotted, call.args[:1]) :]
        for function, parameters in callees:
            named = [(str(k.arg), k.value) for k in call.keywords if k.arg in parameters]
            passed = dict([*zip(parameters, positional), *named])
            paths = {parameter: _path(value, names) for parameter, value in passed.items()}
            self._read_function(function, {key: path for key, path in paths.items() if path})
            arguments = [each for each in arguments if each in passed.values()]
        return arguments

    def _callees(self, called: ast.expr, name: str, caller: Any) -> list[Any] | None:
        """Each function that this may be, with its parameters; None for foreign code."""
        owner = getattr(called, 'value', None)
        bases = (each.__name__ for each in self._classes[0].__mro__)
        if _dotted(getattr(owner, 'func', owner)) in ('self', 'cls', 'super', *bases):
            own = [method[1:] for method in self._methods() if method[0] == name]
            return own if own or hasattr(self._classes[0], name) else None
        function = caller.__globals__.get(name) if isinstance(called, ast.Name) else None
        is_class = inspect.isclass(function)
        function = inspect.getattr_static(function, '__init__') if is_class else function
        if inspect.isfunction(function) and _package(function) == _package(caller):
            function = inspect.unwrap(function)
            self._does_more |= is_class  # its other methods are not read
            parameters = list(inspect.signature(function).parameters)
            return None if _is_generated(function) else [(function, parameters[is_class:])]
        return None

    def _judge(self, node: ast.AST, names: dict[str, str]) -> None:
        is_stored = isinstance(getattr(node, 'ctx', None), ast.Store)
        path, written = _path(node, names), _dotted(node)
        is_new_name = is_stored and isinstance(node, ast.Name)
        if path and not (is_new_name or _HARMLESS_USE.match(path)):
            self.reaches['.'.join(path.split('.')[:2])] = None
        text = written or getattr(node, 'attr', '')
        names_cuda = _USES_CUDA.search(text) and not _CUDA_STATISTICS.match(text)
        if names_cuda or re.fullmatch(r'cuda(:.*)?', str(_constant(node))):
            self.reaches['CUDA'] = None
        if _KEPT_MODEL.match(written):
            self.reaches[MODEL] = None
        if is_stored and isinstance(node, (ast.Attribute, ast.Subscript)):
            is_own = _dotted(node.value) == 'self'
            self._does_more |= not (is_own or getattr(node, 'attr', '') in _FREEZING_ATTRIBUTES)
        if isinstance(node, ast.Assign):
            sets = {getattr(target, 'attr', '') for target in node.targets}
            thaws = _constant(node.value) is True or isinstance(
                getattr(node.value, 'op', 0), ast.USub
            )
            self.freezes |= bool(sets & {'requires_grad', 'frozen_stages'}) and not thaws
        self.freezes |= text.endswith('_freeze_stages')


def _parsed(function: Any) -> ast.AST:
    source = inspect.getsource(function)
    try:
        return ast.parse(textwrap.dedent(source))
    except SyntaxError:  # a line in it is indented less than its `def`
        return ast.parse(f'if True:\n{source}')


def _package(code: Any) -> str:
    return str(code.__module__).partition('.')[0]


def _constant(node: ast.AST) -> Any:
    return node.value if isinstance(node, ast.Constant) else None


def _dotted(node: Any) -> str:
    """`a.b.c` as text, or '' for any other kind of expression."""
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f'{owner}.{node.attr}'
    return node.id if isinstance(node, ast.Name) else ''


def _path(node: ast.AST, names: dict[str, str]) -> str:
    """The expression as a dotted path from the runner, or '' if it is not one."""
    first, dot, rest = _dotted(node).partition('.')
    return names[first] + dot + rest if first in names else ''


def _is_generated(function: Any) -> bool:
    """As a dataclass's `__init__` is, which has no source."""
    return function.__name__.startswith('__') and function.__code__.co_filename == '<string>'


def _only_looked_at(node: ast.AST) -> list[ast.expr]:
    """The operands that this only measures, compares by identity or writes to disk."""
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return [node.left]
    if not isinstance(node, ast.Call):
        return []
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    if _dotted(node.func).rpartition('.')[2] in _ONLY_LOOK:
        return arguments + [each.value for each in arguments if isinstance(each, ast.Subscript)]
    if _dotted(node.func) in _SAVES:
        inner = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
        return [*arguments, *(each for each in inner if each.attr == 'state_dict')]
    return []


def _stays_on_the_host(target: ast.expr) -> bool:
    """Whether this argument of `to` is the CPU or only a dtype."""
    if isinstance(target, ast.Call) and _dotted(target.func) == 'torch.device' and target.args:
        target = target.args[0]
    return bool(_ON_THE_HOST.fullmatch(_dotted(target) or str(_constant(target))))


def _collects(node: ast.AST, outputs: list[str]) -> bool:
    """Whether it adds to a collection of the hook's."""
    if isinstance(node, ast.AugAssign):  # and not to a count or a sum
        is_whole = _dotted(node.value) in outputs or isinstance(
            node.value, (ast.List, ast.ListComp)
        )
        return is_whole and _dotted(node.target).startswith('self.')
    if isinstance(node, ast.Subscript):
        key_varies = any(isinstance(each, ast.Name) for each in ast.walk(node.slice))
        is_stored = isinstance(node.ctx, ast.Store)
        return key_varies and is_stored and _dotted(node.value).startswith('self.')
    owner = getattr(node, 'value', None)
    owner = owner.value if isinstance(owner, ast.Subscript) else owner
    return getattr(node, 'attr', '') in ('append', 'extend') and _dotted(owner).startswith('self.')
