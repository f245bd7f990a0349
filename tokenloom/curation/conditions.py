"""SQL conditions. DuckDB parses and evaluates them; this module lets through only what depends on the row alone.

It also finds what each use of a field needs it to be, so that no result depends on a type that a reader guessed.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom import limits
from tokenloom.curation import dates
from tokenloom.curation.growth import Growth
from tokenloom.errors import RecipeError, suggestion

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

Kind = Literal["number", "text", "truth", "time", "any"]
_Node = dict[str, Any]
T = TypeVar("T")

LONGEST = 100_000  # characters
_TIME_PARTS = "year quarter month day hour minute dayofweek"
_SIGNATURES: list[tuple[str, Kind, Kind]] = [  # names, what the first argument must be, and what they give
    ("+ - * / // % ** ^ abs round floor ceil sign sqrt pow ln log log2 log10 exp", "number", "number"),
    ("~~ !~~ ~~* !~~* ~~~ ^@ like_escape ilike_escape not_like_escape not_ilike_escape", "text", "truth"),
    ("starts_with ends_with regexp_matches regexp_full_match", "text", "truth"),
    ("lower upper trim ltrim rtrim left right substr substring replace split_part strip_accents", "text", "text"),
    ("regexp_extract regexp_replace", "text", "text"),
    ("strpos position instr", "text", "number"),
    ("string_split split", "text", "any"),
    ("|| concat ->> json_extract_string", "any", "text"),
    ("length len char_length array_length list_min list_max list_sum list_avg", "any", "number"),
    ("contains list_contains array_contains list_has_any list_has_all", "any", "truth"),
    ("list_value", "any", "any"),
    (_TIME_PARTS, "time", "number"),
]
FUNCTIONS = {name: (takes, gives) for names, takes, gives in _SIGNATURES for name in names.split()}
_ALIKE = ("least", "greatest", "nullif", "OPERATOR_COALESCE")  # their arguments and their result are of one kind
_CLOCKS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
_LITERALS: dict[str, Kind] = {"INTEGER": "number", "NUMERIC": "number", "STRING": "text", "BOOLEAN": "truth"}
_DATE_TYPES = ("date", "timestamp")  # the starts of their names
_EQUALITIES = ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
_FROM_ONE = {"ARRAY_EXTRACT": 1, "split_part": 2}  # which argument is a place, and would give nothing for 0
_BATCH_BYTES = 64 << 20  # that a condition may make of several rows at once

_turn = threading.Lock()


class Verdict(IntEnum):
    FALSE = 0
    TRUE = 1
    NULL = 2
    UNCONVERTED = 3
    TOO_LARGE = 4


_TOO_LARGE = f"could make over the limit of {limits.CONDITION_BYTES >> 20} MiB of text from one row"
FAULTS = {Verdict.UNCONVERTED: "a value cannot be converted", Verdict.TOO_LARGE: f"it {_TOO_LARGE}"}


class Use(NamedTuple):
    field: str
    kind: Kind
    comparison: int | None = None  # for a field that is compared with other fields alone, that comparison's number


@dataclass(frozen=True)
class Condition:
    sql: str  # over the columns c0, c1 and so on, one for each distinct use
    uses: list[Use]
    limits: list[tuple[str, float]]  # the numbers that fields are compared with
    growth: Growth
    gives: Kind  # as far as that shows without its fields

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(use.field for use in self.uses))

    def holds(self, columns: list["pa.Array"], count: int) -> NDArray[np.int8]:
        """A `Verdict` for each row. A ValueError fits no row."""
        made = self.growth.total(max((column.nbytes for column in columns), default=0), count)
        if count > 1 and made > _BATCH_BYTES:
            half = count // 2
            firsts = self.holds([column[:half] for column in columns], half)
            return np.append(firsts, self.holds([column[half:] for column in columns], count - half))
        if made > limits.CONDITION_BYTES:
            return np.full(count, Verdict.TOO_LARGE, np.int8)
        return self._evaluate(columns, count)

    def numbers(self, columns: list["pa.Array"], count: int) -> NDArray[np.float64]:
        """The value for each row. It is NaN where there is none, as for a null or the logarithm of 0."""
        if self.growth.total(max((column.nbytes for column in columns), default=0), count) > limits.CONDITION_BYTES:
            raise ValueError(f"it {_TOO_LARGE}")
        return np.asarray(_select(f"coalesce(TRY(({self.sql})::DOUBLE), 'NaN'::DOUBLE)", columns, count), np.float64)

    def _evaluate(self, columns: list["pa.Array"], count: int) -> NDArray[np.int8]:
        verdict = f"coalesce(({self.sql})::BOOLEAN::TINYINT, {Verdict.NULL})"
        return np.asarray(_select(f"coalesce(TRY({verdict}), {Verdict.UNCONVERTED})::TINYINT", columns, count), np.int8)


def _select(expression: str, columns: list["pa.Array"], count: int) -> Any:
    return run(f"SELECT {expression} AS result FROM rows", columns, count, lambda found: found.fetchnumpy()["result"])


def run(query: str, columns: list["pa.Array"], count: int, fetch: "Callable[[duckdb.DuckDBPyConnection], T]") -> T:
    """Run a query that is made of parsed expressions. Its table `rows` has the columns as c0, c1 and so on."""
    import duckdb
    import pyarrow as pa

    named = {f"c{number}": column for number, column in enumerate(columns)} | {"present": pa.nulls(count)}
    with _turn:
        try:
            _database().register("rows", _Stream(pa.Table.from_arrays(list(named.values()), list(named))))
            return fetch(_database().execute(query))
        except (duckdb.DataError, duckdb.ProgrammingError, duckdb.NotSupportedError) as error:
            raise ValueError(str(error).splitlines()[0]) from None


class _Stream:
    """Given a table itself, DuckDB would import pandas."""

    def __init__(self, table: "pa.Table") -> None:
        self.__arrow_c_stream__, self.__arrow_c_schema__ = table.__arrow_c_stream__, table.schema.__arrow_c_schema__


@cache
def _database() -> "duckdb.DuckDBPyConnection":
    import duckdb

    off = ["enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"]
    database = duckdb.connect(config={"threads": 1, "python_enable_replacements": False, **dict.fromkeys(off, False)})
    database.execute("SET TimeZone = 'UTC'; SET lock_configuration = true").fetchall()
    return database


def _call(function: str, argument: str) -> str:
    quoted = argument.replace("'", "''")  # a bound parameter would import pandas
    with _turn:
        return str(_database().execute(f"SELECT {function}('{quoted}')").fetchall()[0][0])


def tree_of(text: str) -> _Node:
    """DuckDB's parse tree of `SELECT text`. Nothing of it is run."""
    tree: _Node = orjson.loads(_call("json_serialize_sql", f"SELECT {text}"))
    return tree


def sql_of(expression: _Node) -> str:
    """An expression of a parse tree, as text again."""
    tree = tree_of("true")
    tree["statements"][0]["node"]["select_list"] = [expression]
    return _call("json_deserialize_sql", orjson.dumps(tree).decode()).removeprefix("SELECT ")


def _expression(tree: _Node) -> _Node:
    expression: _Node = tree["statements"][0]["node"]["select_list"][0]
    return expression


@cache
def parse(text: str, gives: Kind = "truth", first_column: int = 0) -> Condition:
    """A condition, or an expression that gives another kind. A RecipeError has the end of a sentence about it."""
    if len(text) > LONGEST or "\0" in text:
        raise RecipeError(f"is longer than {LONGEST:,} characters, or is not text")
    try:
        tree, plain = tree_of(text), tree_of("true")
        if tree["error"]:
            raise RecipeError(f"is not SQL: {tree['error_message']}")
        statement, *others = tree["statements"]
        rest = [
            each["node"] | {"select_list": len(each["node"].get("select_list", []))}
            for each in (statement, *plain["statements"])
        ]
        if others or rest[0] != rest[1] or _expression(tree)["alias"]:
            raise RecipeError("must be one condition, such as language = 'en' AND score >= 3")
        if (kind := _kind(_expression(tree))) not in (gives, "any") and gives != "any":
            wanted = "true or false: compare it with something" if gives == "truth" else "a number"
            raise RecipeError(f"gives a {kind}, and must be {wanted}")
        if (growth := _growth(_expression(tree))).total(1, 1) > limits.CONDITION_BYTES:
            raise RecipeError(_TOO_LARGE)
        reader = _Reader(first_column)
        reader.read(_expression(tree), gives)
        sql = sql_of(_expression(tree))
    except (RecursionError, orjson.JSONDecodeError, orjson.JSONEncodeError):
        raise RecipeError("is nested too deeply") from None
    return Condition(sql, list(reader.columns), reader.limits, growth, kind)


def _children(node: Any) -> Iterator[_Node]:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        if key != "type_expr":
            yield from [value] if isinstance(value, dict) and "class" in value else _children(value)


def _name(node: _Node) -> str:
    return str(node.get("function_name", "").lower() or node["type"])


def _text(node: _Node) -> str | None:
    """The text, if that is all it is."""
    return str(node["literal"]["text"]) if node["class"] == "CONSTANT" and _kind(node) == "text" else None


def _growth(node: _Node) -> Growth:
    name = node["class"] if node["class"] in ("COLUMN_REF", "CAST") else _name(node)
    holds_text = name == "CAST" or _kind(node) in ("text", "any")
    return Growth(name, tuple(map(_growth, _children(node))), _text(node), holds_text)


def _common_kind(nodes: list[_Node]) -> Kind:
    kinds = set(map(_kind, nodes))
    ranked: list[Kind] = ["time", "number", "truth", "text"]
    return next((kind for kind in ranked if kind in kinds), "any")


def _kind(node: _Node) -> Kind:
    """What an expression gives, as far as it shows without its fields."""
    match node["class"]:
        case "CONSTANT":
            return _LITERALS.get(node["literal"]["kind"], "any")
        case "CAST":
            name = node["type_expr"].get("type_name", "").lower()
            starts: Mapping[Kind, tuple[str, ...]] = {
                "time": _DATE_TYPES,
                "any": ("time",),
                "truth": ("bool",),
                "text": ("varchar", "text", "string"),
            }
            return next((kind for kind, known in starts.items() if name.startswith(known)), "number")
        case "CASE":
            return _common_kind([node["else_expr"], *(check["then_expr"] for check in node["case_checks"])])
        case "COLUMN_REF":
            return "any"
    if (name := _name(node)) in _ALIKE:
        return _common_kind(list(_children(node)))
    if name in FUNCTIONS:
        return FUNCTIONS[name][1]
    return "any" if name.startswith(("ARRAY", "STRUCT")) or node["class"] == "FUNCTION" else "truth"


def _may_be_nan(node: _Node) -> bool:
    if node["class"] == "CAST":
        return str(node["type_expr"].get("type_name")).lower().startswith(("double", "float", "real"))
    takes, gives = FUNCTIONS.get(name := _name(node), ("any", "any"))
    sums = name in ("+", "-")  # which may be of dates
    return gives == "number" and not sums and (takes == "number" or name.startswith("list_"))


def _wrap(node: _Node, around: str) -> None:
    """Put the node in the place of `value` in that SQL."""

    def places(within: _Node) -> Iterator[_Node]:
        if within.get("column_names") == ["value"]:
            yield within
        for child in _children(within):
            yield from places(child)

    outer = _expression(tree_of(around))
    place = next(places(outer))
    place.clear()
    place.update(node)
    node.clear()
    node.update(outer)


def _refuse_place_zero(name: str, children: list[_Node]) -> None:
    for place in children[_FROM_ONE[name] :][:1] if name in _FROM_ONE else ():
        if place["class"] == "CONSTANT" and _kind(place) == "number" and not place["literal"]["text"].strip("0"):
            raise RecipeError(
                "asks for item 0, and SQL counts from 1: the first is tags[1], or split_part(url, '/', 1)"
            )


def _refuse_guessed_date(node: _Node) -> None:
    if (text := _text(node)) is not None and not dates.moment(text):
        raise RecipeError(f"uses '{text:.60}' as a date: write one such as '2021-05-13' or '2021-05-13 08:00:00'")


class _Reader:
    """Walks a condition, and puts a column in the place of each field."""

    def __init__(self, first_column: int) -> None:
        self._first_column = first_column
        self.limits: list[tuple[str, float]] = []
        self._comparisons = itertools.count()
        self.columns: dict[Use, int] = {}

    def read(self, node: _Node, need: Kind, comparison: int | None = None) -> None:
        children, name = list(_children(node)), _name(node)
        needs: list[Kind]
        compares = name.startswith("COMPARE_")
        kind = _common_kind(children) if compares or name in _ALIKE else "any"
        texts = [text for each in children if (text := _text(each))] if compares and kind == "text" else []
        equality = name.removeprefix("COMPARE_") in _EQUALITIES
        if node["class"] == "COLUMN_REF":
            return self._use(node, need, comparison)
        _refuse_place_zero(name, children)
        if compares or name in _ALIKE:
            if not compares and need != "any":
                kind = need
            elif not equality and any(map(dates.resembles_one, texts)):
                kind = "time"
            needs = [kind] * len(children)
            if kind != "any":
                comparison = None
            elif compares or comparison is None:
                comparison = next(self._comparisons)
            numbers = [
                float(each["literal"]["text"].replace("_", ""))
                for each in children
                if each["class"] == "CONSTANT" and _kind(each) == "number"
            ]
            self.limits += [(_field(each), n) for each in children if each["class"] == "COLUMN_REF" for n in numbers]
        elif node["class"] == "CASE":
            kind = _kind(node) if need == "any" else need
            whens = [id(check["when_expr"]) for check in node["case_checks"]]
            needs = ["truth" if id(each) in whens else kind for each in children]
        elif node["class"] == "FUNCTION":
            first = self._takes(node, name)
            needs = [first, *[first if first == "number" else "any"] * len(children)]
        elif node["class"] in ("CONJUNCTION", "OPERATOR", "CAST", "CONSTANT"):
            needs = ["truth" if node["class"] == "CONJUNCTION" or name == "OPERATOR_NOT" else "any"] * len(children)
        else:
            raise RecipeError(f"has a {node['class'].lower()}, and may use only the row's fields, values and functions")
        for child, each in zip(children, needs, strict=False):
            to_date = node["class"] == "CAST" and _kind(node) == "time"
            passes_on = _name(child) in _ALIKE or child["class"] == "CASE"  # what is needed, to its own children
            if each == "time" or to_date:
                _refuse_guessed_date(child)
            unread = _kind(child) != "time" and (to_date or (each == "time" and not passes_on))
            self.read(child, each, comparison if compares or name in _ALIKE else None)
            if _may_be_nan(child) and not _may_be_nan(node):  # DuckDB takes NaN to be greater than any number
                _wrap(child, "nullif(value, 'NaN'::DOUBLE)")
            if unread:
                _wrap(child, dates.TRY_MOMENT if node.get("try_cast") else dates.MOMENT)
            elif equality and any(map(dates.moment, texts)):
                _wrap(child, dates.MOMENT_OR_TEXT)
        return None

    def _takes(self, node: _Node, name: str) -> Kind:
        if node["schema"] not in ("", "main"):
            raise RecipeError(f"calls {node['schema']}.{name}(...): write {name}({node['schema']}, ...)")
        if name not in FUNCTIONS:
            hint = (
                suggestion(name, FUNCTIONS) or f" (they are {', '.join(sorted(filter(str.isidentifier, FUNCTIONS)))})"
            )
            raise RecipeError(f"calls {name}(), which is not among the functions that depend on the row alone{hint}")
        return FUNCTIONS[name][0]

    def _use(self, node: _Node, need: Kind, comparison: int | None) -> None:
        if (field := _field(node)).lower() in _CLOCKS:
            raise RecipeError(f"uses {field}, so its result would change with time: write the date itself")
        number = self.columns.setdefault(Use(field, need, comparison), len(self.columns))
        column = f"c{self._first_column + number}" + "::BOOLEAN" * (need == "truth")
        node.clear()
        node.update(_expression(tree_of(column)))


def _field(node: _Node) -> str:
    return ".".join(node["column_names"])
