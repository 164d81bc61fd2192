"""A user with a ChatGPT login never loses it to us, and each turn runs on the present one."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack

import pytest

from backend import API_KEY
from direct import direct
from host import alive, eventually, refused
from machines import managed, needs_namespaces
from scripted_model import HttpError, evaluate, say

DISCUSSIONS = int(os.environ.get("DISCUSSIONS", 4))


async def test_control_codexes_that_start_together_spend_one_token_twice(user, backend):
    async with direct(user):  # Two Codexes may crash when they set up one new home together.
        pass
    backend.log_in(seconds=-10)
    backend.may_refresh.clear()
    async with AsyncExitStack() as stack:
        starts = asyncio.gather(*(stack.enter_async_context(direct(user)) for _ in range(2)))
        await eventually(lambda: len(backend.refreshes) > 1)
        backend.may_refresh.set()
        await starts
    assert not backend.is_logged_in()


@pytest.mark.slow
@pytest.mark.whole_machine
async def test_live_discussions_in_three_servers_refresh_once(launch, backend):
    hosts = [await launch() for _ in range(3)]
    turns = await asyncio.gather(*(hosts[n % 3].ask() for n in range(DISCUSSIONS)))
    # The next line stands for an hour, which must not pass in the middle of a spare's start.
    await asyncio.gather(*(host.call("models_list") for host in hosts))
    backend.log_in(seconds=200)
    await asyncio.gather(*(hosts[n % 3].ask(after=turn) for n, turn in enumerate(turns)))
    assert len(backend.refreshes) == 1
    assert backend.is_logged_in()


async def test_running_turns_get_a_new_token_before_each_would_refresh(launch, backend, stalled):
    host = await launch(setup="timing.LOGIN_CHECK = 0.1")
    await stalled(host)
    backend.log_in(seconds=500)
    await eventually(lambda: backend.refreshes and backend.is_logged_in())
    await host.ask()
    assert len(backend.refreshes) == 1


@pytest.mark.whole_machine
async def test_the_spare_does_not_race_a_turn_whose_token_is_rejected_early(launch, backend):
    host = await launch(setup="timing.RECORD = 0.1")
    await host.ask()
    await host.call("models_list")  # Waits for the spare, which the next turn takes.
    backend.reject_access_tokens()
    backend.may_refresh.clear()
    asking = asyncio.create_task(host.ask())
    await eventually(lambda: backend.refreshes)
    await asyncio.sleep(1)  # The fault itself: a slow token endpoint.
    backend.may_refresh.set()
    await asking
    # Newer Codexes go on to refresh the new token too.
    assert backend.refreshes.count(backend.refreshes[0]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGKILL])
async def test_a_refresh_in_flight_is_saved_however_we_are_stopped(launch, backend, number):
    backend.log_in(seconds=-10)
    backend.may_refresh.clear()
    host, other = await launch(), await launch()
    host.send({"id": "x", "method": "tools/call", "params": {"name": "models_list"}})
    await eventually(lambda: backend.refreshes)
    children = host.descendants()
    host.process.send_signal(number) if number else host.process.stdin.close()
    asking = asyncio.create_task(other.ask())
    await asyncio.sleep(1)  # The fault itself: a slow token endpoint.
    backend.may_refresh.set()
    await asking
    assert len(backend.refreshes) == 1
    assert backend.is_logged_in()
    await eventually(lambda: not alive(children))


async def test_each_turn_runs_on_the_login_that_is_there(host, user, backend):
    turn = await host.ask()
    backend.log_in("second")
    await host.ask(after=turn)
    await host.ask()
    assert backend.callers == ["first", "second", "second"]
    (user.codex_home / "auth.json").unlink()
    await refused(host.reply(turn), "NOT_LOGGED_IN")


async def test_a_failed_refresh_runs_no_turn_and_spares_the_store(host, backend):
    turn = await host.ask()
    backend.log_in(seconds=-10)
    backend.broken["token"] = 503
    error = await refused(host.reply(turn), "NOT_LOGGED_IN")
    assert "Check the network" in error["message"]
    assert len(await host.listed()) == 1
    backend.broken.clear()
    await host.ask(after=turn)
    assert backend.is_logged_in()


async def test_codex_api_key_wins_and_is_not_written(launch, user, backend, cli):
    saved = (user.codex_home / "auth.json").read_bytes()
    host = await launch(env={"CODEX_API_KEY": API_KEY})
    await host.ask()
    await host.close()
    assert backend.callers == ["key"]
    assert (user.codex_home / "auth.json").read_bytes() == saved
    files = (path for path in user.home.rglob("*") if path.is_file())
    assert not [path for path in files if API_KEY.encode() in path.read_bytes()]
    assert "DBUS_SESSION_BUS_ADDRESS" in cli("install", "codex", "--print").stdout


@needs_namespaces
@pytest.mark.parametrize("file", ["managed_config", "requirements"])
def test_a_key_is_refused_where_codex_must_save_it_over_the_login(user, backend, cli, file):
    saved = (user.codex_home / "auth.json").read_bytes()
    machine = managed(user, **{file: 'cli_auth_credentials_store = "file"'})
    done = cli("ask", "hi", env={"CODEX_API_KEY": API_KEY}, setup=machine)
    assert (user.codex_home / "auth.json").read_bytes() == saved
    assert done.returncode == 1
    assert "save it over your login" in done.stderr


async def test_a_keyring_login_is_read_anew_for_each_turn(launch, user):
    user.configure(cli_auth_credentials_store="auto")
    host = await launch()
    first = host.codex_of(turn := await host.ask())
    assert host.codex_of(await host.ask(after=turn)) != first


@pytest.mark.slow
async def test_limits_are_named_and_a_nearly_spent_one_warns(host, backend, cli):
    backend.used_percent = {"codex": 97, "codex_other": 2}
    result = await host.result(await host.start())
    assert result["usage"]["rateLimits"]["primary"]["usedPercent"] == 97
    assert [limit["name"] for limit in result["usage"]["otherRateLimits"]] == ["codex_other"]
    assert "main rate limit is at 97%" in result["warnings"][0]
    backend.configure(model="gpt-5.5", model_reasoning_effort="high")
    shown = cli("doctor").stdout
    for fact in ("first@example.invalid, plan plus", "gpt-5.5, effort high", "warning limits"):
        assert fact in shown
    assert "Warning: The main rate limit is at 97%" in cli("ask", "hi").stderr


async def test_the_backends_errors_name_the_cause_and_the_cure(launch, backend, model):
    def lacks_model(request):
        raise HttpError(400, message="The 'x' model is not supported with a ChatGPT account.")

    model.script(lacks_model)
    host = await launch()
    message = (await host.result(await host.start()))["error"]["message"]
    assert message.startswith("The 'x' model is not supported")
    assert "models_list" in message
    backend.broken["check"] = 503
    error = await refused((await launch()).start(), "APP_SERVER_ERROR")
    assert "try again in a few minutes" in error["message"]


async def test_a_model_that_takes_no_images_refuses_one(launch, backend):
    for entry in backend.catalog["models"]:
        entry["input_modalities"] = ["text"]
    error = await refused((await launch()).start(images="a.png"), "INVALID_ARGUMENT")
    assert "takes no images" in error["message"]


async def test_connectors_reach_plain_codex_and_not_ours(launch, user, backend, model):
    async def offered(take_turn):
        backend.paths.clear()
        model.script(evaluate("ALL_TOOLS.map(tool => tool.name)"), say("Done."))
        await take_turn()
        is_offered = "send_message" in model.requests[-1].tool_output
        return is_offered, "/backend-api/ps/mcp" in backend.paths

    async def plain():
        async with direct(user) as codex:
            thread = await codex.request("thread/start", sandbox="read-only")
            await codex.request("mcpServerStatus/list", threadId=thread["thread"]["id"])
            await codex.turn(thread["thread"]["id"])

    assert await offered(plain) == (True, True)
    assert await offered((await launch("--codex-arg=app-server")).ask) == (False, False)
