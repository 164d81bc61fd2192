"""The model's provider fails. Each ends in a clear result, and the discussion goes on."""

import re
import socket

import pytest

from codex_discussion_mcp.codex import events
from codex_discussion_mcp.codex.values import CodexTurn, RateLimits, Thread, TurnError
from codex_discussion_mcp.discussion.turn.state import Turn
from host import eventually, texts
from scripted_model import HttpError, say

pytestmark = pytest.mark.slow


def refuse(status, **error):
    def step(request):
        raise HttpError(status, **error)

    return step


def hang_up():
    raise ConnectionError


def is_retrying(page):
    return page.get("activity", {}).get("phase") == "retrying"


@pytest.mark.parametrize(
    ("refusal", "kind", "cause"),
    [
        (refuse(401, message="bad key"), "httpConnectionFailed", "bad key"),
        (refuse(429, type="usage_limit_reached", message="x"), "usageLimitExceeded", "usage limit"),
        (refuse(400, message="no such parameter"), "other", "no such parameter"),
    ],
)
async def test_a_refusal_fails_the_turn(launch, user, model, refusal, kind, cause):
    user.configure(provider={"stream_max_retries": 1})
    host, echo, model.default = await launch(), model.default, refusal
    page = await host.finish(await host.start())
    assert page["status"] == "failed"
    assert page["error"]["code"] == "INFERENCE_ERROR"
    assert page["error"]["kind"] == kind
    assert cause in page["error"]["message"]
    assert (await (await launch()).read(page))["error"] == page["error"]
    model.default = echo
    await host.ask(after=page)


async def test_after_a_dropped_stream_the_answer_comes_once(host, model, gate):
    model.script(say("The ans", after_delta=hang_up), [gate.pause, say("The answer.")])
    turn = await host.start()
    assert "disconnected" in (await host.read_until(turn, is_retrying))["activity"]["detail"]
    gate.set()
    assert texts(await host.finish(turn), "assistant") == ["The answer."]


async def test_a_half_message_is_kept_if_no_retry_replaces_it(launch, user, model):
    user.configure(provider={"stream_max_retries": 1})
    model.script(say("The ans", after_delta=hang_up), refuse(400, message="no"))
    host = await launch()
    page = await host.finish(await host.start())
    assert page["status"] == "failed"
    assert texts(page, "assistant") == ["The ans"]


async def test_an_endpoint_that_is_down_shows_as_retrying_until_cancelled(launch, user):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"
        user.configure(provider={"base_url": url, "request_max_retries": 0})
        host = await launch()
        turn = await host.start()
        assert "onnect" in (await host.read_until(turn, is_retrying))["activity"]["detail"]
        assert (await host.cancel(turn))["status"] == "interrupted"


async def test_an_endpoint_that_never_answers_shows_as_quiet_until_cancelled(host, model, gate):
    model.script(gate.pause)
    turn = await host.start()
    await eventually(lambda: model.requests)
    page = await host.read_until(turn, lambda page: page["activity"]["quietMs"] > 500)
    assert page["activity"]["phase"] == "thinking"
    assert (await host.cancel(turn))["status"] == "interrupted"
    await host.ask(after=turn)


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (refuse(402, message="Insufficient credits"), "Add credit"),
        (refuse(404, message="nothing here"), "base_url"),
        (refuse(400, message="x", code="invalid_json_schema"), "Correct the answer's schema"),
    ],
)
def test_a_lasting_fault_is_not_to_be_tried_again(cli, user, model, refusal, advice):
    user.configure(provider={"stream_max_retries": 0})
    model.default = refusal
    assert advice in cli("ask", "hi").stderr


def test_a_providers_missing_variable_is_named(cli, user):
    user.configure(provider={"env_key": "VENDOR_KEY"})
    assert "`VENDOR_KEY`. Set that variable" in cli("ask", "hi").stderr
    assert "warning login" in cli("doctor").stdout
    assert cli("ask", "hi", env={"VENDOR_KEY": "made-up"}).returncode == 0


@pytest.mark.parametrize("is_refused", [False, True], ids=["no login", "a refused login"])
def test_the_login_command_works_as_printed_in_another_terminal(cli, user, model, is_refused):
    user.configure(provider={"requires_openai_auth": not is_refused, "stream_max_retries": 0})
    model.default = refuse(401, message="bad key")
    home = user.codex_home.rename(user.root / "work codex")
    said = cli("ask", "hi", env={"CODEX_HOME": str(home)}).stderr
    command = re.search("`([^`]* login)`", said)[1]
    del user.env["CODEX_HOME"]
    cli("-c", f"{command} --with-api-key", command=["sh"], stdin=b"made-up")
    assert "made-up" in (home / "auth.json").read_text()


def test_a_refused_key_in_the_variable_needs_no_login(cli, user, model):
    user.configure(provider={"requires_openai_auth": True, "stream_max_retries": 0})
    model.default = refuse(401, message="bad key")
    assert "Correct CODEX_API_KEY" in cli("ask", "hi", env={"CODEX_API_KEY": "made-up"}).stderr


def new_turn(*happenings):
    turn = Turn(Thread(id="t", cwd="/"), "1", None)
    for event in happenings:
        turn.apply(event)
    return turn


async def test_reasoning_of_another_account_is_no_reason_to_try_again(host, model):
    def refuse(request):
        raise HttpError(400, code="invalid_encrypted_content", message="Could not be verified.")

    model.script(refuse)
    assert "another account" in (await host.result(await host.start()))["error"]["message"]


def test_an_answer_that_was_asked_for_again_is_given_once():
    first, second = (events.ItemSeen(events.Item(t, "answer", t), True) for t in ("one", "two"))
    assert new_turn(first, events.Retrying("")).transcript.answer.text == "one"
    assert new_turn(first, events.Retrying(""), second).transcript.answer.text == "two"


def test_a_usage_limit_says_which_it_is():
    limits = RateLimits(rate_limit_reached_type="workspace_member_credits_depleted")
    error = TurnError(message="Spent", codex_error_info="usageLimitExceeded")
    turn = new_turn(limits, events.Ended(CodexTurn(id="1", status="failed", error=error)))
    assert "credits depleted" in turn.codex_end.error.message
