"""/metrics, the scrape example and the alert rules, as Prometheus's own tool judges them."""

import json
import os
import re

import pytest

from support.daemon import Daemon
from support.program import ROOT, pipeline
from support.tools import need, run

ALERTS = ROOT / "config/alerts.yml"
RULES = {"http_filter": {"rules": [{"name": 'a "b" \\ é', "path": "/x", "action": "drop"}]}}
RESPOND = {"respond": {"address": "192.0.2.1"}}


def test_the_metrics_of_ports_and_stages(folder, network):
    need("promtool")
    with Daemon(folder, pipeline("checksum", RULES, RESPOND), prefix=network.box.prefix) as daemon:
        metrics = daemon.request("/metrics")[1]
    assert "gpuwire_port_lost_packets_total{" in metrics
    run("promtool", "check", "metrics", input=metrics)


def test_the_dashboard_asks_only_for_what_the_daemon_reports(folder, network):
    need("promtool")
    (folder / "list.txt").write_text("192.0.2.1\n")
    listed = {"src": [{"file": "list.txt"}, {"set": "banned"}], "action": "drop"}
    limited = {"state": "new", "over": "100pps", "per": "src", "action": "drop"}
    spec = pipeline({"acl": {"rules": [listed, limited]}}, RULES)
    spec += "sets: {banned: {type: address}}\n"
    with Daemon(folder, spec, prefix=network.box.prefix, device="cpu") as daemon:
        metrics = daemon.request("/metrics")[1]
    labels = {
        name: {"instance", *re.findall(r'(\w+)="', text)}
        for name, text in re.findall(r"^(\w+)(.*)", metrics, re.M)
    }
    panels = json.loads((ROOT / "config/grafana.json").read_text())["panels"]
    rules = []
    for target in (target for panel in panels for target in panel["targets"]):
        names = re.findall(r"gpuwire_\w+", target["expr"])
        assert names and set(names) <= set(labels), target
        groups = re.findall(r"by \((.*?)\)", target["expr"])
        used = re.findall(
            r"\w+", " ".join(groups + re.findall("{{(.*?)}}", target["legendFormat"]))
        )
        assert all(set(used) <= labels[name] for name in names), target
        expression = target["expr"].replace("$__rate_interval", "1m")
        rules.append({"record": f"query_{len(rules)}", "expr": expression})
    (folder / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert (
        f"{len(rules)} rules found"
        in run("promtool", "check", "rules", folder / "rules.yml").stdout
    )


def test_the_metrics_without_interfaces(folder):
    need("promtool")
    os.mkfifo(folder / "in.pcap")
    spec = pipeline(RULES).replace("xdp, interface: b0", "pcap, read: in.pcap")
    with Daemon(folder, spec.replace("xdp, interface: b1", "dpdk, device: net_null0")) as daemon:
        metrics = daemon.request("/metrics")[1]
    assert "gpuwire_port_link_up{" in metrics
    run("promtool", "check", "metrics", input=metrics)


def test_the_scrape_example_and_its_rules():
    report = run("promtool", "check", "config", ROOT / "config/prometheus.yml").stdout
    assert f"{ALERTS.read_text().count('- alert:')} rules found" in report


def test_the_alerts_use_only_metrics_of_the_manual():
    manual = (ROOT / "docs/statistics.md").read_text()
    names = set(re.findall(r"gpuwire_\w+", ALERTS.read_text()))
    assert names and [name for name in names if f"`{name}`" not in manual] == []


# Each series as it goes on a healthy box, and on one that deserves the alert.
SERIES = {
    "GpuwireDown": ('up{job="gpuwire"}', "1+0x30", "0+0x30"),
    "GpuwireLinkDown": ('gpuwire_port_link_up{port="a"}', "1+0x30", "0+0x30"),
    "GpuwireFailedOver": ('gpuwire_engine_failed_over{to="cpu"}', "0+0x30", "1+0x30"),
    "GpuwireReloadRefused": ('gpuwire_reloads_total{result="refused"}', "3+0x30", "0+0x20 1+0x9"),
    "GpuwireFlowTableFilling": ("gpuwire_flows", "80+0x30", "95+0x30"),
    "capacity": ("gpuwire_flows_capacity", "100+0x30", None),
    "GpuwireBuffersFilling": ('gpuwire_flow_buffers{size="small"}', "70+0x30", "85+0x30"),
    "buffers": ('gpuwire_flow_buffers_capacity{size="small"}', "100+0x30", None),
    "GpuwireBuffersRunOut": ("gpuwire_flow_buffer_evictions_total", "4+0x30", "0+1x30"),
    "GpuwireCannotJudge": ('gpuwire_undecided_causes_total{cause="gap"}', "4+0x30", "0+9x30"),
    "GpuwireForgettingConnections": (
        'gpuwire_connection_evictions_total{kind="assured"}',
        "4+0x30",
        "0+1x30",
    ),
    "GpuwireSetFilling": ('gpuwire_set_entries{set="a"}', "80+0x30", "95+0x30"),
    "limit": ('gpuwire_set_max_entries{set="a"}', "100+0x30", None),
    "GpuwireListEmpty": ('gpuwire_list_entries{file="a"}', "7+0x30", "0+0x30"),
    "GpuwireSilent": ("gpuwire_received_packets_total", "0+1000x30", "5+0x30"),
    "GpuwireLosingPackets": ('gpuwire_port_lost_packets_total{port="a"}', "9+0x30", "0+1x30"),
    "GpuwireDroppingMuch": ('gpuwire_drops_total{reason="rule"}', "0+90x30", "0+110x30"),
    "GpuwireOnCpu": ('gpuwire_engine_workers{device="cpu"}', "_x30", "1+0x30"),
}


@pytest.mark.parametrize("alert", re.findall(r"- alert: (\w+)", ALERTS.read_text()))
def test_an_alert_fires_alone(alert, folder):
    inputs = [
        {"series": series, "values": ill if name == alert else well}
        for name, (series, well, ill) in SERIES.items()
    ]
    if alert == "GpuwireSilent":  # what is not received is not dropped
        inputs = [one for one in inputs if "drops" not in one["series"]]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "25m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
    }
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    run("promtool", "test", "rules", folder / "test.yml")
