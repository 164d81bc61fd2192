"""Removes harmful leftovers of a host, or of a project's shell, from this process's environment."""

import os
import sys

import codex_discussion_mcp


def clean_environment() -> None:
    """Clean up `sys.path` and `os.environ`. Call this before importing any dependency."""
    _drop_pythonpath_from_sys_path()
    _drop_unexpanded_variables()
    # TMPDIR can name a deleted folder, for example after a Nix shell has exited.
    if not os.path.isdir(os.environ.get("TMPDIR", "/")):
        del os.environ["TMPDIR"]


def _drop_pythonpath_from_sys_path() -> None:
    """Stop importing from PYTHONPATH's folders, except those that belong to this installation.

    A Nix shell or a project may list the packages of another Python there, which would shadow
    ours. The variable itself stays set, so the project's commands still get it.
    """
    pythonpath = os.environ.get("PYTHONPATH", "")
    if sys.flags.ignore_environment or not pythonpath:
        return
    listed = {os.path.abspath(folder) for folder in pythonpath.split(os.pathsep)}
    package_parent = os.path.dirname(os.path.dirname(codex_discussion_mcp.__file__))
    python_prefixes = (sys.prefix + os.sep, sys.base_prefix + os.sep)

    kept = []
    for folder in sys.path:
        is_ours = folder == package_parent or folder.startswith(python_prefixes)
        if is_ours or folder not in listed:
            kept.append(folder)
    sys.path[:] = kept


def _drop_unexpanded_variables() -> None:
    """Unset each variable whose value is a reference to itself, such as FOO="${FOO}".

    A host's config forwards a variable with such a reference. If the variable is not set, some
    hosts pass the reference on as literal text.
    """
    for name, value in list(os.environ.items()):
        if value in (f"${name}", f"${{{name}}}", f"${{{name}:-}}", f"${{env:{name}}}"):
            del os.environ[name]
