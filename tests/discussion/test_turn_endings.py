"""Whatever a turn lacks, its result says so."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from host import eventually
from machines import needs_namespaces, with_small_disk
from reviews import reports
from scripted_model import say
from traps import write

pytestmark = pytest.mark.slow


async def test_what_a_completed_turn_lacks_is_named(launch, user, model):
    async def warnings(*steps, **arguments):
        model.script(list(steps))
        result = await host.result(await host.start(**arguments))
        assert result["status"] == "completed"
        return " ".join(result.get("warnings", []))

    host = await launch()
    assert await warnings(say("All of it.")) == ""
    assert "no answer" in await warnings(say("Hm.", phase="commentary"))
    (user.project / "torn.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"junk" * 9)
    assert "did not get an image" in await warnings(say("Nice."), images="torn.png")
    write(user.codex_home / "rules/default.rules", "broken(")
    assert "default.rules" in await warnings(say("Done."))


async def test_an_answer_in_parts_comes_whole(launch, model):
    host = await launch("--page-bytes", 2000)
    parts = ["a" * 3000, "b" * 3000]
    remark = say("Checking.", phase="commentary")
    model.script([say(parts[0], phase="partial_answer"), remark, say(parts[1])])
    result = await host.result(await host.start())
    rest = await host.whole_answer(result, cursor=result["nextCursor"])
    assert result["answer"] + rest == "\n\n".join(parts)


async def test_a_deadline_cancels_the_turn(host, model, gate, cli):
    model.default = gate.say("half")
    result = await host.result(turn := await host.start(deadlineMs=1, model="", effort=" "))
    assert result["status"] == "interrupted"
    assert result["error"]["code"] == "DEADLINE_EXCEEDED"
    done = cli("ask", "hi", "--timeout", "0.1")
    assert done.returncode == 1
    assert "DEADLINE_EXCEEDED" in done.stderr
    gate.set()
    await host.ask(after=turn, deadlineMs=600_000)


@needs_namespaces
async def test_a_turn_that_a_full_disk_kept_from_the_store_is_a_warning(launch, user):
    (sessions := user.codex_home / "sessions").mkdir()
    host = await launch(setup=with_small_disk(sessions, "1m"))
    turn = await host.ask()
    filler = Path(f"/proc/{host.pid}/root{sessions}/filler")
    with suppress(OSError):
        filler.write_bytes(bytes(2**20))
    await host.ask("x" * 9000, after=turn)  # Same child: a resume may need the disk.
    for process in host.descendants():
        with suppress(psutil.NoSuchProcess):
            process.kill()
    await eventually(lambda: not host.descendants())
    filler.unlink()
    assert "full disk" in str((await host.ask(after=turn))["warnings"])


FAILS_ONCE = """
from codex_discussion_mcp.review import turn
real = turn.check_citations
async def fail_once(*arguments):
    turn.check_citations = real
    raise OSError("Input/output error")
turn.check_citations = fail_once
"""


async def test_a_failure_after_the_answer_fails_that_turn_alone(launch, model, changed):
    host = await launch(setup=FAILS_ONCE)
    model.script(reports())
    result = await host.result(await host.review())
    assert result["status"] == "failed"
    assert result["review"]["verdict"] == "notReviewed"
    assert "Input/output error" in result["error"]["message"]
    await host.ask(after=result)


FAILS_TO_CLEAN_UP = """
from codex_discussion_mcp.discussion.loading import ThreadLoader
real = ThreadLoader.load
async def load(self, prepared, cleanup):
    cleanup.callback(open, "/")
    return await real(self, prepared, cleanup)
ThreadLoader.load = load
"""


async def test_a_failure_to_clean_up_an_idle_discussion_ends_no_other(launch):
    host = await launch("--idle-seconds", 0, setup=FAILS_TO_CLEAN_UP)
    turn = await host.ask()
    await eventually(lambda: not host.descendants())
    await host.ask(after=turn)
