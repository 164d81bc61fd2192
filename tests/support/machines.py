"""Other machines, made of Linux's namespaces. Each is a `setup` for a fork of the command."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000

needs_namespaces = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")

# A user with no mapping may not make a further namespace, and Codex's sandbox needs one.
WITHOUT_SANDBOX = f"import machines; machines.unshare({CLONE_NEWUSER})"


# With no capability and an id other than 0, also where the tests run as root.
ORDINARY_USER = "import machines; machines.become_ordinary()"
WITHOUT_OVERLAYS = (
    "from codex_discussion_mcp.scratch import namespace; namespace._FLAGS += ('--too-old',)"
)


def become_ordinary():
    if os.getuid() == 0:
        _enter({"uid_map": "1000 0 1", "gid_map": f"1000 {os.getgid()} 1"}, CLONE_NEWUSER)


def _enter(maps, flags):
    unshare(flags)
    for name, text in ({"setgroups": "deny"} | maps).items():
        Path("/proc/self", name).write_text(text)


def with_small_disk(folder, size):
    return _with_mount("tmpfs", f"size={size}", folder)


def read_only(folder):
    return _with_mount("tmpfs", "ro", folder)


def managed(user, **files):
    """A machine with these files in /etc/codex."""
    (folder := user.root / "etc/codex").mkdir(parents=True)
    for name, text in files.items():
        (folder / f"{name}.toml").write_text(text)
    return _with_mount("overlay", f"lowerdir={folder.parent}:/etc", "/etc")


def _with_mount(kind, options, folder):
    return f"import machines; machines.mount({kind!r}, {options!r}, {str(folder)!r})"


def mount(kind, options, folder):
    maps = {"uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    _enter(maps, CLONE_NEWUSER | CLONE_NEWNS)
    subprocess.run(["mount", "-t", kind, "-o", options, kind, folder], check=True)


def unshare(flags):
    """`os.unshare` needs Python 3.12."""
    if ctypes.CDLL(None, use_errno=True).unshare(flags):
        raise OSError(ctypes.get_errno(), "unshare failed")
