"""ptxas 13.0 can schedule a read too soon after CS2R has cleared a pair of registers.

It forgets CS2R's latency if a predicated instruction writes one of them in between. When that is
skipped, the read may get the old value. So no kernel of the build may have that sequence.
"""

import os
import re
import shutil
import subprocess

import pytest

from support.program import BUILD

PATH = f"{BUILD}/tools/cuda/bin:{os.environ['PATH']}"  # cuobjdump looks for nvdisasm there too
CS2R_CYCLES = 7  # what ptxas leaves on Hopper before arithmetic, when nothing lies in between
INSTRUCTION = re.compile(r"/\*\w+\*/ +(@!?U?P\d )?(\S+) ?([^;]*?) *;.*\n\s*/\* 0x(\w{16})")


def early_reads(listing):
    """Yields the operands of each instruction that reads such a register too soon."""
    pending = {}  # the cycles until each register is clear
    forgotten = set()  # those of them that a predicated instruction has written since
    for predicate, operation, operands, high_word in INSTRUCTION.findall(listing):
        registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        written = registers[:1] if re.match(r"R\d", operands) else []
        if forgotten & pending.keys() & set(registers[len(written) :]):
            yield f"{operation} {operands}"
        if written and not predicate:
            pending.pop(written[0], None)
        elif written:
            forgotten |= {written[0], written[0] + 1}
        if written and operation == "CS2R" and operands.endswith("SRZ"):
            pending |= {written[0]: CS2R_CYCLES, written[0] + 1: CS2R_CYCLES}
            forgotten -= {written[0], written[0] + 1}
        stall = int(high_word, 16) >> 41 & 15
        pending = {number: left - stall for number, left in pending.items() if left > stall}


def listing_of(*lines):
    return "".join(f"/*0*/ {text} ; /* */\n /* 0x{stall << 41:016x} */\n" for text, stall in lines)


@pytest.mark.parametrize(("stall", "found"), [(4, ["ISETP.NE P1, PT, R16, RZ"]), (6, [])])
def test_the_sequence_is_recognised(stall, found):
    clearing, skipped = ("CS2R R16, SRZ", 1), ("@!P1 IMAD.WIDE R16, R3, 0x10, R30", stall)
    reading = ("ISETP.NE P1, PT, R16, RZ", 1)
    assert list(early_reads(listing_of(clearing, skipped, reading))) == found


@pytest.mark.skipif(
    not shutil.which("cuobjdump", path=PATH), reason="needs CUDA's cuobjdump and nvdisasm"
)
def test_no_kernel_has_it():
    reports = (BUILD / "objects").rglob("*.cu.log")
    objects = [path.with_suffix(".o") for path in reports if "for 'sm_90'" in path.read_text()]
    if not objects:
        pytest.skip("the program was not built here with nvcc for Hopper")
    for path in objects:
        command = ["cuobjdump", "-sass", "-arch", "sm_90", path]
        listing = subprocess.run(
            command, capture_output=True, text=True, check=True, env=os.environ | {"PATH": PATH}
        ).stdout
        assert "EXIT" in listing
        assert list(early_reads(listing)) == [], path.name
