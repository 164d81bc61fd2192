"""A script that makes the mounts which bubblewrap cannot, in a new namespace, and then starts it.

Usage: premount.py [--read-only-devices] [--layers-in-memory FOLDER] PROGRAM [ARGUMENT ...]
"""

import ctypes
import os
import signal
import stat
import struct
import sys

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MOUNT_SETATTR = 442  # The same number on every machine that we have a seccomp filter for.
AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = -100, 0x8000, 1
READ_ONLY_DEVICES = "--read-only-devices"
LAYERS_IN_MEMORY = "--layers-in-memory"
# A folder with a mount below it takes no overlay. No replay needs this one: each has its own.
MEMORY_FOLDER = "/dev/pts"
MEMORY_OPTIONS = b"size=25%,mode=700"


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    words = sys.argv[1:]
    _write("oom_score_adj", "1000")  # The replay's own /proc may be read-only.
    _enter_namespace(libc)
    if words[0] == READ_ONLY_DEVICES:
        _make_devices_read_only(libc)
        words = words[1:]
    if words[0] == LAYERS_IN_MEMORY:
        _make_layers_in_memory(libc, words[1])
        words = words[2:]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    os.execve(words[0], words, {})


def _enter_namespace(libc: ctypes.CDLL) -> None:
    user, group = os.getuid(), os.getgid()
    _require(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS), "no namespace can be made")
    _write("setgroups", "deny")
    _write("uid_map", f"{user} {user} 1")
    _write("gid_map", f"{group} {group} 1")


def _make_devices_read_only(libc: ctypes.CDLL) -> None:
    """Keeps a replay whose id owns /dev/null, as root's does, from changing that file's mode.

    Bubblewrap's own read-only mounts make a device unusable, so this changes those that it copies.
    """
    attributes = struct.pack("QQQQ", MOUNT_ATTR_RDONLY, 0, 0, 0)
    size = ctypes.c_size_t(len(attributes))
    result = libc.syscall(MOUNT_SETATTR, AT_FDCWD, b"/dev", AT_RECURSIVE, attributes, size)
    _require(result, "the devices cannot be made read-only")


def _make_layers_in_memory(libc: ctypes.CDLL, outline: str) -> None:
    """Mounts a tmpfs with the folders of `outline`, and a whiteout for each of its files."""
    result = libc.mount(b"tmpfs", MEMORY_FOLDER.encode(), b"tmpfs", 0, MEMORY_OPTIONS)
    _require(result, "no tmpfs can be mounted")
    _copy_outline(outline, MEMORY_FOLDER)


def _copy_outline(outline: str, folder: str) -> None:
    for entry in list(os.scandir(outline)):
        path = os.path.join(folder, entry.name)
        if entry.is_dir():
            os.mkdir(path)
            os.chmod(path, stat.S_IMODE(entry.stat().st_mode))
            _copy_outline(entry.path, path)
        else:
            make_whiteout(path)


def make_whiteout(path: str | os.PathLike[str]) -> None:
    os.mknod(path, stat.S_IFCHR, os.makedev(0, 0))


def _write(name: str, text: str) -> None:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)


def _require(result: int, failure: str) -> None:
    if result != 0:
        sys.exit(f"{failure}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    main()
