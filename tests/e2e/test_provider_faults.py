"""The model's provider fails. Each ends in a clear result, and the discussion goes on."""

import socket

import pytest

from host import eventually, texts
from scripted_model import HttpError, say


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
