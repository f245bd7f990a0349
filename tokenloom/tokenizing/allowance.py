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

from tokenloom import limits

_STEP = 16  # characters
_SIZED = (str, list, tuple)
_PADDING = ("center", "ljust", "rjust", "zfill", "batch", "slice")  # an argument is the size of what they make
_INDENTING = ("indent", "expandtabs", "tojson")  # an argument is the size of what they add to each line
_GROWING = {*_PADDING, *_INDENTING, "replace", "join", "format"}  # filters, and the methods of text
_WIDTH = re.compile(r"(?:%[-+ #.]*|\{[^{}:]*:[^{}0-9]*)([0-9]+)")


class _Allowance:
    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables: dict[str, Any] | None = variables
        self.left = limits.TEMPLATE_CHARACTERS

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


def _spend(cost: int) -> None:
    allowance = _allowance.get()
    if cost > allowance.left:
        allowance.need(cost)
    allowance.left -= cost


def _looped(items: Any) -> Any:
    items = items if isinstance(items, Sized) else list(items)
    _spend(_STEP * len(items))
    return items


def _written(value: Any) -> str:
    text = value if isinstance(value, str) else str(value)
    _spend(len(text))
    return text


def _held(value: Any) -> Any:
    """A variable is not charged, since one that is built up bit by bit replaces itself. It must only fit."""
    if isinstance(value, _SIZED):
        _allowance.get().need(len(value))
    return value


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


class BoundedSandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def bounded(self, source: str) -> Callable[[dict[str, Any]], str]:
        """Compile a template, once the filters and globals are set, to a function of its variables."""
        self.filters.update({name: _charging(name, self.filters[name]) for name in _GROWING & self.filters.keys()})
        self.filters.update(_looped=_looped, _written=_written, _held=_held)
        self.globals["range"] = _range
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = _through("_looped", loop.iter)
        for assignment in list(tree.find_all(nodes.Assign)):
            assignment.node = _through("_held", assignment.node)
        for output in list(tree.find_all(nodes.Output)):
            fixed = (nodes.TemplateData, nodes.Const)
            output.nodes = [each if isinstance(each, fixed) else _through("_written", each) for each in output.nodes]
        template, known = self.from_string(tree), dict(self.globals)

        def render(variables: dict[str, Any]) -> str:
            token = _allowance.set(_Allowance(variables))
            try:  # not Jinja's `render`, which spends as long on copying the variables as a short template takes
                return self.concat(template.root_render_func(template.new_context(known | variables, shared=True)))
            finally:
                _allowance.reset(token)

        return render

    def concat(self, parts: Iterable[str]) -> str:
        listed = list(parts)
        _allowance.get().need(sum(map(len, listed)))
        return "".join(listed)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        given, cost = [*map(_held, arguments), *map(_held, named.values())], _STEP
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps `format`
        if isinstance(text := getattr(method, "__self__", None), str) and method.__name__ in _GROWING:
            cost += _added(method.__name__, text, given)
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
            _spend(max(count, 0) * len(items) if isinstance(count, int) and isinstance(items, _SIZED) else 0)
        return super().call_binop(context, operator, left, right)
