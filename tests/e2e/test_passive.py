"""A passive port, as on a tap."""

import json

import pytest

from support.daemon import Daemon, wait_until
from support.frames import get, numbered, segment
from support.program import gpuwire

SPEC = """version: 1
audit: {file: audit.json}
ports:
  tap: {driver: xdp, interface: b0, passive: true}
pipelines:
  - name: watch
    from: tap
    stages:
      - checksum
      - http_filter: {rules: [{name: admin, path: /admin, action: reset}]}
      - forward: {to: tap}
"""


def test_it_reports_but_neither_sends_nor_loses(folder, network):
    client = network.tap(network.client, "c0")
    cut_short = bytes(segment(get()))[:20]
    with Daemon(folder, SPEC, prefix=network.box.prefix) as daemon:
        client.send([segment(get("/admin")), cut_short])
        for sent in range(2002, 10_003, 2000):  # more than the port has buffers
            client.send(numbered(2000))
            wait_until(lambda sent=sent: daemon.stats()["packets"]["received"] == sent)
        stats = daemon.stats_at_rest()
    assert stats["packets"]["forwarded"] == stats["packets"]["received"]
    assert not any(stats["ports"]["tap"]["lost"].values())
    assert stats["pipelines"]["watch"]["stages"]["http_filter"]["would"] == 1
    hit = json.loads((folder / "audit.json").read_text().splitlines()[0])
    assert (hit["rule"], hit["enforced"]) == ("admin", False)
    (link,) = json.loads(network.client.run("ip -s -j link show c0").stdout)
    assert link["stats64"]["rx"]["packets"] == 0


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("true}", "true, multicast: [239.1.1.1]}", "cannot join multicast groups"),
        ("from: tap", "from: live", "would lose all its packets"),
    ],
)
def test_what_needs_sending_is_refused(folder, old, new, cause):
    spec = SPEC.replace("ports:", "ports:\n  live: {driver: xdp, interface: b1}")
    (folder / "spec").write_text(spec.replace(old, new))
    assert cause in gpuwire("check", folder / "spec", status=2).stderr
