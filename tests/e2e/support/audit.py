"""The audit log of a replay."""

import json
import tempfile
from pathlib import Path

from support import pcaps
from support.program import DEVICE, ON_GPU, gpuwire, in_layout


def audit_text(device, spec, capture, files):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in {"spec.yaml": in_layout(spec), **files}.items():
            (folder / file).write_text(text)
        if isinstance(capture, list):
            (folder / "in.pcap").write_bytes(pcaps.pcap(capture))
            capture = folder / "in.pcap"
        options = ["--audit", "-", "--device", device]
        return gpuwire("replay", folder / "spec.yaml", capture, *options).stdout


def audited(spec, capture, files=None, **keys):
    """Returns the lines. `files` are put beside the spec, and `keys` are those of `audit`."""
    spec += f"audit: {json.dumps({'file': 'unused', **keys})}\n"
    text = audit_text(DEVICE, spec, capture, files or {})
    assert text.isascii() and text.replace("\n", "").isprintable()
    assert not ON_GPU or text == audit_text("cpu", spec, capture, files or {})
    return [json.loads(line) for line in text.splitlines()]
