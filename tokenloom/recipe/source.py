"""A recipe's sources, and its benchmarks, which are read in the same way."""

import codecs
import re
import sys
from copy import copy
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from tokenloom.errors import suggestion
from tokenloom.messages import Optional
from tokenloom.recipe.formats import FORMATS
from tokenloom.recipe.values import ONE_OR_MANY, Count, Model, Name, Share, Texts, Tokens, refuse

if TYPE_CHECKING:  # a type checker cannot follow a computed Literal
    Format = str
else:
    Format = Literal["auto", *FORMATS]


_FUNCTION = r"^[\w.]+:\w+$"
# Its groups are the repository, a revision, and a path inside it.
HUB_PATH = re.compile(r"hf://(?:[^/]*@)?datasets/(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?")


LINE_EDITS = ("web_lines", "repeated_lines")
MASKS = ("emails", "ips")
Edit = str | dict[str, str]
# The keys that say how files become documents.
_OF_FILES = ("format", "exclude", "skip_docs", "encoding", "delimiter", "header", "quoting", "escape", "records_field",
             "split_on", "document_start", "join_rows", "messages_field", "prompt_field", "ids_field", "ids_dtype",
             "split_at_id")  # fmt: skip


def _checked_edit(edit: Edit) -> Edit:
    if isinstance(edit, str):
        if edit not in (*LINE_EDITS, *MASKS) and not re.fullmatch(_FUNCTION, edit):
            known = [*LINE_EDITS, *MASKS]
            raise ValueError(
                f'"{edit}" is no edit{suggestion(edit, known)}; the edits are {", ".join(known)}, '
                "{drop_lines: PATTERN}, {replace: PATTERN, with: TEXT} and module:function"
            )
        return edit
    if edit.keys() not in ({"drop_lines"}, {"replace", "with"}):
        raise ValueError("should be {drop_lines: PATTERN} or {replace: PATTERN, with: TEXT}")
    from tokenloom.patterns import check_pattern  # a recipe with no pattern does without the engine

    check_pattern(edit.get("drop_lines", edit.get("replace", "")), edit.get("with", ""))
    return edit


def _language(value: Any) -> str:
    from tokenloom.languages import known_code

    return known_code("no" if value is False else str(value))  # YAML reads Norwegian's code as false


def _function_name(value: Any) -> Any:
    """A function as module:name. Workers import a function by name, and its module's source is in the cache key."""
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    if callable(value) and module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
        return f"{module}:{name}"
    if callable(value) or str(value).startswith("__main__:"):
        raise ValueError(
            "workers cannot import a lambda, or a function of the running script or of a notebook: move it to a "
            "module such as cleaning.py beside the recipe, and give the imported function, or cleaning:NAME"
        )
    return value


class Score(Model):
    """A signal from 0 to 1 that a classifier gives each document."""

    model: str | None = Field(default=None, min_length=1)
    """A fastText file: a path, a URL, or hf://org/name/file."""
    label: str | None = Field(default=None, min_length=1)
    """The model's label whose probability is the score, with or without __label__."""
    like: Texts = []
    """Files of examples. A classifier learns to tell them from a sample of the source."""
    text_field: str = Field(default="text", min_length=1)
    """The field that holds an example's text."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse({
            "takes either model or like": bool(self.model) == bool(self.like),
            "needs both model and label": bool(self.model) != bool(self.label),
            "text_field needs like": self.text_field != "text" and not self.like,
        })  # fmt: skip
        return self


class Source(Model):
    """An ordered stream of documents: files in sorted order, rows in file order."""

    name: Name
    """What summaries and lineage call this source."""
    path: Texts = Field(min_length=1)
    """Files, folders, globs or URLs (https://, s3://, any fsspec URL), hf://datasets/org/name, or tokenloom://REF."""
    tokens: Tokens | None = None
    """The exact number of training tokens to take, such as 110M. Empty takes all."""
    weight: float | None = Field(default=None, gt=0)
    """This source's share of the recipe's tokens, instead of a budget of its own."""
    text_field: str = Field(default="text", min_length=1)
    """The field that holds the text. Dots reach into nested fields, as in meta.body."""
    format: Format = "auto"
    """The files' format. auto goes by each file's name."""
    exclude: Texts = []
    """Files to leave out, as in a .gitignore file, such as node_modules or *.min.js."""
    skip_docs: Count = 0
    """How many rows to pass over first, blank ones included."""
    where: str | None = Field(default=None, min_length=1)
    """Keep only rows that meet this SQL condition over their own fields, such as language = 'en' AND score >= 3."""
    sample: Share = 1
    """Keep this share of the documents, by their hash. A smaller share lies inside a larger one."""
    extract: Literal["main", "all", "trafilatura"] | None = None
    """How HTML becomes text. Empty is main for WARC and HTML files. Set it for a field that holds HTML."""
    edit: Annotated[
        list[Annotated[Edit, BeforeValidator(_function_name), AfterValidator(_checked_edit)]], ONE_OR_MANY
    ] = []
    """Changes to each text, in order: web_lines, repeated_lines, emails, ips, patterns, or your own pkg.module:fn."""
    edit_version: str = ""
    """Change this when your own edit's result changes though your code has not, as with a new model file."""
    language: Annotated[list[Annotated[str, BeforeValidator(_language)]], ONE_OR_MANY] = []
    """Keep only documents in these languages, such as de or deu, and fit the rule sets to them."""
    scores: dict[str, Score] = {}
    """More signals by name, each from a fastText model or from examples of what you want."""
    quality: Texts = []
    """What each document must pass: gopher, repetition, c4, fineweb, or SQL over signals, such as words >= 200."""
    signals: str | None = Field(default=None, pattern=_FUNCTION)
    """Your own function, as pkg.module:fn, from a list of texts to more signals, as {"name": [a value for each]}."""
    signals_version: str = ""
    """Change this when that function's result changes though your code has not, as with a new model file."""
    take: Literal["first", "random", "best"] = "first"
    """Which documents a budget takes. random goes by the hash, and best by rank_by. Both read the whole source."""
    rank_by: str | None = Field(default=None, min_length=1)
    """With take: best, a number in SQL over signals, such as edu or edu + 0.1 * ln(words). The highest come first."""
    keep_fields: Texts = []
    """Fields of the row to keep with each document, for documents(), explain, find and dropped."""
    validation_only: bool = False
    """Hold out every document, and drop its copies from the training sources."""
    on_short: Literal["fail", "keep", "repeat"] = "fail"
    """With fewer tokens than the budget: fail, keep what there is, or repeat the documents."""
    max_repeats: int | None = Field(default=None, ge=1)
    """With on_short: repeat, the most times that a document may appear."""
    on_bad_row: Literal["fail", "skip"] = "fail"
    """At a row that cannot be read: fail, or skip and report it."""
    max_bad_share: Share | None = None
    """With on_bad_row: skip, fail above this share of bad rows. Empty allows a tenth, or ten rows if that is more."""
    on_error: Literal["fail", "skip"] = "fail"
    """If the source, or one of its configs, cannot be read at all: fail, or go on with no tokens from it."""
    fallback: str | None = None
    """The reserve that fills the rest of the budget if this source fails or gives too little."""
    fallback_below: Tokens | None = None
    """Use the fallback if this source gives fewer tokens than this. Empty means its whole budget."""
    config: Texts = []
    """The hub data set's config. Several fill the budget in turn."""
    split: str = "train"
    """The split of a hub data set or of a save_to_disk folder. Of a version, train means all of them."""
    revision: str | None = None
    """The hub data set's branch, tag or commit. A full commit id lets a repeat work offline."""
    data_files: Texts = []
    """Globs inside the hub repository, instead of a config."""
    encoding: str = "utf-8"
    """The encoding of text formats, such as cp1252. A byte order mark overrides it."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """What separates the columns of a CSV file. Empty finds it from the header, or from the first rows."""
    header: bool = True
    """Whether a CSV or TSV file has a header. Without one its columns are named by number, from 0."""
    quoting: bool = True
    """Whether double quotes wrap CSV and TSV values. Turn it off if they are plain text."""
    escape: str | None = Field(default=None, min_length=1, max_length=1)
    """What stands before a quote within a quoted CSV value, such as Spark's backslash. Empty means a second quote."""
    records_field: str | None = Field(default=None, min_length=1)
    """The field that holds the list of rows, in a JSON file that wraps them in one object."""
    split_on: Literal["file", "line", "blank_line"] = "file"
    """What one document is in a text file: the file, a line, or the lines between blank ones."""
    document_start: str | None = None
    """A regular expression for lines or rows that start a document. Those that follow are joined to it."""
    join_rows: int | None = Field(default=None, ge=1)
    """Join this many rows that are not blank, with newlines, into each document."""
    template: str | None = None
    """The text, made of several fields, such as {title}: {body}. {__path__} is the path of the row's file."""
    transform: str | None = Field(default=None, pattern=_FUNCTION)
    """Your own function, as pkg.module:fn, from a row to its text or its messages, or to None to drop the row."""
    transform_version: str = ""
    """Change this when the transform's result changes though your code has not, as with a new model file."""
    messages_field: str | None = Field(default=None, min_length=1)
    """The field that holds a conversation: a list of messages, with role and content or ShareGPT's from and value."""
    prompt_field: Texts = []
    """With completion_field, the fields of a pair: text, or messages. Several are joined with a blank line."""
    completion_field: str | None = Field(default=None, min_length=1)
    """The part of a pair that is trained on."""
    rejected_field: str | None = Field(default=None, min_length=1)
    """The worse answer of a preference pair. It stays with its row, and is not among the ids."""
    as_chat: bool = False
    """Whether a pair of texts is a user's and an assistant's message, under the chat template. Else it takes none."""
    leave_out: Annotated[list[Optional], ONE_OR_MANY] = []
    """Parts of conversations to remove: reasoning, system messages, or the tools' schemas."""
    train_on: Literal["assistant", "last", "all"] = "assistant"
    """Which tokens of a conversation have a loss: the assistant's turns, its last turn, or all."""
    ids_field: str | None = None
    """The field that holds a row's token ids, for rows that are already tokenized."""
    labels_field: str | None = Field(default=None, min_length=1)
    """The field that says which of the ids are trained on: as labels with -100 for the others, or as 1 and 0."""
    ids_encoding: Literal["list", "nine_bit"] = "list"
    """How ids_field holds them: as a list of numbers, or as base64 of nine-bit values."""
    ids_dtype: Literal["uint8", "uint16", "uint32", "int32", "int64"] | None = None
    """The type of the ids in a headerless .bin file."""
    split_at_id: int | None = Field(default=None, ge=0, lt=2**32)
    """The id that ends each document in a .bin, .npy or .pt token file."""

    @field_validator("transform", "signals", mode="before")
    @classmethod
    def _named_function(cls, value: Any) -> Any:
        return _function_name(value)

    @field_validator("scores")
    @classmethod
    def _plain_names(cls, scores: dict[str, Score]) -> dict[str, Score]:
        for name in scores:
            if not re.fullmatch("[a-z][a-z0-9_]*", name) or name in ("position", "hash"):
                raise ValueError(f"{name!r} cannot name a signal: use another word of a-z, 0-9 and _")
        return scores

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError(f"{value!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
        return codecs.lookup(value).name.removesuffix("-sig")

    @field_validator("delimiter", mode="before")
    @classmethod
    def _typed_tab(cls, value: Any) -> Any:
        return "\t" if value == r"\t" else value  # YAML unescapes it only between double quotes

    @field_validator("document_start")
    @classmethod
    def _compiles(cls, value: str | None) -> str | None:
        try:
            re.compile(value or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return value

    @property
    def reads_a_version(self) -> bool:
        return any(path.startswith("tokenloom://") for path in self.path)

    @model_validator(mode="after")
    def _suits_a_version(self) -> Self:
        if self.reads_a_version:
            idle = [key for key in self.model_dump(exclude_defaults=True) if key in _OF_FILES]
            refuse({
                "takes one tokenloom:// path, and no other: give each version a source": len(self.path) > 1,
                f"reads a version, whose documents are made already, so it takes no {' or '.join(idle)}": idle,
            })  # fmt: skip
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        budgeted = self.tokens or self.weight
        hub = any(path.startswith("hf://") for path in self.path)
        texts = [
            self.text_field != "text",
            self.template,
            self.transform,
            self.ids_field,
            self.messages_field,
            self.prompt_field,
        ]
        chat = self.messages_field or self.prompt_field
        may_chat = chat or self.transform or self.reads_a_version
        joins = [self.document_start, self.join_rows]
        refuse({
            "has an empty path": not all(self.path),
            "takes tokens or weight, not both": self.tokens and self.weight,
            "takes only one of text_field, template, transform and ids_field, or messages_field or prompt_field":
                sum(map(bool, texts)) > 1,
            "needs both prompt_field and completion_field": bool(self.prompt_field) != bool(self.completion_field),
            "train_on needs messages_field or prompt_field, or a transform":
                self.train_on != "assistant" and not may_chat,
            "leave_out needs messages_field or prompt_field, or a transform":
                self.leave_out and not may_chat,
            "rejected_field needs messages_field or prompt_field": self.rejected_field and not chat,
            "as_chat needs prompt_field": self.as_chat and not self.prompt_field,
            "has an empty prompt_field": not all(self.prompt_field),
            "labels_field needs ids_field": self.labels_field and not self.ids_field,
            "cannot join conversations": chat and any(joins),
            "takes document_start or join_rows, not both": all(joins),
            "takes document_start or split_on, not both": self.document_start and self.split_on == "blank_line",
            "ids_encoding needs ids_field": self.ids_encoding != "list" and not self.ids_field,
            "transform_version needs a transform": self.transform_version and not self.transform,
            "signals_version needs signals": self.signals_version and not self.signals,
            "edit_version needs an edit of your own":
                self.edit_version and not any(isinstance(each, str) and ":" in each for each in self.edit),
            "take: best needs rank_by, and rank_by needs take: best": (self.take == "best") != bool(self.rank_by),
            "is validation_only, so it cannot take the best": self.take == "best" and self.validation_only,
            "cannot extract conversations or ids": self.extract and (chat or self.ids_field),
            "cannot edit rows of ids": self.edit and (self.ids_field or self.split_at_id is not None),
            "has conversations, which take only the edits emails, ips and replace":
                chat and not all(each in MASKS or (isinstance(each, dict) and "replace" in each) for each in self.edit),
            "sample: 0 would keep nothing": not self.sample,
            "has an empty entry in quality or keep_fields": not all(map(str.strip, self.quality + self.keep_fields)),
            "has an empty entry in exclude": not all(map(str.strip, self.exclude)),
            "max_bad_share needs on_bad_row: skip": self.max_bad_share is not None and self.on_bad_row != "skip",
            "cannot join rows of ids": any(joins) and (self.ids_field or self.split_at_id is not None),
            "on_short: repeat needs max_repeats, the most times that a document may appear":
                self.on_short == "repeat" and not self.max_repeats,
            "max_repeats needs on_short: repeat": self.max_repeats and self.on_short != "repeat",
            "a fallback needs tokens or weight": self.fallback and not budgeted,
            "escape needs quoting": self.escape and not self.quoting,
            "takes on_short: repeat or a fallback, not both": self.on_short == "repeat" and self.fallback,
            "fallback_below needs a fallback": self.fallback_below and not self.fallback,
            "is validation_only, so it takes no budget, which would move documents between the splits":
                self.validation_only and budgeted,
            "takes one hf:// path; use config or data_files to choose inside it": hub and len(self.path) > 1,
            "config, revision and data_files need an hf:// path":
                not hub and (self.config or self.revision or self.data_files),
            "takes config or data_files, not both": self.config and self.data_files,
            "names a config twice": len(set(self.config)) < len(self.config),
        })  # fmt: skip
        return self


_READING = ("path", "exclude", "text_field", "template", "config", "revision", "data_files", "skip_docs", "where",
            "format", "encoding", "delimiter", "header", "quoting", "escape", "records_field",
            "transform", "transform_version")  # fmt: skip


class _Benchmark(Model):
    name: Name
    """What the reason contaminated:NAME calls it."""
    ngram: int = Field(default=13, ge=5, le=200)
    """How many words in a row a document must share with an item. A shorter item is matched whole, from five words."""
    split: str | None = None
    """The split of a hub data set or of a save_to_disk folder. Empty means test, on the hub."""
    split_on: Literal["file", "line", "blank_line"] | None = None
    """What one item is in a text file: the file, a line, or the lines between blank ones. Needed for several lines."""

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self.as_source()
        return self

    def as_source(self) -> Source:
        fields = self.model_dump(exclude_defaults=True, exclude={"ngram"})
        fields["validation_only"] = True  # nothing of it is trained on, so it may be several splits
        hub = HUB_PATH.fullmatch(fields["path"][0].rstrip("/"))
        by_split = hub and not (hub[3] or "data_files" in fields)  # files that are named have no split
        return Source.model_validate({"split": "test"} | fields if by_split else fields)


if TYPE_CHECKING:
    Benchmark = _Benchmark
else:
    Benchmark = create_model(
        "Benchmark",
        __base__=_Benchmark,
        __doc__="Items that no document may overlap: one for each row.",
        **{key: (Source.model_fields[key].annotation, copy(Source.model_fields[key])) for key in _READING},
    )
