"""A script that starts bubblewrap with the machine's devices mounted read-only.

A replay runs under the user's own id. Where that id owns /dev/null, as root does, the replay could
change that file's mode for the whole machine. Bubblewrap cannot prevent it: its own read-only
mounts make a device unusable. So this makes the mounts that bubblewrap copies read-only first.
"""

import ctypes
import os
import signal
import struct
import sys

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MOUNT_SETATTR = 442  # The same number on every machine that we have a seccomp filter for.
AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = -100, 0x8000, 1


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.getuid(), os.getgid()
    _write("oom_score_adj", "1000")  # The replay's own /proc will be read-only too.
    _require(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS))
    _write("setgroups", "deny")
    _write("uid_map", f"{user} {user} 1")
    _write("gid_map", f"{group} {group} 1")
    attributes = struct.pack("QQQQ", MOUNT_ATTR_RDONLY, 0, 0, 0)
    size = ctypes.c_size_t(len(attributes))
    _require(libc.syscall(MOUNT_SETATTR, AT_FDCWD, b"/dev", AT_RECURSIVE, attributes, size))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    os.execve(sys.argv[1], sys.argv[1:], {})


def _write(name: str, text: str) -> None:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)


def _require(result: int) -> None:
    if result != 0:
        sys.exit(f"the devices cannot be made read-only: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    main()
