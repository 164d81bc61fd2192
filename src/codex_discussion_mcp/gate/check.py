"""Checks that Codex's commands run, and that the model gets their output masked.

The check is a trial command that prints a made-up key, the canary. It runs in a temporary Codex
thread whose model is a local stand-in, so it costs no quota. The command still takes the same path
as a real one: through Codex's tool, the gate, the sandbox's permission profile and the shell.
"""

import asyncio
import os
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp import COMMAND, MARKER_VARIABLE, __version__
from codex_discussion_mcp.codex import events
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.home import settings_files
from codex_discussion_mcp.codex.isolation import Isolation
from codex_discussion_mcp.codex.refusals import failed_turn, without_noise
from codex_discussion_mcp.codex.values import CodexTurn, LoadCall, Prompt, ThreadOverrides
from codex_discussion_mcp.gate.relay import NOT_CONNECTED
from codex_discussion_mcp.gate.stand_in import StandInModel
from codex_discussion_mcp.masking.formats import CANARY_KIND, CANARY_PREFIX
from codex_discussion_mcp.privacy.environment import login_shell
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.files import short_digest
from codex_discussion_mcp.util.paths import Stamp, copies_folder
from codex_discussion_mcp.util.wire import one_line

PROVIDER = "codex-discussion-check"
KEPT_SECONDS = 7 * 24 * 3600  # Older records of passed checks are deleted when one is added.


class CommandsFailError(DiscussionError):
    def __init__(self, cause: str) -> None:
        super().__init__("SANDBOX_UNAVAILABLE", f"Codex's commands do not run here: {cause}")


async def try_a_command(child: Child, project: Path, isolation: Isolation) -> None:
    """Run the trial command in the app-server `child`, with the thread settings in `isolation`.

    Raise CommandsFailError if the command does not run, or if its output is not masked.
    """
    random_part = secrets.token_hex(16)
    # The canary is printed from two halves, so that the command's own text does not contain it.
    model = StandInModel(f"printf '%s%s\\n' {CANARY_PREFIX} {random_part}")
    async with model.serving() as url:
        turn = await _run_trial_turn(child, project, _with_stand_in_provider(isolation, url))
    if not model.was_asked:
        raise CommandsFailError(f"{NOT_CONNECTED} {failed_turn(turn.error)}")
    result = model.result or ""
    if CANARY_PREFIX + random_part in result:
        raise CommandsFailError(
            "this version of Codex would send secrets in their output to the model unmasked. "
            f"Update {COMMAND}."
        )
    if f"[masked {CANARY_KIND}]" not in result:
        _, _, after_header = result.partition("Output:\n")
        output = without_noise(after_header or result)
        raise CommandsFailError(
            f"a trial command gave {one_line(output, 300)!r} instead of the expected output. "
            f"If you have updated Codex, update {COMMAND} too."
        )


def _with_stand_in_provider(isolation: Isolation, url: str) -> Isolation:
    """Return the settings with the model provider at `url`, no retries, and no extra prompts."""
    provider = {"name": PROVIDER, "base_url": url, "request_max_retries": 0}
    settings = {
        f"model_providers.{PROVIDER}": provider | {"stream_max_retries": 0},
        "skills.include_instructions": False,
        "features.unbounded_connection_retries": False,
    }
    return replace(
        isolation,
        config=replace(isolation.config, model_provider=PROVIDER),
        custom=ThreadOverrides(config=settings),
        instructions="",
        tools=(),
    )


async def _run_trial_turn(child: Child, project: Path, isolation: Isolation) -> CodexTurn:
    """Start a thread that Codex does not store, run one turn in it, and return the ended turn."""
    codex = child.codex
    model = isolation.config.model
    thread = await codex.load_thread(LoadCall.ephemeral(), project, isolation, model, None)
    if thread.model_provider != PROVIDER:  # The turn would spend the user's quota.
        raise CommandsFailError(
            "they are first tried with a local stand-in for the model, and a managed setting of "
            "Codex forbids that change of model provider. Ask your administrator."
        )
    ends: asyncio.Queue[events.Ended | events.Disconnected] = asyncio.Queue()

    def listen(notice: events.Notice) -> None:
        is_ours = notice.thread_id in (thread.id, None)  # None addresses every thread.
        if is_ours and isinstance(notice.event, events.Ended | events.Disconnected):
            ends.put_nowait(notice.event)

    with child.temporary_listener(listen):
        await codex.start_turn(thread.id, Prompt("Check."), model, None, "check", None)
        try:
            end = await asyncio.wait_for(ends.get(), timing.TRIAL_COMMAND)
        except TimeoutError:
            cause = f"a trial command took over {timing.TRIAL_COMMAND} s. Try a new discussion."
            raise CommandsFailError(cause) from None
    if isinstance(end, events.Disconnected):
        raise end.reason
    return end.codex_turn


class PassedChecks:
    """A cache of the set-ups whose trial command has passed, keyed by `digest_of_setup`.

    Each entry is an empty file in the user's cache folder, so other processes share it.
    """

    def __init__(self) -> None:
        self._in_this_process: set[str] = set()  # The cache folder may be read-only.

    def has(self, setup: str) -> bool:
        return setup in self._in_this_process or os.path.exists(self._folder() / setup)

    def add(self, setup: str) -> None:
        self._in_this_process.add(setup)
        with suppress(OSError):
            self._folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._folder() / setup).touch()
            self._delete_files(older_than=time.time() - KEPT_SECONDS)

    def clear(self) -> None:
        self._in_this_process.clear()
        with suppress(OSError):
            self._delete_files(older_than=float("inf"))

    def _delete_files(self, older_than: float) -> None:
        for file in self._folder().iterdir():
            if file.stat().st_mtime < older_than:
                file.unlink()

    def _folder(self) -> Path:
        return copies_folder().with_name("checked")


def digest_of_setup(codex: Codex, isolation: Isolation) -> str:
    """Return a hash of everything that can affect whether commands run."""
    assert isolation.permissions
    programs = [Path(codex.executable), *codex.programs, login_shell()]
    files = Stamp.of([*programs, *settings_files(codex.home)])
    # The marker is a random value that identifies a process tree, so it must not affect the hash.
    variables = {**isolation.permissions.variables, MARKER_VARIABLE: ""}
    profile = sorted(isolation.permissions.filesystem.items())
    facts = [__version__, sorted(files.states.items()), sorted(variables.items()), profile]
    # Two containers may share one cache folder. Their Linux namespaces tell them apart.
    for namespace in ("user", "mnt"):
        with suppress(OSError):
            facts.append(os.readlink(f"/proc/self/ns/{namespace}"))
    return short_digest(ascii(facts))
