"""What the server saw is the same in every process, and nothing turns a finding into a pass."""

import asyncio
import json
import os
import sqlite3
import stat
from contextlib import closing

import pytest

from direct import direct
from host import alive, answer, eventually, latest, refused
from machines import needs_namespaces, read_only, with_small_disk
from reviews import CHECK, FIX, finding, ids_in, proved, proves, reports, statuses
from scripted_model import run, say
from stopping import pausing_at
from traps import cat, in_copy, output_of, write

REAL = proved("real", CHECK, fix=FIX)
SLOW_TESTS = {"testCommand": "sleep 600"}  # They keep a round running after Codex has answered.


def record_of(user):
    return user.codex_home / "codex-discussion/store.sqlite"


def recorded_threads(user):
    with closing(sqlite3.connect(record_of(user))) as database:
        return {thread for (thread,) in database.execute("SELECT thread FROM turns")}


@pytest.mark.slow
async def test_a_later_process_gives_the_same_result_for_every_end(launch, user, model, gate):
    write(user.project / ".env", "secret")
    host = await launch()
    model.script(cat(".env", "notes.txt"), say("See notes.txt:9"), gate.say("half"))
    results = [await host.result(await host.start(effort="high"))]
    late = await host.start(deadlineMs=3000)
    results.append(await host.result(late))
    write(user.project / "notes.txt", "\n" * 9)  # The citation is good by now.
    other = await launch()
    assert [await other.result(result) for result in results] == results
    assert ".env" in results[0]["warnings"][0]
    assert results[0]["evidence"]["brokenCitations"] == ["notes.txt:9"]
    assert results[1]["error"]["code"] == "DEADLINE_EXCEEDED"
    assert [entry["status"] for entry in await other.listed()] == ["interrupted", "completed"]


async def test_streamed_text_reaches_other_processes_and_outlives_a_crash(launch, host, stalled):
    turn, other = await stalled(host), await launch()
    assert (await other.read_until(turn, answer))["model"] == turn["model"]
    host.process.kill()
    result = await other.result(turn)
    assert result["status"] == "connectionLost"
    assert result["answer"] == "half"
    assert [entry["status"] for entry in await other.listed()] == ["connectionLost"]


async def test_servers_that_start_together_share_a_new_record(launch, user):
    hosts = [await launch() for _ in range(3)]
    turns = await asyncio.gather(*(host.ask(f"question {n}") for n, host in enumerate(hosts * 2)))
    assert [turn.get("warnings") for turn in turns] == [None] * 6
    assert [(await hosts[0].read(turn))["model"] for turn in turns] == [turns[0]["model"]] * 6


async def test_the_record_is_private_and_hidden_from_commands(host, user, model):
    await host.ask("a question")
    assert stat.S_IMODE(record_of(user).stat().st_mode) == 0o600
    assert stat.S_IMODE(record_of(user).parent.stat().st_mode) == 0o700
    look = run(f"head -c 15 {record_of(user)}; ls {record_of(user).parent}; echo looked")
    output = await output_of(host, model, look)
    assert "looked" in output
    assert "SQLite" not in output
    assert "-wal" not in output


async def test_a_review_runs_in_every_process_until_its_tests_are_done(launch, host, model, faulty):
    model.script(reports())
    turn, other = await host.review(**SLOW_TESTS), await launch()
    await other.read_until(turn, lambda page: page["activity"]["phase"] == "proving")
    assert [entry["status"] for entry in await other.listed()] == ["inProgress"]


async def test_a_scratch_turn_runs_until_its_patch_is_taken(launch, user, model, git):
    host = await launch(setup=pausing_at("sandbox.workspace.Workspace.edits"))
    turn, other = await host.start(scratch=True), await launch()
    await eventually((user.home / "paused").exists)
    assert (await other.wait(turn, timeoutMs=0))[0]["status"] == "inProgress"
    assert [entry["status"] for entry in await other.listed()] == ["inProgress"]
    host.process.kill()
    result = await other.result(turn)
    assert result["status"] == "connectionLost"
    assert "no patch" in result["warnings"][0]


@pytest.mark.slow
async def test_a_long_patch_stays_readable_after_a_reply(launch, host, model, git):
    model.script(in_copy("seq 30000 > long"), say("Done."))
    turn = await host.result(await host.start(scratch=True))
    await host.ask(after=turn)
    other = await launch()
    assert (await other.wait(turn, turnId=turn["turnId"]))[0]["patch"].startswith("diff --git")
    cursor = (await other.read(turn))["patchCursor"]
    assert (await other.whole_answer(turn, cursor=cursor)).endswith("+29999\n+30000\n")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["terminate", "kill"])
async def test_a_shutdown_loses_no_finished_proof(launch, host, model, faulty, how):
    model.script(*proves(REAL), reports())
    turn = await host.review(prove=True, **SLOW_TESTS)
    await host.read_until(turn, lambda page: page["activity"]["phase"] == "proving")
    getattr(host.process, how)()
    await host.process.wait()
    later = await launch()
    result = await later.result(turn)
    assert result["status"] == {"terminate": "interrupted", "kill": "connectionLost"}[how]
    assert statuses(result) == {"real": "proven"}
    again = await later.result(await later.review(**latest(turn), runTests=False))
    assert statuses(again) == {"real": "proven"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        "discussion.history.finder.History.begin",
        "discussion.session.Session.follow",
        "review.run.RoundRunner._replay_earlier_proofs",
        "discussion.session.Session.stop",
        "discussion.history.finder.History.close",
    ],
)
async def test_a_kill_at_any_step_of_a_review_keeps_its_finding(launch, user, model, faulty, step):
    model.script(reports(finding()))
    host, later = await launch(setup=pausing_at(step)), await launch()
    reviewing = asyncio.create_task(host.review(prove=True))
    await eventually((user.home / "paused").exists)
    await eventually(
        lambda: any(b"task_complete" in f.read_bytes() for f in user.codex_home.rglob("rollout*"))
    )
    everything = host.descendants()
    host.process.kill()
    reviewing.cancel()
    await eventually(lambda: not alive(everything))
    (entry,) = await later.listed()
    result = await later.result(entry)
    assert ids_in(result) == ["F1"]
    assert entry["status"] == result["status"]
    model.script(reports())
    if step.endswith("begin"):  # The store never got this round.
        await refused(later.review(**latest(entry)), "INVALID_ARGUMENT")
    else:
        assert ids_in(await later.result(await later.review(**latest(entry)))) == ["F1"]


@pytest.mark.slow
async def test_long_proof_outputs_are_all_kept(launch, model, faulty):
    noisy = [proved(f"defect {n}", f"seq 999; {CHECK}") for n in range(3)]
    model.script(*proves(*noisy))
    host = await launch()
    turn = await host.result(await host.review(prove=True))
    later = await launch("--page-bytes=4000")
    cursor = (await later.result(turn))["review"]["cursor"]
    review = json.loads(await later.whole_answer(turn, cursor=cursor))
    assert [len(each["proof"]["output"]) for each in review["findings"]] == [2000] * 3


@pytest.mark.slow
async def test_a_steer_during_the_tests_does_not_hold_up_a_wait(host, model, faulty):
    model.script(reports())
    turn = await host.review(**SLOW_TESTS)
    await host.read_until(turn, lambda page: page["activity"]["phase"] == "proving")
    steering = asyncio.create_task(host.reply(turn, "Also this.", steer=True))
    await host.request("ping")
    (result,) = await host.wait(turn, timeoutMs=100)
    assert result["turnId"] == turn["turnId"]
    assert result["status"] == "inProgress"
    await host.cancel(turn)
    assert (await host.result(await steering))["answer"] == "echo: Also this."


async def test_a_deadline_stops_the_making_of_a_copy(launch, user, model, git):
    host = await launch(setup=pausing_at("sandbox.files.FileWriter.write"))
    await refused(host.start(scratch=True, deadlineMs=200), "DEADLINE_EXCEEDED")
    assert model.requests == []
    assert list(user.home.glob(".cache/codex-discussion/copies/*")) == []


def damaged(user):
    write(record_of(user), "not a database " * 100)
    return ""


def later_release(user):
    record_of(user).parent.mkdir()
    with closing(sqlite3.connect(record_of(user))) as database:
        database.execute("PRAGMA user_version = 99")
    return ""


def full(user):
    record_of(user).parent.mkdir()
    return with_small_disk(record_of(user).parent, "4k")


def unwritable(user):
    record_of(user).parent.mkdir()
    return read_only(record_of(user).parent)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        (damaged, "Move this folder away"),
        (later_release, "Update this server"),
        pytest.param(full, "Check its disk", marks=needs_namespaces),
        pytest.param(unwritable, "Check its disk", marks=needs_namespaces),
    ],
)
async def test_without_the_record_a_discussion_goes_on(launch, user, model, faulty, fault, cure):
    setup = fault(user)
    before = {path: path.read_bytes() for path in record_of(user).parent.glob("*.sqlite*")}
    model.script(reports(finding()))
    host = await launch(setup=setup)
    result = await host.result(await host.review())
    assert ids_in(result) == ["F1"]
    assert cure in str(result["warnings"])
    await host.close()

    later = await launch(setup=setup)
    assert ids_in(await later.result(result)) == ["F1"]
    await refused(later.review(**latest(result)), "INVALID_ARGUMENT")
    assert answer(await later.ask(after=result)) == "echo: hello"
    assert {path: path.read_bytes() for path in record_of(user).parent.glob("*.sqlite*")} == before


@pytest.mark.slow
async def test_the_record_of_a_deleted_thread_goes_and_that_of_an_archived_one_stays(launch, user):
    host = await launch()
    deleted, archived, kept = [(await host.ask())["discussionId"] for _ in range(3)]
    await host.close()
    async with direct(user) as codex:
        await codex.request("thread/delete", threadId=deleted)
        await codex.request("thread/archive", threadId=archived)
    await (await launch()).listed()
    await eventually(lambda: deleted not in recorded_threads(user))
    assert recorded_threads(user) == {archived, kept}


async def test_a_turn_that_has_ended_elsewhere_is_not_mistaken_for_a_later_one(
    launch, host, user, model, gate
):
    """Its thread is loaded, and it has no end in Codex's store, just like one that runs."""
    model.script(gate.say("half"), gate.say("half"))
    lost = await host.start()
    await host.read_until(lost, answer)
    host.codex_of(lost).kill()
    await host.finish(lost)
    await host.read_until(await host.reply(lost), answer)
    os.rename(record_of(user).parent, user.root / "aside")
    assert (await (await launch()).read(lost))["status"] == "connectionLost"


async def test_a_recheck_needs_a_review_that_was_completed(host, model, changed):
    model.script(say("Looks fine!"))
    turn = await host.result(await host.review())
    error = await refused(host.call("discussion_recheck", **latest(turn)), "INVALID_ARGUMENT")
    assert "did not complete" in error["message"]


@pytest.mark.slow
async def test_many_rounds_and_a_large_recheck_fit_a_small_page(launch, user, model, faulty):
    host, turn = await launch("--page-bytes=2500", "--no-scratch"), {}
    for number in range(4):
        write(user.project / "notes.txt", f"alpha\n{number}\n")
        model.script(reports(*(finding(f"Defect {number}.{n}") for n in range(200))))
        turn = await host.result(await host.review(**turn and latest(turn)))
        assert len(host.last_text.encode()) <= 2500
    assert len(turn["review"]["resolved"]) + turn["omitted"]["resolved"] == 600
    host = await launch("--page-bytes=2000")
    model.script(reports(*(finding(f"Defect {n}") for n in range(500))))
    turn = await host.result(await host.review())
    recheck = await host.call("discussion_recheck", **latest(turn))
    assert len(host.last_text.encode()) <= 2000
    assert len(recheck["withoutProof"]) + recheck["omitted"]["withoutProof"] == 500


@pytest.mark.slow
async def test_a_huge_ledger_can_be_dismissed(host, model, changed):
    many = [finding(f"Defect {n}", body="x" * 11_000) for n in range(100)]
    model.script(say(json.dumps({"reviewed": True, "findings": many}), delta_size=10**6), reports())
    turn = await host.result(await host.review())
    again = await host.review(**latest(turn), dismiss=[f"F{n + 1}" for n in range(100)])
    assert (await host.result(again))["review"]["verdict"] == "clean"


@pytest.mark.slow
async def test_a_record_that_is_moved_away_is_begun_anew(launch, host, user):
    other = await launch()
    for each in (host, other):
        await each.ask()
    record_of(user).rename(user.root / "moved")
    for each in (host, other):
        assert "warnings" not in await each.ask()


async def test_a_reader_does_not_wait_for_the_records_write_lock(launch, user, model):
    host = await launch(setup="timing.STORE_LOCK = 600")
    turn = await host.ask()
    with closing(sqlite3.connect(record_of(user))) as database:
        database.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(host.start("blocked"))
        await eventually(lambda: len(model.requests) == 2)
        assert turn["discussionId"] in [each["discussionId"] for each in await host.listed()]
        assert not writing.done()
    await host.result(await writing)
