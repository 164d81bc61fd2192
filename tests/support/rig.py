import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import codex_cli_bin
import psutil
import pytest
from hypothesis import settings

import forked
from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from gate import Gate
from hook_events import said_in
from host import COMMAND, PATIENCE, Host, answer, eventually
from reviews import proof_in
from scratch import Scratch
from scripted_model import ScriptedModel, run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The pinned Codex, not whichever one the contributor has on PATH.
PINNED_CODEX = codex_cli_bin.bundled_codex_path()
os.environ.setdefault(PATH_VARIABLE, str(PINNED_CODEX))

REPOSITORY = Path(__file__).parents[2]
REAL_HOME = Path.home()  # Tests get a scratch one.
GIT = [
    *("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"),
    *("-c", "maintenance.auto=false"),  # Each commit would start a further process.
]
# The commits of releases 0.1 to 0.5.
FIRST, SECOND, THIRD, FOURTH, FIFTH = "7444ea1", "77b9522", "bf6d768", "e044619", "9350abc"
# What a release stores does not depend on its spare Codex, the login shell or repeated runs.
LEAN_RELEASE = """
import os
from codex_discussion_mcp.access import {module}
from codex_discussion_mcp.supervisor.pool import Pool
async def no_further_variables(*_): return dict(os.environ)
{module}.{function} = no_further_variables
Pool.warm_up = lambda _: None
"""
TWO_PAIRS = "from codex_discussion_mcp.base import timing; timing.REPEATED_RUNS = 0"
RELEASE_SETUPS = {
    FIRST: "",
    SECOND: LEAN_RELEASE.format(module="environment", function="_ask_shell"),
    THIRD: LEAN_RELEASE.format(module="shell", function="_ask"),
    FOURTH: LEAN_RELEASE.format(module="environment", function="_ask"),
    FIFTH: LEAN_RELEASE.format(module="environment", function="_ask") + TWO_PAIRS,
}


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """The command of each release. All workers share the sources, and so their bytecode."""
    commands = {}
    for commit, setup in RELEASE_SETUPS.items():
        folder = tmp_path_factory.getbasetemp().parent / f"release-{commit}"
        if not folder.exists():
            draft = tmp_path_factory.mktemp("release")
            archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=REPOSITORY)
            subprocess.run(["tar", "-x"], input=archive, cwd=draft, check=True)
            with suppress(OSError):  # Another worker was faster.
                draft.rename(folder)
        commands[commit] = forked.Release(folder / "src", setup)
    return commands


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def user(tmp_path, model):
    user = Scratch(tmp_path, model.url)
    (user.project / "notes.txt").write_text("alpha\nbeta\n")
    return user


@pytest.fixture
def environment(request):
    """Complete before a server is launched with it."""
    if "backend" in request.fixturenames:
        request.getfixturevalue("backend")


@pytest.fixture(scope="session")
def git_template(tmp_path_factory):
    """What a new repository has, but for the dozen sample hooks."""
    folder = tmp_path_factory.mktemp("git-template")
    (folder / "hooks").mkdir()
    (folder / "info").mkdir()
    (folder / "info/exclude").touch()
    return folder


@pytest.fixture
def git(user, git_template):
    """Makes the project a repository with one commit."""

    def git(*arguments):
        command = [*GIT, *arguments]
        return subprocess.check_output(command, cwd=user.project, env=user.env, text=True).strip()

    git("init", "--quiet", "--initial-branch=main", f"--template={git_template}")
    git("add", ".")
    git("commit", "--quiet", "--message=first")
    return git


@pytest.fixture
def cli(user):
    """Runs a terminal command in the project, to its end."""

    def cli(*words, stdin=b"", env=None, command=None, setup="", cwd=user.project):
        env = user.env | (env or {})
        if isinstance(command, forked.Release):
            done = forked.run([COMMAND, *words], env, cwd, stdin, command.setup, PATIENCE)
        elif command:
            words = [*command, *map(str, words)]
            done = subprocess.run(
                words, input=stdin, env=env, cwd=cwd, capture_output=True, timeout=PATIENCE
            )
        else:
            done = forked.run([COMMAND, *words], env, cwd, stdin, user.setup + setup, PATIENCE)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return cli


@pytest.fixture
async def launch(user, environment):
    hosts = []

    async def launch(*options, **how):
        hosts.append(await Host.launch(user, *options, **how))
        return hosts[-1]

    yield launch
    for host in hosts:
        await host.close()


@pytest.fixture
async def host(launch):
    return await launch()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.set()


@pytest.fixture
def stalled(model, gate):
    """Starts a turn that says "half", and " and the rest" only once the gate opens."""

    async def stalled(host, after=None):
        model.script(gate.say("half", " and the rest"))
        turn = await (host.reply(after, "go slowly") if after else host.start("go slowly"))
        await host.read_until(turn, lambda page: answer(page) == "half")
        return turn

    return stalled


@pytest.fixture
def commanding(model, gate):
    """Starts a turn that leaves a command running, in a session of its own."""

    def sleepers(host):
        with suppress(psutil.Error):
            return [p for p in host.descendants() if p.cmdline() == ["sleep", "654"]]

    async def commanding(host):
        model.script(run("sleep 654 & sleep 654", yield_time_ms=250), gate.say("half"))
        turn = await host.start()
        await host.read_until(turn, answer)
        return turn, await eventually(lambda: sleepers(host))

    return commanding


@pytest.fixture
def backend(user, model):
    """The user is logged in with ChatGPT, and has Codex's default config."""
    from backend import Backend  # Slow to import.

    with Backend(user, model) as backend:
        backend.log_in()
        yield backend


@pytest.fixture
def changed(git, user):
    """A repository with an uncommitted change to the second line of notes.txt."""
    (user.project / "notes.txt").write_text("alpha\ngamma\n")
    return git


@pytest.fixture
def faulty(user, git):
    """A repository with a new file, `value`, that says "wrong" where it should say "right"."""
    (user.project / "value").write_text("wrong\n")
    return git


@pytest.fixture
def hook(cli, user):
    """Gives what the agent is told, and what the user is."""

    def hook(event, *words, host="claude", **how):
        event = {"session_id": "s", "cwd": str(user.project)} | event
        done = cli("hook", host, *words, stdin=json.dumps(event).encode(), **how)
        assert done.returncode == 0
        return said_in(json.loads(done.stdout or "{}"), host)

    return hook


@pytest.fixture
def proof_of(launch, model):
    async def proof_of(*steps, setup=""):
        model.script(*steps)
        host = await launch(setup=setup)
        return proof_in(await host.result(await host.review(prove=True)))

    return proof_of
