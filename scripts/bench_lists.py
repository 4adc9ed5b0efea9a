#!/usr/bin/env python3
"""Writes FOLDER/full.yaml, with every filter, and its lists, for `bench --traffic mixed`.

FOLDER/near-miss.yaml is the same with other literals, for `bench --traffic near-miss`.
"""

import argparse
import itertools
import random
import string
from collections.abc import Callable
from pathlib import Path

SPEC = """version: 1
ports:
  outside: {driver: xdp, interface: eth1}
  inside: {driver: xdp, interface: eth2}
pipelines:
  - name: full
    from: outside
    stages:
      - checksum
      - acl: {rules: [{name: prefixes, src: {file: prefixes.txt}, action: drop}]}
      - http_filter:
          rules:
            - {name: admin, path: /admin*, action: drop}
            - {name: names, host: {file: names.txt}, action: drop}
      - tls_filter: {rules: [{name: names, sni: {file: names.txt}, action: drop}]}
      - content_filter: {rules: [{name: literals, contains: {file: literals.txt}, action: drop}]}
      - forward: {to: inside}
  - {name: back, from: inside, stages: [forward: {to: outside}]}
"""

rng = random.Random(1)


def word(least: int, most: int, letters: str = string.ascii_lowercase) -> str:
    return "".join(rng.choices(letters, k=rng.randint(least, most)))


def prefix() -> str:
    """The generated sources all have bit 8 clear, so none of them is listed."""
    length = rng.choice([24, 28, 32, 32])
    address = (rng.getrandbits(32) | 1 << 8) >> 32 - length << 32 - length
    return f"{'.'.join(map(str, address.to_bytes(4, 'big')))}/{length}"


def name() -> str:
    return f"{rng.choice(['', '.'])}{word(6, 16)}.{rng.choice(['com', 'net', 'example'])}"


def literal() -> str:
    return word(8, 24, string.ascii_letters + string.digits + "/._-=")


def near_miss(number: int) -> str:
    """All share their first and last eight bytes. tools/bench/messages.c makes them too."""
    token = number * 0x9E3779B97F
    letters = ("abcdefghijklmnopqrstuvwxyz234567"[token >> 5 * i & 31] for i in range(8))
    return f"/assets/{''.join(letters)}-min.js?"


def write_list(path: Path, count: int, make: Callable[[], str], *fixed: str) -> None:
    lines = [*fixed, *(make() for _ in range(count - len(fixed)))]
    path.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--entries", type=int, default=1_000_000, help="a tenth as many literals")
    arguments = parser.parse_args()
    folder, entries = arguments.folder, arguments.entries
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "full.yaml").write_text(SPEC)
    write_list(folder / "prefixes.txt", entries, prefix)
    write_list(folder / "names.txt", entries, name, "blocked.example")
    write_list(folder / "literals.txt", entries // 10, literal, "bad-content")
    (folder / "near-miss.yaml").write_text(SPEC.replace("literals.txt", "near-miss.txt"))
    near_misses = map(near_miss, itertools.count())
    write_list(folder / "near-miss.txt", entries // 10, near_misses.__next__, "bad-content")


if __name__ == "__main__":
    main()
