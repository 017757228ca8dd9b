"""old_kernel.py no-pidfd|no-pidfd-info CMD...: runs CMD as if on a kernel without that feature."""

import ctypes
import errno
import os
import platform
import struct
import sys

PIDFD_OPEN = 434
IOCTL = {"x86_64": 16, "aarch64": 29}[platform.machine()]
PIDFD_GET_INFO = 0xC040FF0B

LOAD, SKIP_UNLESS_EQUAL, RETURN = 0x20, 0x15, 0x06
NUMBER_OFFSET, SECOND_ARGUMENT_OFFSET = 0, 24
FAIL_WITH, ALLOW = 0x00050000, 0x7FFF0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

FILTERS = {
    "no-pidfd": [
        (LOAD, 0, 0, NUMBER_OFFSET),
        (SKIP_UNLESS_EQUAL, 0, 1, PIDFD_OPEN),
        (RETURN, 0, 0, FAIL_WITH | errno.ENOSYS),
        (RETURN, 0, 0, ALLOW),
    ],
    "no-pidfd-info": [
        (LOAD, 0, 0, NUMBER_OFFSET),
        (SKIP_UNLESS_EQUAL, 0, 3, IOCTL),
        (LOAD, 0, 0, SECOND_ARGUMENT_OFFSET),
        (SKIP_UNLESS_EQUAL, 0, 1, PIDFD_GET_INFO),
        (RETURN, 0, 0, FAIL_WITH | errno.ENOTTY),
        (RETURN, 0, 0, ALLOW),
    ],
}

steps = FILTERS[sys.argv[1]]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0
os.execvp(sys.argv[2], sys.argv[2:])
