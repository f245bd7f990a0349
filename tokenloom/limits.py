"""The largest input that Tokenloom accepts. Each is far above real use, and is listed in docs/formats.md."""

DOCUMENT_BYTES = 128 << 20  # also a line, a record and an archive member that is one document
PAGE_SECONDS = 20  # of CPU time, to extract one page; most take milliseconds
WORD_BYTES = 16 << 20  # letters, digits, white space or symbols in a row, for any tokenizer but bytes
NESTING = 1024  # levels in a JSON value: orjson's own limit, so JSON Lines pays for no check
FIELD_NESTING = 50  # levels in a field that `where`, `keep_fields` or `holdout.by` names; Arrow hands on 64
EXPANSION_RATIO = 500  # unpacked bytes per packed byte; text reaches about 10
EXPANSION_FREE_BYTES = 256 << 20  # the ratio is not checked below this
ROWS_BEFORE_A_FIELD = 2_000_000  # a field of `where` or `keep_fields` that none of them has is taken as misspelt
CONDITION_BYTES = 512 << 20  # that a SQL condition may make of one row
TEMPLATE_CHARACTERS = 16_000_000  # that a chat template may spend on a conversation, and besides:
TEMPLATE_RATIO = 64  # times the conversation's characters, and the square of its messages
RECIPE_BYTES = 4 << 20
RECIPE_VALUES = 200_000  # after YAML aliases are expanded
RECIPE_NESTING = 20
ALTERNATIVES = 1000  # from the braces of one pattern
