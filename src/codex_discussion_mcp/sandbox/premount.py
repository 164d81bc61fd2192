"""A script that enters a new namespace, makes the mounts that bubblewrap cannot, and starts it.

Usage: premount.py [--read-only-devices] [--layers-in-memory FOLDER] PROGRAM [ARGUMENT ...]
"""

import ctypes
import os
import signal
import stat
import struct
import sys

CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
MOUNT_SETATTR = 442  # This system call has the same number on x86_64 and aarch64.
AT_FDCWD = -100
AT_RECURSIVE = 0x8000
MOUNT_ATTR_RDONLY = 1
READ_ONLY_DEVICES = "--read-only-devices"
LAYERS_IN_MEMORY = "--layers-in-memory"
# Where the tmpfs for the layers is mounted. A new mount elsewhere would keep the folders above it
# from being used in an overlay. Covering this one is harmless, as the sandbox gets its own.
MEMORY_FOLDER = "/dev/pts"
MEMORY_OPTIONS = b"size=25%,mode=700"


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    words = sys.argv[1:]
    # If memory runs out, Linux should kill the sandbox first. Its own /proc may be read-only.
    _write_proc_file("oom_score_adj", "1000")
    _enter_namespace(libc)
    if words[0] == READ_ONLY_DEVICES:
        _make_devices_read_only(libc)
        words = words[1:]
    if words[0] == LAYERS_IN_MEMORY:
        _make_layers_in_memory(libc, words[1])
        words = words[2:]
    # Python ignores these signals, and the next program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(words[0], words, {})


def _enter_namespace(libc: ctypes.CDLL) -> None:
    """Enter new user and mount namespaces, keeping our user and group ids."""
    user = os.getuid()
    group = os.getgid()
    _require(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS), "no namespace can be made")
    _write_proc_file("setgroups", "deny")
    _write_proc_file("uid_map", f"{user} {user} 1")
    _write_proc_file("gid_map", f"{group} {group} 1")


def _make_devices_read_only(libc: ctypes.CDLL) -> None:
    """Make the mounts under /dev read-only, so that a command run by root cannot chmod /dev/null.

    Bubblewrap's own read-only mounts make a device unusable. Its device mounts are copies of ours,
    so they inherit the flag that is set here.
    """
    attributes = struct.pack("QQQQ", MOUNT_ATTR_RDONLY, 0, 0, 0)
    size = ctypes.c_size_t(len(attributes))
    result = libc.syscall(MOUNT_SETATTR, AT_FDCWD, b"/dev", AT_RECURSIVE, attributes, size)
    _require(result, "the devices cannot be made read-only")


def _make_layers_in_memory(libc: ctypes.CDLL, template: str) -> None:
    """Mount a tmpfs with the folders of `template`, and a whiteout in place of each file."""
    result = libc.mount(b"tmpfs", MEMORY_FOLDER.encode(), b"tmpfs", 0, MEMORY_OPTIONS)
    _require(result, "no tmpfs can be mounted")
    _copy_template(template, MEMORY_FOLDER)


def _copy_template(template: str, folder: str) -> None:
    for entry in list(os.scandir(template)):
        path = os.path.join(folder, entry.name)
        if entry.is_dir():
            os.mkdir(path)
            os.chmod(path, stat.S_IMODE(entry.stat().st_mode))
            _copy_template(entry.path, path)
        else:
            make_whiteout(path)


def make_whiteout(path: str | os.PathLike[str]) -> None:
    """Create the 0:0 character device with which an overlay's layer marks a path as deleted."""
    os.mknod(path, stat.S_IFCHR, os.makedev(0, 0))


def _write_proc_file(name: str, text: str) -> None:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)


def _require(result: int, failure: str) -> None:
    """Exit with the message `failure` and errno's text if a C call returned an error."""
    if result != 0:
        sys.exit(f"{failure}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    main()
