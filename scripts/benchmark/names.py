"""DNS queries and QUIC Initials a second: beside Suricata, and with a long list beside a short."""

import re
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .bench import Result, run_gpuwire
from .figures import rate, rate_spread, resources, source
from .peers.processes import PATIENCE_S, find
from .rows import ENTRIES, ROOT, Measure, NotMeasured, Row, Setup
from .rule_counts import cost_row
from .workloads import lists, measured

SPEC = ROOT / "pipelines/benchmark-names.yaml"
SURICATA_CONFIG = """%YAML 1.1
---
classification-file: /dev/null
reference-config-file: /dev/null
threshold-file: /dev/null
stats: {enabled: no}
unix-command: {enabled: no}
flow: {memcap: 4gb, hash-size: 262144, prealloc: 65536}
outputs: [fast: {enabled: yes, filename: alerts.log, append: no}]
app-layer:
  protocols:
    dns: {udp: {enabled: yes, detection-ports: {dp: 53}}}
    quic: {enabled: yes}
"""
# By kind of traffic: what a packet is, the target in Mpps, and Suricata's keyword.
KINDS = {"dns": ("DNS queries", 100, "dns.query"), "quic": ("QUIC Initials", 5, "quic.sni")}
FEW_NAMES, MOST_RATIO = 10, 1.2


def with_list(setup: Setup, traffic: str, count: int) -> Result:
    folder = lists(setup)
    names = (folder / "names.txt").read_text().splitlines(keepends=True)
    (folder / f"names-{count}.txt").write_text("".join(names[:count]))
    spec = folder / f"names-{count}.yaml"
    spec.write_text(SPEC.read_text().replace("blocked-hosts.txt", f"names-{count}.txt"))
    options = ["--traffic", traffic]
    if setup.gpu:
        options += "--queues", "4"
    elif traffic == "quic":  # a core would take seconds for one lap of them all
        options += "--flows", "4000"
    return measured(setup, spec, *options)


def suricata_run(setup: Setup, traffic: str, count: int) -> float:
    """Returns the seconds for so many packets, of which Suricata must find the blocked ones."""
    capture, config, rules = (setup.folder / f"names.{end}" for end in ("pcap", "yaml", "rules"))
    options = ["--traffic", traffic, "--flows", str(count), "--queues", "1"]
    run_gpuwire(setup.program, "bench", SPEC, *options, "--write", capture)
    config.write_text(SURICATA_CONFIG)
    condition = f'{KINDS[traffic][2]}; content:"blocked.example"'
    rules.write_text(f'alert {traffic} any any -> any any (msg:"listed"; {condition}; sid:1;)\n')
    command: list[str | Path] = [find(setup, "suricata"), "-c", config, "-S", rules, "-r", capture]
    command += ["-l", setup.folder, "--runmode", "single", "--init-errors-fatal"]
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE_S)
    seconds = time.monotonic() - start
    if re.search(r'protocol "\w+" cannot be used|unknown rule keyword', done.stdout + done.stderr):
        raise NotMeasured(f"this Suricata cannot read {traffic.upper()}")
    done.check_returncode()
    alerts = len((setup.folder / "alerts.log").read_text().splitlines())
    if alerts != count // 100:
        raise RuntimeError(f"Suricata found {alerts} of {count // 100} blocked names")
    return seconds


def suricata_figure(setup: Setup, traffic: str) -> str:
    """The difference between a long capture and a short one leaves out the time to start."""
    few, many = 4000, 204_000
    try:
        seconds = suricata_run(setup, traffic, many) - suricata_run(setup, traffic, few)
    except NotMeasured as reason:
        return str(reason)
    return (
        f"Suricata {(many - few) / seconds / 1e6:.3f} Mpps on one core, from a file, with one name"
    )


def take_rate(traffic: str, title: str, setup: Setup) -> Iterator[Row]:
    least = KINDS[traffic][1]
    result = with_list(setup, traffic, setup.entries)
    figure = f"{rate(result, 'mpps')} on {resources(result)}; {suricata_figure(setup, traffic)}"
    goal, met = (f"{least} Mpps", result["mpps"] >= least) if setup.gpu else ("none on a CPU", None)
    yield Row(title, goal, figure, met, source(result), rate_spread(result, "mpps"))


def take_ratio(traffic: str, title: str, setup: Setup) -> Iterator[Row]:
    few, many = (with_list(setup, traffic, count) for count in (FEW_NAMES, setup.entries))
    yield cost_row(title, few, many, MOST_RATIO)


def measures_of(traffic: str) -> dict[str, Measure]:
    packets, least, _ = KINDS[traffic]
    title = f"{packets} against a long list"
    cost = f"Cost of {ENTRIES:,} names for {packets}, over that of ten"
    return {
        traffic: Measure(title, f"{least} Mpps", partial(take_rate, traffic, title)),
        f"{traffic}-list": Measure(
            cost, f"at most {MOST_RATIO} times", partial(take_ratio, traffic, cost)
        ),
    }


MEASURES = measures_of("dns") | measures_of("quic")
