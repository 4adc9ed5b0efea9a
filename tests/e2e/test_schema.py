"""Holds config/gpuwire.schema.json to the parser, whose errors say what it allows."""

import json
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from support.program import GPUWIRE, ON_GPU, ROOT, TIMEOUT

if ON_GPU:
    pytest.skip("a GPU bundle has no jsonschema", allow_module_level=True)

import yaml
from jsonschema import Draft7Validator

SCHEMA_PATH = ROOT / "config/gpuwire.schema.json"
SCHEMA = json.loads(SCHEMA_PATH.read_text())
VALIDATOR = Draft7Validator(SCHEMA)
BOGUS = "? bogus"
PROSE = {"a", "number", "from", "to", "without", "leading", "zeros", "rising", "range", "within"}
PROSE |= {"such", "as"}
OWN_STAGES = {path.stem for path in ROOT.glob("tests/stages/*.c")}  # a bundled build has them
SMALLEST = {
    "version": 1,
    "ports": {"outside": {"driver": "xdp", "interface": "eth1"}},
    "pipelines": [{"name": "main", "from": "outside", "stages": ["drop"]}],
}


def resolved(schema):
    if "$ref" not in schema:
        return schema
    beside = {key: value for key, value in schema.items() if key != "$ref"}
    return resolved(SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]) | beside


def alternatives(schema):
    schema = resolved(schema)
    return [leaf for part in schema.get("anyOf", []) for leaf in alternatives(part)] or [schema]


def offered(schema):
    """The values that the schema itself names."""
    found = list(resolved(schema).get("examples", []))
    for part in alternatives(schema):
        found += part.get("enum", [])
        found += [part[bound] for bound in ("minimum", "maximum") if bound in part]
        found += [True, False] * (part.get("type") == "boolean")
    return found


def needed(schema, key=None):
    """What a map must hold beside the key."""
    beside = schema.get("dependencies", {}).get(key, [])
    beside = beside["anyOf"][0]["required"] if "anyOf" in beside else beside
    keys = [*schema.get("required", []), *beside]
    keys += [further for name in beside for further in needed(schema, name)]
    one_of = [part["required"][0] for part in schema.get("oneOf", [])]
    keys += one_of[:1] * (key not in one_of)
    return {
        name: SMALLEST[name] if name in SMALLEST else offered(schema["properties"][name])[0]
        for name in keys
    }


@dataclass
class Place:
    path: str
    schema: dict
    spec_with: Callable  # a whole spec, with the given value in this place

    def at(self, step, schema, wrap):
        return Place(f"{self.path}{step}", schema, lambda value: self.spec_with(wrap(value)))


def nests_itself(place, item):
    return "$ref" in item and item["$ref"] == place.schema.get("$ref")


def children(place, schema):
    for key, child in schema.get("properties", {}).items():
        if "allOf" not in schema:
            beside = needed(schema, key) | schema.get("examples", [{}])[0]
            yield place.at(f".{key}", child, lambda v, key=key, beside=beside: beside | {key: v})
    for case in schema.get("allOf", []):
        driver = offered(case["if"]["properties"]["driver"])[0]
        then = case["then"]
        keys = then["properties"]
        fixed = then | {"properties": keys | {"driver": keys["driver"] | {"examples": [driver]}}}
        yield place.at(f"({driver})", fixed, lambda value: value)
    if "propertyNames" in schema:
        name = schema["propertyNames"]["examples"][0]
        yield place.at(".*", schema["additionalProperties"], lambda value: {name: value})
    if "items" in schema and not nests_itself(place, schema["items"]):
        yield place.at("[]", schema["items"], lambda value: [value])


def walk(place):
    yield place
    for schema in alternatives(place.schema):
        for child in children(place, schema):
            yield from walk(child)


PLACES = list(walk(Place("spec", SCHEMA, lambda value: value)))


@pytest.fixture
def complaint(folder):
    """What the parser has against a spec, apart from the order of its stages, and from what a
    list's options ask of its file and its key, or a format, a transport or a region of the other
    keys, and from a set that is not declared."""
    (folder / "list.txt").touch()
    (folder / "index.html").touch()

    def ask(spec):
        text = json.dumps(spec)
        (folder / "spec").write_text(text)
        command = [GPUWIRE, "check", "spec"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode >= 0
        unended = "must end in" in done.stderr and re.search(r'"stages": \[[^]]', text)
        of_list = re.search(
            "and min_entries is|only for a list of hosts|needs an event", done.stderr
        )
        of_format = re.search(
            "assemble needs [a-z]|no meaning for 'format|' for rc|needs 'format", done.stderr
        )
        of_sum = "addresses go beyond 64 bits" in done.stderr
        of_set = "no set is named" in done.stderr
        beyond_a_schema = unended or of_list or of_format or of_sum or of_set
        return done.stderr if done.returncode and not beyond_a_schema else ""

    return ask


def allowed_in(error):
    return re.findall(r"[^\s,]+", re.sub(r" or ", " ", error.partition("allowed: ")[2]))


def test_the_schema_is_valid_and_up_to_date():
    Draft7Validator.check_schema(SCHEMA)
    written = subprocess.check_output([GPUWIRE.with_name("write-schema")], text=True)
    assert json.loads(written) == SCHEMA, SCHEMA["$comment"]


def test_each_map_has_the_parsers_keys(complaint):
    for place in PLACES:
        for schema in alternatives(place.schema):
            if schema.get("additionalProperties") is not False:
                continue
            keys = schema["properties"]
            assert all("description" in resolved(value) for value in keys.values()), place.path
            spec = place.spec_with(needed(schema) | {BOGUS: 1})
            assert set(allowed_in(complaint(spec))) - OWN_STAGES == set(keys), place.path
            assert not VALIDATOR.is_valid(spec), place.path


def test_each_map_requires_what_the_parser_does(complaint):
    seen = set()
    for place in PLACES:
        for schema in alternatives(place.schema):
            if "properties" not in schema or "allOf" in schema or json.dumps(schema) in seen:
                continue
            seen.add(json.dumps(schema))
            least = needed(schema)
            maps = [least, *({k: v for k, v in least.items() if k != key} for key in least)]
            for key in schema.get("dependencies", {}):
                maps.append(least | {key: [*offered(schema["properties"][key]), {}][0]})
            for spec in map(place.spec_with, maps):
                assert VALIDATOR.is_valid(spec) == (not complaint(spec)), spec


def named_values(place, error):
    """The values that either side names, and the neighbours of the numbers among them."""
    found = offered(place.schema)
    if any("enum" in part or "minimum" in part for part in alternatives(place.schema)):
        words = [word for text in allowed_in(error) for word in text.split("-")]
        found += [
            int(w, 0) if re.fullmatch(r"\d+|0x\w+", w) else w for w in words if w not in PROSE
        ]
    found += [n + step for n in found if type(n) is int for step in (-1, 1)]
    found = [value for value in found if value != 2**64]  # the schema's writer has no such bound
    return list({json.dumps(value): value for value in found}.values())


def respellings(value):
    if isinstance(value, bool):
        return ["Yes" if value else "OFF"]
    if isinstance(value, int):
        return [str(value), hex(value), f"{value}-{value}"]
    return [value.upper()] if isinstance(value, str) else []


def test_each_value_is_judged_as_by_the_parser(complaint):
    seen = set()
    for place in PLACES:
        error = complaint(place.spec_with(BOGUS))
        same = (re.sub(r"\d+:\d+: ", "", error), json.dumps(place.schema))
        if same in seen or place.path.endswith((".driver", ".stages[]")):
            continue
        seen.add(same)
        if "allowed: " in error and not free_text(place.schema):
            assert not VALIDATOR.is_valid(place.spec_with(BOGUS)), place.path
        good = []
        for value in named_values(place, error):
            spec = place.spec_with(value)
            refusal = complaint(spec)
            assert VALIDATOR.is_valid(spec) == (not refusal), (place.path, value, refusal)
            good += [value] * (not refusal)
        if any("enum" in part for part in alternatives(place.schema)):
            words = {value for value in good if str(value).isidentifier()}
            assert words <= set(offered(place.schema)), place.path

        # The parser may refuse more of these than a schema can.
        others = [None, [], {}, 7, {"file": "list.txt"}, [good[:1]], good[:1]]
        others += [other for value in good for other in respellings(value)]
        for value in others:
            spec = place.spec_with(value)
            assert VALIDATOR.is_valid(spec) or complaint(spec), (place.path, value)

        # Nor can it compare times or rates, so the help gives their bounds.
        for bounds in re.findall(r"[1-9]\w*[a-z] to \d\w+", error):
            assert bounds in place.schema["description"], place.path


def free_text(schema):
    return any(
        "string" in part.get("type", "") and "pattern" not in part for part in alternatives(schema)
    )


def test_the_drivers_are_the_parsers(complaint):
    port = resolved(SCHEMA["properties"]["ports"]["additionalProperties"])
    spec = SMALLEST | {"ports": {"outside": {"driver": BOGUS}}}
    drivers = sorted(allowed_in(complaint(spec)))
    assert sorted(offered(port["properties"]["driver"])) == drivers
    assert sorted(offered(c["if"]["properties"]["driver"])[0] for c in port["allOf"]) == drivers
    assert not VALIDATOR.is_valid(spec)


def with_stages(stages):
    return SMALLEST | {"pipelines": [SMALLEST["pipelines"][0] | {"stages": stages}]}


def test_the_ways_to_write_a_stage(complaint):
    for name in set(allowed_in(complaint(with_stages([BOGUS])))) - OWN_STAGES:
        loud = name.upper()
        for stage in name, loud, {name: None}, {loud: {}}, {loud: {"on": 1}}, {name: {}, "on": 1}:
            spec = with_stages([stage])
            assert VALIDATOR.is_valid(spec) == (not complaint(spec)), stage
    assert VALIDATOR.is_valid(with_stages(["mine", {"mine": {"gain": 2, "enforce": False}}]))
    assert not VALIDATOR.is_valid(with_stages([{"http_fitler": {"rules": []}}]))


def test_a_home_for_anchors(complaint):
    spec = SMALLEST | {"x-anything": [{"at": "all"}]}
    assert VALIDATOR.is_valid(spec) and not complaint(spec)


@pytest.mark.parametrize(
    "path",
    sorted(
        path
        for name in ("pipelines", "config", "examples")
        for path in (ROOT / name).rglob("*.yaml")
    ),
    ids=lambda path: path.name,
)
def test_a_shipped_spec_is_valid(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


def test_the_manuals_examples_are_valid():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(r"^```yaml\n(.*?)^```", text, re.M | re.S)
    assert examples
    for part in map(yaml.safe_load, examples):
        stages = part if isinstance(part, list) else part.get("stages")
        VALIDATOR.validate(with_stages(stages) if stages else SMALLEST | part)
