"""A seccomp filter for the ways out that no namespace closes: vsock, io_uring and kernel keys."""

import errno
import struct

# For each machine: its id in the kernel's audit system, and the numbers of `socket`, then of
# `add_key`, `request_key`, `keyctl` and `io_uring_setup`.
_MACHINES = {
    "x86_64": (0xC000003E, 41, (248, 249, 250, 425)),
    "aarch64": (0xC00000B7, 198, (217, 218, 219, 425)),
}
_AF_VSOCK = 40
_X32_CALLS = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


def seccomp_filter(machine: str) -> bytes | None:
    """The program in the kernel's own form, or None for a machine that we have no numbers for."""
    if machine not in _MACHINES:
        return None
    architecture, socket_call, refused_calls = _MACHINES[machine]
    refuse = (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)
    # A jump has the number of steps to skip if its test holds, and then if it does not.
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, _CALL), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in refused_calls:
        program += [(_IF_EQUAL, 0, 1, call), refuse]
    program += [(_IF_EQUAL, 0, 3, socket_call), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    program += [(_IF_EQUAL, 0, 1, _AF_VSOCK), refuse, (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in program)
