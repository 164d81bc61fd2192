"""Taking over a release's record loses nothing, whatever happens meanwhile."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from codex_discussion_mcp.store.database import Database
from codex_discussion_mcp.store.queries import Store
from codex_discussion_mcp.util.paths import store_folder
from host import latest
from reviews import CHECK, finding, proving, reports, statuses
from rig import FOURTH

# Each is a function that the upgrade calls, in this order.
STEPS = [
    "store.database._use_write_ahead_log",
    "store.migrations.record_import._import_turn",
    "store.database.remove_record",
]


def replacing(function, body):
    """A `setup` that runs `body` in place of one of our functions."""
    module = function.rpartition(".")[0]
    return (
        f"import os, sqlite3, codex_discussion_mcp.{module}\n"
        f"def instead(*_): {body}\n"
        f"codex_discussion_mcp.{function} = instead"
    )


@pytest.fixture
def folder(user):
    return user.codex_home / "codex-discussion"


@pytest.fixture
async def old(launch, releases):
    return await launch(command=releases[FOURTH])


@pytest.fixture
async def proven(old, model, faulty):
    """A review by release 0.4. Only its record knows that the finding was proven."""
    real = finding("Real", 1, path="value", proof="proof-1")
    model.script(*proving(CHECK, fix="echo right > value"), reports(real))
    result = await old.result(await old.review(prove=True))
    assert statuses(result) == {"Real": "proven"}
    return result


@pytest.mark.slow
async def test_a_kill_at_any_step_or_a_full_disk_loses_nothing(launch, cli, old, proven, folder):
    await old.close()
    shutil.copytree(folder, pristine := folder.with_name("pristine"))
    faults = [replacing(step, "os._exit(9)") for step in STEPS]
    # SQLite refuses to grow the file past this, with the error of a full disk.
    small = "_[0].execute('PRAGMA max_page_count = 3')"
    faults.append(replacing(STEPS[0], small))
    for fault in faults:
        shutil.rmtree(folder)
        shutil.copytree(pristine, folder)
        done = cli("show", proven["discussionId"], setup=fault)
        assert done.returncode == 9 or "disk is full" in done.stdout + done.stderr
        assert (folder / "record.sqlite").exists()
        host = await launch()
        assert statuses(await host.result(proven)) == {"Real": "proven"}
        assert not (folder / "record.sqlite").exists()
        await host.close()


@pytest.mark.slow
async def test_several_servers_can_take_it_over_at_once_with_its_forks(
    launch, old, proven, folder, model
):
    fork = await old.result(await old.start("Why?", forkFrom=proven["discussionId"]))
    await old.close()
    hosts = [await launch() for _ in range(3)]
    results = await asyncio.gather(*(host.result(proven) for host in hosts))
    assert [statuses(result) for result in results] == [{"Real": "proven"}] * 3
    assert [result.get("warnings") for result in results] == [proven.get("warnings")] * 3
    with closing(sqlite3.connect(folder / "store.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    model.script(reports())
    again = await hosts[0].result(await hosts[0].review(**latest(fork)))
    assert statuses(again) == {"Real": "proven"}


@pytest.mark.parametrize("damage", [lambda _: b"no database" * 50, lambda whole: whole[:5000]])
async def test_a_damaged_record_is_set_aside_and_the_store_is_used(tmp_path, damage):
    record = store_folder(tmp_path) / "record.sqlite"
    record.parent.mkdir()
    with closing(sqlite3.connect(record)) as old:
        old.executescript("PRAGMA user_version = 1; CREATE TABLE turns (a); CREATE TABLE facts (a)")
    record.write_bytes(content := damage(record.read_bytes()))
    assert await Store(Database(lambda: tmp_path)).turn_ids("thread") == []
    assert (record.exists(), record.with_suffix(".sqlite.damaged").read_bytes()) == (False, content)
