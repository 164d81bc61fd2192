"""What the tests have beyond the rig in support/, which the benchmarks share."""

import os
import shutil
import sys

import pytest

from reviews import reports
from scripted_rounds import Rounds
from traps import write

# Each of these costs a test more than its own work does, and has tests of its own.
LEAN_SERVER = """
from codex_discussion_mcp.privacy import environment
from codex_discussion_mcp.supervisor.pool import Pool
async def no_variables(*_): return {}
environment._ask = no_variables  # No login shell.
Pool.warm_up = lambda _: None  # No spare Codex.
timing.REPEATED_RUNS = 0  # Two pairs of runs, and not five.
"""


@pytest.fixture(scope="session")
def no_lsb_release(tmp_path_factory):
    """Codex calls `lsb_release` at each start, and Debian's is a script of 15 processes."""
    program = tmp_path_factory.mktemp("programs") / "lsb_release"
    program.write_text("#!/bin/sh\nexit 1\n")
    program.chmod(0o755)
    return program


@pytest.fixture
def user(user, request, no_lsb_release):
    """A lean server and a short PATH, unless the test has the mark `whole_machine`."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if marks.isdisjoint({"whole_machine", "hosts", "toolchains"}):
        user.setup = LEAN_SERVER
        programs = filter(None, [sys.executable, shutil.which("git"), shutil.which("node")])
        folders = [*map(os.path.dirname, [no_lsb_release, *programs]), "/usr/bin", "/bin"]
        user.env["PATH"] = ":".join(dict.fromkeys(folders))
    return user


@pytest.fixture(scope="module", autouse=True)
def scratch_home(tmp_path_factory):
    """Keeps the contributor's own settings from the code that runs in the tests' process."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("XDG_", "GIT_", "CODEX_HOME")):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def rounds(user, model, monkeypatch):
    monkeypatch.setenv("HOME", str(user.home))
    return Rounds(user.project, model)


@pytest.fixture
def committed(user, git, model):
    model.default = reports()

    def committed(files):
        for name, text in files.items():
            write(user.project / name, text)
        git("add", ".")
        git("commit", "-qm", "more")

    return committed
