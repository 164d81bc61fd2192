"""Other machines, made of Linux's namespaces. Each is a `setup` for a fork of the command."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import codex_cli_bin
import pytest

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC = 0x1000, 0x4000

needs_namespaces = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")

# Undoes those patches of the lean server in conftest.py that leave out a trial.
WITH_TRIAL_COMMAND = "from unittest.mock import patch; patch.stopall()\n"
# A user with no mapping may not make a further namespace, and Codex's sandbox needs one.
WITHOUT_SANDBOX = f"{WITH_TRIAL_COMMAND}import machines; machines.unshare({CLONE_NEWUSER})"


# With no capability and an id other than 0, also where the tests run as root.
ORDINARY_USER = "import machines; machines.become_ordinary()"
WITHOUT_OVERLAYS = (
    "from codex_discussion_mcp.sandbox import bubblewrap; bubblewrap._FLAGS += ('--too-old',)"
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


def mounted(kind, folder):
    return _with_mount(kind, "rw", folder)


def read_only(folder):
    return _with_mount("tmpfs", "ro", folder)


def in_a_container(user):
    """A machine whose cache folder lies on an overlay, as all of a container's folders do."""
    layers = user.root / "container"
    cache = user.home / ".cache"
    layers.mkdir()
    cache.mkdir(exist_ok=True)
    options = f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work,userxattr"
    return (
        f"{mounted('tmpfs', layers)}\n"  # The tests' own folder may be on an overlay already.
        f"import os\nfor name in ('lower', 'upper', 'work'): os.mkdir('{layers}/' + name)\n"
        f"{_with_mount('overlay', options, cache)}\n"
    )


def with_masked_proc():
    """A machine that covers a part of /proc, as a container does by default."""
    return bound(os.devnull, "/proc/version")


def managed(user, **files):
    """A machine with these files in /etc/codex."""
    (folder := user.root / "etc/codex").mkdir(parents=True)
    for name, text in files.items():
        (folder / f"{name}.toml").write_text(text)
    return f"import machines; machines.add_to_etc({str(folder.parent)!r})"


def add_to_etc(folder):
    """Uses no overlay, which cannot be laid on a container's /etc: that has mounts below it."""
    maps = {"uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    _enter(maps, CLONE_NEWUSER | CLONE_NEWNS)
    etc = Path(f"{folder}.whole")
    etc.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", etc], check=True)
    sources = {path.name: path for path in (*Path("/etc").iterdir(), *Path(folder).iterdir())}
    for name, source in sources.items():
        if source.is_symlink():
            (etc / name).symlink_to(source.readlink())
            continue
        if source.is_dir():
            (etc / name).mkdir()
        else:
            (etc / name).touch()
        _bind_with_mounts(source, etc / name)
    _bind_with_mounts(etc, "/etc")


def _bind_with_mounts(source, target):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(os.fsencode(source), os.fsencode(target), None, MS_BIND | MS_REC, None):
        raise OSError(ctypes.get_errno(), f"{source} cannot be mounted")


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


def bound(source, target):
    """A machine on which `source` also appears at `target`, as through a firmlink."""
    return f"import machines; machines.bind({str(source)!r}, {str(target)!r})"


def bind(source, target):
    maps = {"uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    _enter(maps, CLONE_NEWUSER | CLONE_NEWNS)
    subprocess.run(["mount", "--bind", source, target], check=True)


def with_login_shell(user, name):
    """Codex reads /etc/passwd too."""
    if not (shell := shutil.which(name)):
        pytest.skip(f"needs {name}")
    (passwd := user.root / "passwd").write_text(f"root:x:0:0::{user.home}:{shell}\n")
    return bound(passwd, "/etc/passwd")


def like_macos(**values):
    """Our values for macOS, of which `values` move some to where a test can make them."""
    return (
        "import dataclasses; from codex_discussion_mcp.util import system\n"
        f"system.CURRENT = dataclasses.replace(system.MACOS, **{values!r})\n"
    )


def without_pid_namespace(user):
    """Puts a bubblewrap first on PATH that drops the flags which macOS has no match for."""
    real = Path(codex_cli_bin.__file__).with_name("codex-resources") / "bwrap"
    (script := user.root / "bin/bwrap").parent.mkdir(exist_ok=True)
    script.write_text(
        "#!/bin/sh\nfor word; do shift; case $word in\n"
        "--unshare-pid | --as-pid-1 | --die-with-parent) ;;\n"
        '--proc) skip=1 ;;\n*) [ -n "$skip" ] || set -- "$@" "$word"; skip= ;;\n'
        f'esac; done\nexec {real} "$@"\n'
    )
    script.chmod(0o755)
    user.env["PATH"] = f"{script.parent}:{user.env['PATH']}"
