"""Sets right what a host or a project's shell has left in our environment."""

import os
import sys

import codex_discussion_mcp


def clean_environment() -> None:
    # A Nix shell or a project names packages of another Python there. Commands still get it.
    own = os.path.dirname(os.path.dirname(codex_discussion_mcp.__file__))
    named = os.environ.get("PYTHONPATH", "") if not sys.flags.ignore_environment else ""
    foreign = {os.path.abspath(each) for each in named.split(os.pathsep) if named}
    installed = (sys.prefix + os.sep, sys.base_prefix + os.sep)
    sys.path[:] = [p for p in sys.path if p not in foreign or p == own or p.startswith(installed)]

    for name, value in list(os.environ.items()):
        # Some hosts pass a reference on as it is where the variable is not set.
        if value in (f"${name}", f"${{{name}}}", f"${{{name}:-}}", f"${{env:{name}}}"):
            del os.environ[name]
    if not os.path.isdir(os.environ.get("TMPDIR", "/")):  # As after a Nix shell has exited.
        del os.environ["TMPDIR"]
