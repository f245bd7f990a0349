"""What a chat template may spend on one conversation. Jinja's sandbox bounds a single `range`, and nothing else.

Costs are in characters, and a turn of a loop or a call counts as several. No clock is read, so every machine agrees.
"""

import re
from collections.abc import Callable, Iterable, Sized
from contextvars import ContextVar
from functools import wraps
from typing import Any

from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import Namespace

from tokenloom import limits

_STEP = 16  # characters
_SIZED = (str, list, tuple)
_CONTAINERS: tuple[type[Any], ...] = (list, tuple, dict, type({}.keys()), type({}.values()), type({}.items()))
_MAKES_NOTHING = (nodes.Name, nodes.Const, nodes.Getattr, nodes.Getitem, nodes.Compare, nodes.Test, nodes.Not)
_PADDING = ("center", "ljust", "rjust", "zfill", "batch", "slice")  # an argument is the size of what they make
_INDENTING = ("indent", "expandtabs", "tojson")  # an argument is the size of what they add to each line
_GROWING = {*_PADDING, *_INDENTING, "replace", "join", "format"}  # filters, and the methods of text
_WIDTH = re.compile(r"(?:%[-+ #.]*|\{[^{}:]*:[^{}0-9]*)([0-9]+)")


class _Allowance:
    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables: dict[str, Any] | None = variables
        self.left = limits.TEMPLATE_CHARACTERS
        self._measured: dict[int, tuple[int, Any]] = {}  # by id; each is kept beside its size, so that the id stays its

    def size(self, value: Any) -> int:
        """About how long it is when written. A list may hold another many times over, and each time counts."""
        if not isinstance(value, _CONTAINERS):
            return len(value) if isinstance(value, str) else 1
        return len(value) + sum(map(self._inner_size, _items(value)))

    def _inner_size(self, item: Any) -> int:
        if known := self._measured.get(id(item)):
            return known[0]
        size = self.size(item)
        if isinstance(item, _CONTAINERS):
            self._measured[id(item)] = size, item
            _spend(len(item) + sum(len(each) for each in _items(item) if isinstance(each, str)))  # for keeping it
        return size

    def need(self, cost: int) -> None:
        if cost > self.left and self._variables is not None:  # few conversations are long enough to be measured
            messages = self._variables.get("messages", ())
            size = len(repr((messages, self._variables.get("tools")))) + len(messages) ** 2
            self.left += limits.TEMPLATE_RATIO * size
            self._variables = None
        if cost > self.left:
            raise SecurityError(
                f"its loops and its text pass the limit of {limits.TEMPLATE_CHARACTERS // _STEP:,} steps or "
                f"{limits.TEMPLATE_CHARACTERS:,} characters, plus {limits.TEMPLATE_RATIO} times the conversation's size"
            )


_allowance: ContextVar[_Allowance] = ContextVar("allowance")  # unset while compiling, so nothing is worked out then


def _items(container: Any) -> Iterable[Any]:
    return (*container, *container.values()) if isinstance(container, dict) else container


def _spend(cost: int) -> None:
    allowance = _allowance.get()
    if cost > allowance.left:
        allowance.need(cost)
    allowance.left -= cost


def _looped(items: Any) -> Any:
    items = items if hasattr(items, "__len__") else list(items)
    _spend(_STEP * len(items))
    return items


def _written(value: Any) -> str:
    text = value if isinstance(value, str) else str(_held(value))
    allowance = _allowance.get()
    if len(text) > allowance.left:  # as in `_spend`, without a call for each piece of text
        allowance.need(len(text))
    allowance.left -= len(text)
    return text


def _held(value: Any) -> Any:
    """A variable is not charged, since one that is built up bit by bit replaces itself. It must only fit."""
    allowance = _allowance.get()
    allowance.need(allowance.size(value))
    return value


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # what it holds may change after it was measured


def _range(*arguments: int) -> range:
    numbers = safe_range(*arguments)
    _spend(len(numbers))
    return numbers


def _added(name: str, subject: Any, arguments: list[Any]) -> int:
    """About how much one of `_GROWING` adds to its subject."""
    number = max((each for each in arguments if isinstance(each, int)), default=0)
    texts = [each for each in arguments if isinstance(each, str)]
    if name in _PADDING:
        return number
    if name in _INDENTING:
        width = max([number, *map(len, texts)])
        return width and width * (1 + sum(map(str(subject).count, "\n\t,[{")))
    if name == "replace" and len(texts) >= 2:
        return str(subject).count(texts[0]) * len(texts[1])
    if name == "join" and arguments:  # the filter and the method take the items and the separator in either order
        return len(subject) * len(arguments[0]) if isinstance(subject, Sized) and isinstance(arguments[0], Sized) else 0
    return sum(map(int, _WIDTH.findall(str(subject)))) if name == "format" else 0


def _charging(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))  # Jinja hands some filters a context before their subject

    @wraps(function)
    def charged(*arguments: Any, **named: Any) -> Any:
        _spend(_added(name, arguments[first], [*arguments[first + 1 :], *named.values()]))
        return function(*arguments, **named)

    return charged


def _through(name: str, node: nodes.Node) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _measured(node: Any) -> Any:
    return node if isinstance(node, _MAKES_NOTHING) else _through("_held", node)


def _meter(tree: nodes.Template) -> None:
    """Pass all that a template loops over, gives a name to or writes through the filters above."""
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = _through("_looped", _measured(loop.iter) if isinstance(loop.iter, nodes.Literal) else loop.iter)
    for assignment in list(tree.find_all(nodes.Assign)):
        assignment.node = _measured(assignment.node)
    for block in list(tree.find_all(nodes.With)):
        block.values = list(map(_measured, block.values))
    for call in list(tree.find_all(nodes.Call)):
        call.args = list(map(_measured, call.args))
        call.dyn_args = call.dyn_args and _measured(call.dyn_args)
        call.dyn_kwargs = call.dyn_kwargs and _measured(call.dyn_kwargs)
        for named in call.kwargs:
            named.value = _measured(named.value)
    for output in list(tree.find_all(nodes.Output)):
        fixed = (nodes.TemplateData, nodes.Const)
        output.nodes = [each if isinstance(each, fixed) else _through("_written", each) for each in output.nodes]


class BoundedSandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def bounded(self, source: str) -> Callable[[dict[str, Any]], str]:
        """Compile a template, once the filters and globals are set, to a function of its variables."""
        self.filters.update({name: _charging(name, self.filters[name]) for name in _GROWING & self.filters.keys()})
        self.filters.update(_looped=_looped, _written=_written, _held=_held)
        self.globals.update(range=_range, namespace=_Namespace)
        tree = self.parse(source)
        _meter(tree)
        template, known = self.from_string(tree), dict(self.globals)

        def render(variables: dict[str, Any]) -> str:
            token = _allowance.set(_Allowance(variables))
            try:  # not Jinja's `render`, which spends as long on copying the variables as a short template takes
                context = Context(self, known | variables, None, template.blocks)
                return self.concat(template.root_render_func(context))
            finally:
                _allowance.reset(token)

        return render

    def concat(self, parts: Iterable[str]) -> str:
        listed = list(parts)
        _allowance.get().need(sum(map(len, listed)))
        return "".join(listed)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        cost = _STEP
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps `format`
        if isinstance(text := getattr(method, "__self__", None), str) and method.__name__ in _GROWING:
            cost += _added(method.__name__, text, [*arguments, *named.values()])
        _spend(cost)
        return super().call(context, function, *arguments, **named)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            _spend(_added("format", left, []))
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            _spend((left.bit_length() * max(right, 0) // 64) ** 2)
        elif operator == "*" and isinstance(left, int) and isinstance(right, int):
            _spend(left.bit_length() * right.bit_length() // 64**2)
        elif operator == "*":
            count, items = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(count, int) and isinstance(items, _SIZED):
                _spend(max(count, 0) * _allowance.get().size(items))
        return super().call_binop(context, operator, left, right)
