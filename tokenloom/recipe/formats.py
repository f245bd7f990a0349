"""The formats that a source's files may have. A new one is a module in `sources/formats`, and a line here."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    cutter: str  # named, not imported: a repeat needs no format's module
    suffixes: str  # that imply it
    options: str  # the source's keys that it heeds


_PAGES = "text_field template transform document_start join_rows where keep_fields extract"
_ROWS = f"{_PAGES} ids_field messages_field prompt_field"
_TEXT = f"{_ROWS} encoding"
_TABLE = f"{_TEXT} delimiter header quoting escape"
_JSON = f"{_TEXT} records_field"

FORMATS = {
    "jsonl": FileFormat("json_files:cut_jsonl", ".jsonl .ndjson .jsonlines .jl", _JSON),
    "json": FileFormat("json_files:cut_json", ".json", _JSON),
    "csv": FileFormat("delimited:cut_csv", ".csv", _TABLE),
    "tsv": FileFormat("delimited:cut_tsv", ".tsv .tab", _TABLE),
    "text": FileFormat("text:cut_text", ".txt .text .md .markdown .rst .tex .tokens .raw", f"{_TEXT} split_on"),
    "parquet": FileFormat("arrow:cut_parquet", ".parquet .pq .parq", _ROWS),
    "arrow": FileFormat("arrow:cut_arrow", ".arrow .feather .ipc", _ROWS),
    "wet": FileFormat("warc:cut_wet", ".wet", _ROWS),
    "warc": FileFormat("warc:cut", "", _PAGES),
    "html": FileFormat("pages:cut_html", "", f"{_PAGES} encoding"),
    "tar": FileFormat("archives:cut_tar", ".tar .tgz .tbz2 .txz .tzst", ""),
    "zip": FileFormat("archives:cut_zip", ".zip", ""),
    "webdataset": FileFormat("archives:cut_tar", "", _TEXT),
    "bin": FileFormat("token_files:cut_bin", ".bin", "split_at_id ids_dtype"),
    "npy": FileFormat("token_files:cut_npy", ".npy", "split_at_id ids_dtype"),
    "pt": FileFormat("token_files:cut_pt", ".pt .pth", "split_at_id"),
    "pydoc": FileFormat("text:cut_pydoc", "", _ROWS),
}
ARCHIVES = ("tar", "zip")  # their members have formats of their own
# Web pages often lie beside data without being any, so these suffixes count in a folder only if no other does.
PAGES = {"warc": ".warc", "html": ".html .htm .xhtml"}

# The suffixes of a repository's files: its code, and the notes that go with it.
CODE = {"c", "cc", "cpp", "cs", "css", "cu", "dart", "ex", "go", "h", "hpp", "hs", "java", "js", "jsx", "kt", "lua",
        "ml", "php", "pl", "py", "pyi", "r", "rb", "rs", "scala", "sh", "sql", "swift", "ts", "tsx", "vue",
        "zig"}  # fmt: skip
NOTES = {"md", "rst"}
