"""The measures that set gpuwire beside a peer. docs/peers.md has their methods."""
