"""The kinds of value that daemon/config/reader.c reads, as JSON Schema."""

from typing import Any

Schema = dict[str, Any]

definitions: dict[str, Schema] = {}

NUMBER = "(0|[1-9][0-9]*|0[xX][0-9a-fA-F]+)"
TEXT: Schema = {"type": ["string", "number", "boolean"]}


def define(name: str, schema: Schema) -> Schema:
    definitions[name] = schema
    return {"$ref": f"#/definitions/{name}"}


def key(description: str, schema: Schema, *examples: object) -> Schema:
    return {"description": description, **schema, **({"examples": examples} if examples else {})}


def either_case(*words: str) -> str:
    """JSON Schema's patterns have no flags."""
    letters = (f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in "|".join(words))
    return f"({''.join(letters)})"


def matching(pattern: str, allowed: str) -> Schema:
    return {
        "type": "string",
        "pattern": f"^{pattern}$",
        "errorMessage": f"Allowed: {allowed}",
    }


def any_of(*schemas: Schema) -> Schema:
    return {"anyOf": [part for schema in schemas for part in schema.get("anyOf", [schema])]}


def choice(*words: str) -> Schema:
    """Editors offer the enum, and the pattern lets other letter cases in."""
    return any_of({"enum": words}, matching(either_case(*words), ", ".join(words)))


def number(least: int, most: int) -> Schema:
    plain = {"type": "integer", "minimum": least, "maximum": most}
    return any_of(plain, matching(NUMBER, f"a number from {least} to {most}"))


def number_or_range(least: int, most: int) -> Schema:
    plain = {"type": "integer", "minimum": least, "maximum": most}
    allowed = f"a number or a range within {least}-{most}"
    return any_of(plain, matching(f"{NUMBER}( *- *{NUMBER})?", allowed))


def amount(*units: str) -> Schema:
    pattern = rf"([0-9]+\.?[0-9]*|\.[0-9]+) *{either_case(*units)}"
    return matching(pattern, f"a number with one of the units {', '.join(units)}")


def list_of(item: Schema) -> Schema:
    return {"type": ["array", "null"], "items": item}


def map_of(keys: dict[str, Schema], *required: str, **more: object) -> Schema:
    """A map that needs no key may be left empty, which YAML reads as null."""
    needs = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
    return {**needs, "properties": keys, "additionalProperties": False, **more}


def values(name: str, value: Schema) -> Schema:
    """One value, a list file, or a list of any of these three."""
    nested = {"type": "array", "items": {"$ref": f"#/definitions/{name}"}}
    return define(name, any_of(value, LIST_FILE, nested))


BOOLEAN = define(
    "boolean",
    any_of(
        {"type": "boolean"},
        matching(either_case("true", "false", "yes", "no", "on", "off"), "true, false"),
    ),
)
TIME = define("time", amount("ns", "us", "ms", "s", "min", "h"))
RATE = define("rate", amount("pps", "kpps", "Mpps", "Gpps", "bit", "kbit", "Mbit", "Gbit"))
SIZE = define("size", amount("B", "kB", "MB", "GB", "TB", "KiB", "MiB", "GiB", "TiB"))
MAC = define("mac", matching("[0-9a-fA-F]{2}([:-][0-9a-fA-F]{2}){5}", "as in 02:00:00:00:00:01"))
NAME = define("name", {**TEXT, "minLength": 1, "maxLength": 100})
PATH = define("path", {**TEXT, "minLength": 1})
LIST_FILE = define(
    "list_file",
    map_of(
        {
            "file": key("A file with one value a line, relative to the spec.", PATH, "list.txt"),
            "on_bad_line": key(
                "Whether an unreadable line is an error (default), or is skipped with a warning.",
                choice("error", "skip"),
            ),
            "subdomains": key(
                "In a list of hosts, each entry also covers the names below it.", BOOLEAN
            ),
            "column": key(
                "The file is CSV, and the values are in this column, from 1.", number(1, 1024)
            ),
            "header": key(
                "Whether the CSV file's first row names the columns. By default its words decide.",
                BOOLEAN,
            ),
            "min_entries": key("A file with fewer entries is an error.", number(0, 2**32 - 1)),
        },
        "file",
        dependencies={"header": ["column"]},
    ),
)
