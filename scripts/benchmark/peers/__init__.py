"""The measures that set gpuwire beside a peer. docs/peers.md has their methods."""

from collections.abc import Callable

from ..rows import Row, Setup
from . import checksum, content, live

MEASURES: dict[str, Callable[[Setup], list[Row]]] = {
    "hyperscan": content.measure,
    "csum": checksum.measure,
    "live": live.measure,
}
