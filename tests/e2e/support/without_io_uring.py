"""Runs its arguments with io_uring forbidden, as Docker's default seccomp profile does."""

import ctypes
import errno
import os
import struct
import sys

IO_URING_SETUP = 425
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, ERRNO = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2

steps = [
    (LOAD_WORD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),
    (RETURN, 0, 0, ERRNO | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0)) == 0
assert prctl(PR_SET_SECCOMP, word(MODE_FILTER), program) == 0
os.execv(sys.argv[1], sys.argv[1:])
