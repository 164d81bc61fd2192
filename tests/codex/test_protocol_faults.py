"""A Codex that breaks the protocol, played by fake_codex.py."""

import asyncio
import json
import subprocess
import sys

import jsonschema
import psutil
import pytest

import fake_codex
from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from host import alive, answer, eventually, refused


@pytest.fixture
def faulty(launch, user):
    async def faulty(fault, **how):
        options = ["--codex-command", sys.executable, "--codex-arg", fake_codex.__file__]
        options.append("--no-commands")  # It has no executor.
        env = {"FAULT": fault, "JOURNAL": str(user.root / "journal")}
        return await launch(*options, env=env, **how)

    return faulty


def journal(user, name="journal"):
    return [json.loads(line) for line in (user.root / name).read_text().splitlines()]


def methods(user):
    return [message.get("method") for message in journal(user)]


def turns_started(user):
    return methods(user).count("turn/start")


@pytest.mark.slow
async def test_an_unresponsive_codex_is_lost(faulty):
    host = await faulty("deaf")
    turn = await host.start()
    with host.hurried():
        page = await host.finish(turn)
    assert page["status"] == "connectionLost"
    assert page["error"]["kind"] == "unresponsive"
    assert answer(page) == "so far"


async def test_a_turn_whose_start_times_out_is_not_sent_again(faulty, user):
    host = await faulty("mute")
    await host.call("models_list")
    with host.hurried():
        error = await refused(host.start(), "RPC_TIMEOUT")
    assert error["discussionId"] == fake_codex.THREAD
    await eventually(lambda: not host.descendants())
    assert turns_started(user) == 1
    assert (await host.call("models_list"))["models"]


async def test_noise_and_the_events_of_others_change_nothing(faulty):
    assert answer(await (await faulty("noise")).ask()) == "so far, half an emoji \ufffd"


@pytest.mark.parametrize("fault", ["events-first", "sqlite-once", "unreadable-usage"])
async def test_a_turn_survives(faulty, user, fault):
    assert answer(await (await faulty(fault)).ask()) == "so far"
    assert turns_started(user) == 1


async def test_the_catalog_may_come_in_pages(faulty):
    models = (await (await faulty("none")).call("models_list"))["models"]
    assert [entry["model"] for entry in models] == ["first", "second"]


async def test_a_query_that_is_never_answered_fails_alone(faulty, user):
    host = await faulty("mute-list")
    listing = asyncio.create_task(refused(host.listed(), "RPC_TIMEOUT"))
    await eventually(lambda: (user.root / "journal").exists() and "thread/list" in methods(user))
    turn = await host.start()
    with host.hurried():
        await listing
    assert (await host.read(turn))["status"] == "inProgress"


async def test_an_orphan_in_the_childs_process_group_ends_with_it(faulty, user):
    host = await faulty("orphan")
    await host.ask()
    orphan = psutil.Process(int((user.root / "journal.orphan").read_text()))
    assert orphan not in host.descendants()
    await host.close()
    await eventually(lambda: not alive([orphan]))


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        ("oversized", "protocol", "64 MiB"),
        ("unreadable-event", "protocol", "turn/completed"),
        ("exit", "exited", "status 3"),
        ("exit", "exited", "x panic: out of ideas'"),
        ("closes-stdout", "exited", "closed its output"),
    ],
)
async def test_a_broken_codex_loses_its_turn_but_not_the_text(faulty, user, fault, kind, cause):
    host = await faulty(fault)
    page = await host.finish(await host.start())
    assert page["status"] == "connectionLost"
    assert page["error"]["kind"] == kind
    assert cause in page["error"]["message"]
    assert answer(page) == "so far"
    assert turns_started(user) == 1
    assert (await host.call("models_list"))["models"]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        *((lie, "ISOLATION_FAILED") for lie in ("other-profile", "no-profile", "writable")),
        *((lie, "ISOLATION_FAILED") for lie in ("network", "asks", "old")),
        ("unreadable-answer", "PROTOCOL_ERROR"),
        ("loop", "PROTOCOL_ERROR"),
    ],
)
async def test_nothing_runs_on_a_codex_that_cannot_be_trusted(faulty, user, fault, code):
    await refused((await faulty(fault)).start(), code)
    assert turns_started(user) == 0


async def test_a_codex_that_ignores_an_interrupt_is_asked_once_and_stopped(faulty, user):
    host = await faulty("ignores-interrupt", setup="timing.INTERRUPT = 0.2")
    turn = await host.start()
    for result in await asyncio.gather(host.cancel(turn), host.cancel(turn)):
        assert result["status"] == "interrupted"
    assert methods(user).count("turn/interrupt") == 1


async def test_every_request_is_declined_and_both_sides_fit_codexs_schema(faulty, user):
    await (await faulty("requests")).ask()
    generate = [user.env[PATH_VARIABLE], "app-server", "generate-json-schema", "--experimental"]
    generate += ["--out", "schema"]
    subprocess.run(generate, env=user.env, cwd=user.root, check=True)

    def validate(value, name):
        schema = json.loads((user.root / f"schema/{name}.json").read_bytes())
        jsonschema.validators.validator_for(schema)(schema).validate(value)

    answers = {m["id"]: m for m in journal(user) if "method" not in m}
    assert answers.pop("some/future/request")["error"]["code"] == -32601
    for method, (name, declined) in zip(
        fake_codex.DECLINABLE,
        [
            ("CommandExecutionRequestApproval", {"decision": "decline"}),
            ("FileChangeRequestApproval", {"decision": "decline"}),
            ("PermissionsRequestApproval", {"permissions": {}}),
            ("ToolRequestUserInput", {"answers": {}}),
            ("McpServerElicitationRequest", {"action": "decline"}),
        ],
        strict=True,
    ):
        assert answers[method]["result"] == declined
        validate(declined, f"{name}Response")
    assert "landlock" not in json.dumps(journal(user))
    for message in journal(user):
        if "method" in message:
            validate(message, "ClientRequest" if "id" in message else "ClientNotification")
    for message in journal(user, "journal.out"):
        if "id" not in message:
            validate(message, "ServerNotification")
