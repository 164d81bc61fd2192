"""What a thread is sent before the caller's words, and which threads share a cache."""

import json

import pytest

from cache_model import cost_of, prompt_of
from host import latest
from reviews import finding, reports
from scripted_model import say
from traps import write

BASE_INSTRUCTIONS = "You are Codex"
REVIEWERS_OWN = "examines other people's work"
CONFIRMED = say(json.dumps({"check": "confirmed", "reason": "It does."}))


def text_of(request):
    return prompt_of(request).decode()


def is_lean(request):
    """Whether a request has a reviewer's opening. Each part of that must agree."""
    signs = [
        REVIEWERS_OWN in text_of(request),
        "request_user_input" not in request.tools,
        "web__run" not in request.tools and "web_search" not in request.tools,
        len(prompt_of(request)) < 25_000,
    ]
    assert len(set(signs)) == 1, signs
    return signs[0]


async def test_a_discussion_keeps_what_it_needs_and_opens_alike_in_every_process(
    launch, backend, model, user, git
):
    write(user.project / "AGENTS.md", "Money is in cents.")
    write(user.project / "deep/hidden-name.pem", "")
    write(user.codex_home / "skills/mine/SKILL.md", "---\nname: mine\ndescription: My own\n---\n")
    hosts = [await launch("--deny-read", "deep/hidden-name.pem") for _ in range(2)]
    turn = await hosts[0].ask()
    await hosts[1].ask()  # While the first is still loaded.
    await hosts[0].close()
    await hosts[1].ask("again", after=turn)

    first, second, _ = model.requests
    assert prompt_of(first) == prompt_of(second)
    assert not is_lean(first)
    for needed in (BASE_INSTRUCTIONS, str(user.project), "sh on ", "in cents", "- mine:"):
        assert needed in text_of(first)
    for useless in ("hidden-name", "<environment_context", "<permissions", "imagegen", "sleep("):
        assert useless not in text_of(first)
    assert cost_of(model.requests, skipped=2).uncached < 300
    assert (user.codex_home / "skills/.system/imagegen").exists()


async def test_a_review_its_checks_and_a_later_objection_share_one_cache(
    launch, host, backend, model, changed
):
    model.script(reports(finding("First"), finding("Second", 1)), CONFIRMED, CONFIRMED)
    review = await host.result(await host.review(verify=True))
    await host.close()
    await (await launch()).ask("I disagree.", after=review)

    own, *checks, objection = model.requests
    assert all(map(is_lean, model.requests))
    assert cost_of(model.requests).keys == 1
    assert all("on call" not in text_of(check) for check in checks)
    assert cost_of([own, checks[0]], skipped=1).uncached < 3000
    assert prompt_of(objection).startswith(prompt_of(own))


async def test_helpers_and_the_judge_of_a_plain_discussion_are_lean_and_it_is_not(
    host, backend, model, changed
):
    turn = await host.ask("Remember the heron.")
    model.script(reports(finding()), CONFIRMED)
    await host.result(await host.review(**latest(turn), verify=True))
    await host.result(await host.call("discussion_conclude", **latest(turn)))

    assert list(map(is_lean, model.requests)) == [False, False, True, True]
    assert cost_of(model.requests[:3]).keys == 1
    assert "heron" not in text_of(model.requests[2])


async def test_a_long_replay_costs_no_request_for_waiting(host, model, changed):
    await host.result(await host.review())
    assert "Defaults to 600000 ms" in model.requests[0].tools


async def test_the_models_come_without_limits_that_are_slow(launch, backend):
    backend.seconds_for_usage = 2
    host = await launch(setup="timing.RATE_LIMITS = 0.2")
    listed = await host.call("models_list")
    assert listed["models"]
    assert "rateLimits" not in listed


@pytest.mark.parametrize("status", [None, 500])
async def test_the_models_come_with_the_limits_if_the_backend_gives_them(
    host, cli, backend, model, status
):
    if status:
        backend.broken["usage"] = status
    listed = await host.call("models_list")
    shown = cli("models")
    assert listed["models"]
    assert model.requests == []
    assert ("rateLimits" in listed) == ("is at 12%" in shown.stderr) == (not status)
    assert status or listed["rateLimits"]["primary"]["usedPercent"] == 12
