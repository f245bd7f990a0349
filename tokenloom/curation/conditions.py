"""SQL conditions. DuckDB parses and evaluates them; this module lets through only what depends on the row alone.

It also finds what each use of a field needs it to be, so that no result depends on a type that a reader guessed.
"""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import RecipeError, suggestion

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

Kind = Literal["number", "text", "truth", "time", "any"]
_Node = dict[str, Any]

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
_CASTS: dict[Kind, str] = {"time": "TIMESTAMPTZ", "truth": "BOOLEAN"}

_turn = threading.Lock()


class Use(NamedTuple):
    field: str
    kind: Kind
    comparison: int | None = None  # for a field that is compared with other fields alone, that comparison's number


@dataclass(frozen=True)
class Condition:
    sql: str  # over the columns c0, c1 and so on, one for each use
    uses: list[Use]
    limits: list[tuple[str, float]]  # the numbers that fields are compared with

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(use.field for use in self.uses))

    def holds(self, columns: list["pa.Array"], count: int) -> NDArray[np.int8]:
        """For each row 1, 0 if it is false or null, or -1 if it cannot be worked out. A ValueError fits no row."""
        import duckdb
        import pyarrow as pa

        named = {f"c{number}": column for number, column in enumerate(columns)} | {"present": pa.nulls(count)}
        query = f"SELECT coalesce(TRY(coalesce({self.sql}, false)::TINYINT), -1::TINYINT) AS verdict FROM rows"
        with _turn:
            try:
                _database().register("rows", _Stream(pa.Table.from_arrays(list(named.values()), list(named))))
                return np.asarray(_database().execute(query).fetchnumpy()["verdict"], np.int8)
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


def _tree(text: str) -> _Node:
    tree: _Node = orjson.loads(_call("json_serialize_sql", f"SELECT {text}"))
    return tree


def _expression(tree: _Node) -> _Node:
    expression: _Node = tree["statements"][0]["node"]["select_list"][0]
    return expression


@cache
def parse(text: str) -> Condition:
    """A RecipeError has the end of a sentence about the condition."""
    if len(text) > LONGEST or "\0" in text:
        raise RecipeError(f"is longer than {LONGEST:,} characters, or is not text")
    try:
        tree, plain = _tree(text), _tree("true")
        if tree["error"]:
            raise RecipeError(f"is not SQL: {tree['error_message']}")
        statement, *others = tree["statements"]
        rest = [
            each["node"] | {"select_list": len(each["node"].get("select_list", []))}
            for each in (statement, *plain["statements"])
        ]
        if others or rest[0] != rest[1] or _expression(tree)["alias"]:
            raise RecipeError("must be one condition, such as language = 'en' AND score >= 3")
        if (kind := _kind(_expression(tree))) not in ("truth", "any"):
            raise RecipeError(f"gives a {kind}, and must be true or false: compare it with something")
        reader = _Reader()
        reader.read(_expression(tree), "truth")
        sql = _call("json_deserialize_sql", orjson.dumps(tree).decode()).removeprefix("SELECT ")
    except (RecursionError, orjson.JSONDecodeError, orjson.JSONEncodeError):
        raise RecipeError("is nested too deeply") from None
    return Condition(sql, reader.uses, reader.limits)


def _children(node: Any) -> Iterator[_Node]:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        if key != "type_expr":
            yield from [value] if isinstance(value, dict) and "class" in value else _children(value)


def _name(node: _Node) -> str:
    return str(node.get("function_name", "").lower() or node["type"])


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
                "time": ("date", "time"),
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
    return (
        FUNCTIONS[name][1]
        if name in FUNCTIONS
        else "any"
        if name.startswith(("ARRAY", "STRUCT")) or node["class"] == "FUNCTION"
        else "truth"
    )


def _may_be_nan(node: _Node) -> bool:
    if node["class"] == "CAST":
        return str(node["type_expr"].get("type_name")).lower().startswith(("double", "float", "real"))
    takes, gives = FUNCTIONS.get(name := _name(node), ("any", "any"))
    sums = name in ("+", "-")  # which may be of dates
    return gives == "number" and not sums and (takes == "number" or name.startswith("list_"))


def _null_for_nan(node: _Node) -> None:
    """DuckDB takes NaN, as from 0 / 0, to be greater than any number."""
    guard = _expression(_tree("nullif(0, 'NaN'::DOUBLE)"))
    (first := next(_children(guard))).clear()
    first.update(node)
    node.clear()
    node.update(guard)


class _Reader:
    """Walks a condition, and puts a column of its own in the place of each field."""

    def __init__(self) -> None:
        self.uses: list[Use] = []
        self.limits: list[tuple[str, float]] = []

    def read(self, node: _Node, need: Kind, comparison: int | None = None) -> None:
        children, name = list(_children(node)), _name(node)
        needs: list[Kind]
        if node["class"] == "COLUMN_REF":
            return self._use(node, need, comparison)
        if name.startswith("COMPARE_") or name in _ALIKE:
            kind = need if name in _ALIKE and need != "any" else _common_kind(children)
            needs, comparison = [kind] * len(children), len(self.uses) if kind == "any" else None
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
            self.read(child, each, comparison if name.startswith("COMPARE_") or name in _ALIKE else None)
            if _may_be_nan(child) and not _may_be_nan(node):
                _null_for_nan(child)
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
        column = f"c{len(self.uses)}" + (f"::{_CASTS[need]}" if need in _CASTS else "")
        self.uses.append(Use(field, need, comparison))
        node.clear()
        node.update(_expression(_tree(column)))


def _field(node: _Node) -> str:
    return ".".join(node["column_names"])
