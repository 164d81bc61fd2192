"""A round neither passes nor forgets by accident, whatever fails beside it."""

import asyncio
import json
import signal
import sqlite3
from contextlib import closing

import pytest

from host import eventually, latest, refused
from reviews import finding, ids_in, reports
from scripted_model import run, say
from traps import write

pytestmark = pytest.mark.slow

PANEL = ["gpt-5.5"]


def by_model(own, member):
    return lambda request: (member if request.selection[0] == "gpt-5.5" else own)(request)


def record_of(user):
    return user.codex_home / "codex-discussion/store.sqlite"


async def test_a_codex_that_is_killed_in_a_panel_is_no_pass(host, model, changed, gate):
    model.default = by_model(reports(), gate.say("half"))
    turn = await host.review(panel=PANEL)
    await host.read_until(turn, lambda page: "1 of 2" in page["activity"]["detail"])
    host.codex_of(turn).kill()
    assert (await host.result(turn))["review"]["verdict"] == "notReviewed"


@pytest.mark.parametrize(("lines", "verdict"), [(9000, "notReviewed"), (10, "clean")])
async def test_a_compaction_that_cuts_the_diff_is_no_pass(host, user, model, git, lines, verdict):
    user.configure(model_auto_compact_token_limit=100)
    write(user.project / "new.py", "value = 1\n" * lines)
    model.script(run("true"), say("A summary."), reports())
    result = await host.result(await host.review())
    assert "summarised the earlier context" in str(result["warnings"])
    assert result["review"]["verdict"] == verdict


async def test_a_round_is_busy_while_another_process_runs_one(launch, host, model, changed, gate):
    model.script(reports(), [gate.pause, reports(finding(priority=0))])
    turn = await host.result(await host.review())
    running, other = await host.review(**latest(turn)), await launch()
    await refused(other.review(**latest(turn)), "DISCUSSION_BUSY")
    gate.set()
    assert ids_in(await host.result(running)) == ["F1"]


HELD_AFTER_PREPARING = """
import asyncio, pathlib
from codex_discussion_mcp.discussion.loading import ThreadLoader
async def load(*given, real=ThreadLoader.load):
    (pathlib.Path.home() / "prepared").touch()
    while not (pathlib.Path.home() / "go").exists():
        await asyncio.sleep(0.02)
    return await real(*given)
ThreadLoader.load = load
"""


async def test_a_round_that_another_has_overtaken_is_busy(launch, host, user, model, changed):
    model.script(reports(), reports(finding(priority=0)), reports())
    turn = await host.result(await host.review())
    slow = await launch(setup=HELD_AFTER_PREPARING)
    late = asyncio.create_task(slow.review(**latest(turn)))
    await eventually((user.home / "prepared").exists)
    await host.result(await host.review(**latest(turn)))
    (user.home / "go").touch()
    await refused(late, "DISCUSSION_BUSY")
    assert ids_in(await slow.result(await slow.review(**latest(turn)))) == ["F1"]


FULL_AFTER_THE_FIRST_WRITE = """
from codex_discussion_mcp.store.database import Database, StoreError
async def full(*_):
    raise StoreError("database or disk is full")
async def once(*given, real=Database.write):
    Database.write = full
    await real(*given)
Database.write = once
"""


def test_a_round_after_findings_that_the_record_lost_is_no_pass(cli, model, changed, gate):
    model.default = by_model(reports(), reports(finding(priority=0)))
    assert cli("review", "--panel=gpt-5.5", setup=FULL_AFTER_THE_FIRST_WRITE).returncode == 1
    model.default = reports(finding("Minor", priority=3))
    done = cli("review", "--discussion=last", "--fail-on=P1")
    assert done.returncode == 2
    assert "may be lost" in done.stderr
    assert "F101 [P3] Minor" in done.stdout
    assert "Resolved" not in done.stdout


def test_a_damaged_round_counts_as_a_lost_record(cli, user, model, changed):
    model.script(reports(finding()), reports())
    cli("review")
    with closing(sqlite3.connect(record_of(user))) as database, database:
        database.execute("UPDATE reviews SET round = ?", [b'{"a": '])
    assert "damaged rows" in cli("show", "last").stdout
    done = cli("review", "--discussion=last", "--format=json")
    assert json.loads(done.stdout)["error"]["kind"] == "recordLost"


async def test_the_status_does_not_wait_for_a_copy_to_be_deleted(launch, user, model, changed):
    script = f'until [ -e {user.home}/go ]; do sleep 0.05; done; rm -rf "$0"'
    setup = f"from codex_discussion_mcp.supervisor import tempfolders as t; t._REMOVE = {script!r}"
    host, model.default = await launch(setup=setup), reports()
    assert (await host.result(await host.review(prove=True)))["status"] == "completed"
    trash = user.home / ".cache/codex-discussion/trash"
    assert list(trash.iterdir())
    (user.home / "go").touch()
    await host.close()
    assert list(trash.iterdir()) == []


COUNTING_SNAPSHOTS = """
import gc, pathlib, signal
from codex_discussion_mcp.git.state import State
gc.enable = gc.disable
def count(*_):
    alive = sum(isinstance(each, State) for each in gc.get_objects())
    (pathlib.Path.home() / "alive").write_text(str(alive))
signal.signal(signal.SIGUSR1, count)
"""


async def test_an_ended_review_is_freed_with_no_garbage_collection(launch, user, model, changed):
    def alive():
        host.process.send_signal(signal.SIGUSR1)
        return (user.home / "alive").exists() and (user.home / "alive").read_text()

    host, model.default = await launch(setup=COUNTING_SNAPSHOTS), reports()
    for options in ({}, {"prove": True, "panel": PANEL}):
        await host.result(await host.review(**options))
    await eventually(lambda: alive() == "0")


async def test_a_finding_of_a_round_that_was_cut_short_needs_a_change_after_it(
    launch, user, model, faulty
):
    host = await launch()
    model.script(reports(), reports(finding(path="value", line=1)), reports())
    turn = await host.result(await host.review())
    write(user.project / "value", "worse\n")
    cut = await host.review(**latest(turn), testCommand="sleep 600")
    await host.read_until(cut, lambda page: page["activity"]["phase"] == "proving")
    await host.cancel(cut)
    assert ids_in(await host.result(await host.review(**latest(turn), runTests=False))) == ["F1"]


async def test_a_round_that_is_cancelled_among_its_checks_resolves_nothing(
    host, user, model, changed, gate
):
    model.script(reports(finding()), reports(finding("Another", 1)), gate.say("half"))
    turn = await host.result(await host.review())
    write(user.project / "notes.txt", "alpha\nmended\n")
    cut = await host.review(**latest(turn), verify=True)
    await eventually(lambda: len(model.requests) == 3)
    await host.cancel(cut)
    result = await host.result(cut)
    assert ids_in(result) == ["F1", "F2"]
    assert result["review"]["resolved"] == []


async def test_a_text_only_discussion_gets_no_review_and_no_copy(host, model, faulty):
    turn = await host.ask(explore=False)
    for attempt in (host.review(**latest(turn)), host.reply(turn, scratch=True)):
        assert "reads no file" in (await refused(attempt, "INVALID_ARGUMENT"))["message"]
    assert len(model.requests) == 1
