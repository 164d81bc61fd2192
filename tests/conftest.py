"""What the tests have beyond the rig in support/, which the benchmarks share."""

import asyncio
import os
import shutil
import sqlite3
import sys
from contextlib import closing, suppress

import pytest

from codex_discussion_mcp.sandbox import bubblewrap
from codex_discussion_mcp.util import timing
from direct import direct
from real_runs import RealRounds
from reviews import proof_in, proved, reports
from scratch import Scratch
from scripted_model import ScriptedModel
from scripted_rounds import Rounds, proves_by_diff
from traps import write

# Each of these costs a test more than its own work does, and has tests of its own.
LEAN_SERVER = """
from unittest.mock import patch
from codex_discussion_mcp.api import doctor
from codex_discussion_mcp.cli.commands import install
from codex_discussion_mcp.gate import check
from codex_discussion_mcp.privacy import environment, toolchains
from codex_discussion_mcp.review.proofs import flakiness
from codex_discussion_mcp.supervisor.pool import Pool
async def nothing(*_): return {}
environment._ask = nothing  # No login shell.
patch.object(check, "try_a_command", nothing).start()  # No trial command.
patch.object(install, "check_installed_entry", lambda *_: []).start()  # Nor of a host's entry.
async def no_tools(_): return [], {}
patch.object(doctor, "try_tools", no_tools).start()  # Nor of the user's tools.
def link_targets(folders, real=toolchains._link_targets):
    return real(folder for folder in folders if str(folder) not in ("/usr/bin", "/bin"))
toolchains._link_targets = link_targets  # Not the system's hundreds of symlinks.
Pool.warm_up = lambda _: None  # No spare Codex.
timing.REPEATED_RUNS = 0  # One pair of runs, and not five.
flakiness.MIN_PAIRS = 1
"""


def pytest_configure():
    """Run the tests and their children as batch work, where a process that wakes up waits its turn.

    The many small processes otherwise keep preempting each other, which costs a tenth of the CPU.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # Some containers refuse it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@pytest.fixture(scope="session")
def no_system_probes(tmp_path_factory):
    """A folder for PATH that disables the programs from which Codex builds its User-Agent.

    Codex runs both twice at each start, and Debian's `lsb_release` is a script of 15 processes.
    A symlink to itself ends the search along PATH, so that nothing is started.
    """
    folder = tmp_path_factory.mktemp("programs")
    for name in ("lsb_release", "getconf"):
        (folder / name).symlink_to(name)
    return folder


@pytest.fixture(scope="session")
def codex_databases(tmp_path_factory):
    """The empty databases of a Codex that has run once. Creating them is a third of a start."""

    async def run_once(user):
        async with direct(user) as codex:
            thread_id = (await codex.request("thread/start"))["thread"]["id"]
            await codex.turn(thread_id)  # Codex creates one of the databases only for a turn.
            await codex.request("thread/delete", threadId=thread_id)

    with ScriptedModel() as model:
        user = Scratch(tmp_path_factory.mktemp("first-run"), model.url)
        asyncio.run(run_once(user))
    for file in user.codex_home.glob("*.sqlite"):
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return list(user.codex_home.glob("*.sqlite"))


def make_codex_start_lightly(user, databases):
    """Spare Codex the work that it does in a new home, and that no test needs."""
    for file in databases:
        shutil.copy(file, user.codex_home)
    # Codex would parse the system's certificates for each request to the model.
    user.env["SSL_CERT_FILE"] = os.devnull
    # Codex would unpack its bundled skills.
    user.defaults["skills"] = {"bundled": {"enabled": False}}
    user.configure()
    # While one of these is missing, Codex looks for it after each write to its own databases.
    for name in ("skills", "plugins/cache"):
        (user.codex_home / name).mkdir(parents=True)


@pytest.fixture
def user(user, request, no_system_probes):
    """A lean server, a used Codex and a short PATH, unless the test is marked `whole_machine`."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if marks.isdisjoint({"whole_machine", "hosts", "toolchains"}):
        user.setup = LEAN_SERVER
        if {"launch", "cli"} & set(request.fixturenames):
            make_codex_start_lightly(user, request.getfixturevalue("codex_databases"))
        programs = filter(None, [sys.executable, shutil.which("git"), shutil.which("node")])
        folders = [str(no_system_probes), *map(os.path.dirname, programs), "/usr/bin", "/bin"]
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
def real_rounds(user, model, monkeypatch):
    monkeypatch.setattr(timing, "REPEATED_RUNS", 0)  # Two pairs of runs.
    return RealRounds(user, model)


@pytest.fixture
def replay_of(real_rounds, model):
    """Gives the result of one proof, which is made of a command and two diffs."""

    async def replay_of(command, test="", fix="", **target):
        model.script(*proves_by_diff(proved("real", command, test, fix)))
        return proof_in(await real_rounds(prove=True, **target))

    return replay_of


@pytest.fixture
def in_a_copy(monkeypatch):
    """Makes bubblewrap fail in this process, so that runs fall back on Codex's sandbox."""
    monkeypatch.setattr(bubblewrap, "_FLAGS", (*bubblewrap._FLAGS, "--too-old"))


@pytest.fixture(params=["own path", "copy"])
def is_copy(request):
    """Runs the test once with each sandbox."""
    if request.param == "copy":
        request.getfixturevalue("in_a_copy")
    return request.param == "copy"


@pytest.fixture
def committed(user, git, model):
    model.default = reports()

    def committed(files):
        for name, text in files.items():
            write(user.project / name, text)
        git("add", ".")
        git("commit", "-qm", "more")

    return committed
