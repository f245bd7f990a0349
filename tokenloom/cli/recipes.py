"""Commands for writing and checking recipes."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tokenloom import lineage
from tokenloom.cli.options import Json, Overrides, RecipeName, Ref, Scale, StoreOption
from tokenloom.cli.output import print_json, print_table, say
from tokenloom.errors import UsageError, suggestion
from tokenloom.wording import one_line, short_bytes, short_count, visible

_REASONS_SHOWN = 10


def init(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders, globs or URLs.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the recipe.")] = Path("recipe.yaml"),
    name: Annotated[str | None, typer.Option(help="The dataset's name. Default: from --output, or a path.")] = None,
    tokenizer: Annotated[str, typer.Option(help="The tokenizer to name in the recipe.")] = "gpt2",
    format: Annotated[str, typer.Option("--format", help="The files' format, if their names do not show it.")] = "auto",
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Look at some files, and write a recipe for them."""
    from tokenloom.drafting.scaffold import scaffold, some_names
    from tokenloom.storage.store import Store

    if output.exists():
        raise UsageError(f"{output} exists already: delete it, or choose another with --output")
    if not output.absolute().parent.is_dir():
        raise UsageError(f"there is no folder {output.parent} to write {output.name} in")
    text, ignored, unused = scaffold(paths, output, name, tokenizer, format, Store.open(store))
    with output.open("x", encoding="utf-8") as file:
        file.write(text)
    if as_json:
        return print_json({"recipe": str(output), "passed_over": ignored, "unused_fields": unused})
    for reason in ignored[:_REASONS_SHOWN]:
        print(f"passed over: {visible(reason)}", file=sys.stderr)
    if (more := len(ignored) - _REASONS_SHOWN) > 0:
        print(f"passed over {more:,} more (--json lists them)", file=sys.stderr)
    for source, names in unused.items():
        print(f'source "{source}" leaves unused: {some_names(names)}', file=sys.stderr)
    return say(f"Wrote {output}. Build it with: tokenloom build {output}")


def plan(
    recipe: RecipeName, store: StoreOption = None, overrides: Overrides = None, scale: Scale = 1, as_json: Json = False
) -> None:
    """Say what a build would reuse, what it would make, and why."""
    from tokenloom.flows.plan import plan as make_plan
    from tokenloom.recipe.files import read_recipe

    planned = make_plan(read_recipe(recipe, overrides or (), scale), store)
    if as_json:
        return print_json(planned)
    rows = [
        [
            source["name"],
            short_count(source["tokens"]),
            source["cached_pieces"],
            source["pieces_to_make"],
            short_count(source["tokens_to_make"]),
            short_bytes(source["download_bytes"]),
        ]
        for source in planned["sources"]
    ]
    print_table(["source", "tokens", "cached pieces", "new pieces", "to tokenize", "to download"], rows)
    say("Figures for what is not cached are estimates.\n")
    alike: dict[tuple[str, ...], list[str]] = {}
    for source in planned["sources"]:
        alike.setdefault(tuple(source["reasons"]), []).append(source["name"])
    for reasons, names in alike.items():
        for reason in reasons[:_REASONS_SHOWN]:
            say(f"{', '.join(names)}: {reason}")
        if (more := len(reasons) - _REASONS_SHOWN) > 0:
            say(f"{', '.join(names)}: and {more:,} more")
    for warning in planned["warnings"]:
        say(f"warning: {warning}")
    if planned["changed_keys"]:
        say(f"Changed since {planned['latest']}: {', '.join(planned['changed_keys'])}")
    if planned["up_to_date"]:
        return say(f"Nothing to do: {planned['latest']} is up to date.")
    return say(f"A build would start at {planned['first_step_to_run'] or 'publish'}.")


def recipe(
    ref: Ref,
    out: Annotated[
        str | None, typer.Option("--out", metavar="FOLDER", help="Write it to a new folder, with its own code.")
    ] = None,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Print the recipe that made a version, with its hub revisions pinned."""
    from tokenloom.lineage.pinning import as_yaml, own_code
    from tokenloom.storage.store import Store
    from tokenloom.storage.versions import resolve_ref

    opened = Store.open(store)
    version = resolve_ref(opened, ref)
    if out is not None:
        files = lineage.write_recipe(version.ref, out, store=store)
        return print_json({"ref": version.ref, "files": files}) if as_json else say("\n".join(files))
    pinned = lineage.recipe(version.ref, store=store)
    if as_json:
        return print_json(pinned)
    print(as_yaml(pinned, version), end="")
    if code := own_code(opened, version):
        say(f"# The version keeps its own code, which --out FOLDER writes: {one_line(', '.join(sorted(code)))}")
    return None


def recipes(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Print this recipe.")] = "",
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema of recipes, for editors.")] = False,
    as_json: Json = False,
) -> None:
    """List the built-in recipes, or print one."""
    from tokenloom.recipe.files import built_in_recipes
    from tokenloom.recipe.model import recipe_schema

    if schema:
        return print_json(recipe_schema())
    texts = {key: path.read_text(encoding="utf-8") for key, path in built_in_recipes().items()}
    if name and name not in texts:
        raise UsageError(f'there is no built-in recipe "{name}"{suggestion(name, texts)}; they are {", ".join(texts)}')
    listed = [{"name": key, "description": text.partition("\n")[0].removeprefix("# ")} for key, text in texts.items()]
    if as_json:
        return print_json({"name": name, "yaml": texts[name]} if name else {"recipes": listed})
    if name:
        return say(texts[name].rstrip())
    return print_table(["name", "description"], [list(entry.values()) for entry in listed])
