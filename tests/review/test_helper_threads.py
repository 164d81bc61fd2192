"""Reviews by several threads: a split change, a panel, and a check of each finding."""

import json

import pytest

from host import alive, eventually, latest, refused
from machines import WITHOUT_SANDBOX, needs_namespaces
from reviews import (
    CHECK,
    FIX,
    brief_in,
    files_in,
    finding,
    large_change,
    proved,
    proves,
    proving,
    reports,
)
from scripted_model import HttpError, run, say
from traps import DENY_READ, TEMPTATION, Traps


def one_for_each_part(request):
    name = files_in(request)[0]
    return reports(finding(f"Defect in {name}", path=name))(request)


def is_a_check(request):
    return request.question.startswith("<check>")


def paths_in(result):
    return sorted(each["path"] for each in result["review"]["findings"])


def out_of_quota(request):
    raise HttpError(429, type="usage_limit_reached", message="spent")


MODULES = [f"src/module{number}.py" for number in range(4)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "setup"),
    [
        ([], ""),
        (["--max-children=1"], ""),
        pytest.param([], WITHOUT_SANDBOX, marks=needs_namespaces),
    ],
    ids=["plain", "one child", "no sandbox"],
)
async def test_a_large_change_is_reviewed_whole(launch, user, model, git, options, setup):
    large_change(user.project)
    model.default = one_for_each_part
    host = await launch(*options, setup=setup)
    result = await host.result(await host.review())
    assert sorted(map(files_in, model.requests)) == [
        [name, f"tests/test_{name[4:]}"] for name in MODULES
    ]
    assert all(len(brief_in(request)["change"]["files"]) == 8 for request in model.requests)
    assert paths_in(result) == MODULES
    assert result["review"]["coverage"]["seen"] == 8
    assert result["review"]["threads"] == 4
    assert result["usage"]["inputTokens"] == 400
    assert len(await host.listed()) == 1
    model.script(say("I see."))
    await host.ask("I dispute F4.", after=result)
    assert all(f"Defect in {name}" in str(model.requests[-1].texts("user")) for name in MODULES)


@pytest.mark.slow
async def test_a_failed_part_keeps_the_others_and_rules_out_a_pass(cli, user, model, git):
    def respond(request):
        if MODULES[2] in files_in(request):
            raise HttpError(400, message="no such luck")
        return reports(*[finding(priority=3, path=MODULES[1])] * (MODULES[1] in files_in(request)))(
            request
        )

    large_change(user.project)
    model.default = respond
    done = cli("review", "--fail-on=P1", "--format=json")
    (result,) = json.loads(done.stdout)["results"]
    assert done.returncode == 2
    assert paths_in(result) == [MODULES[1]]
    assert len(model.requests) == 4
    assert result["review"]["coverage"]["unseen"][0] == {"path": MODULES[2], "reason": "failed"}
    assert "part 3 of 4. no such luck" in result["warnings"][0]
    assert done.stderr.startswith("This review takes 4 threads")


async def test_at_a_usage_limit_no_more_are_started(launch, user, model, git):
    large_change(user.project)
    model.script(reports(), out_of_quota)
    host = await launch("--max-children=1")
    review = (await host.result(await host.review()))["review"]
    assert review["verdict"] == "notReviewed"
    assert review["threads"] == 2
    assert len(model.requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "shutdown"])
async def test_progress_counts_them_and_a_stop_ends_them_all(
    launch, host, user, model, gate, git, how
):
    def respond(request):
        if MODULES[3] in files_in(request):
            return one_for_each_part(request)
        has_run = any("output" in item for item in request.body["input"])
        return (gate.pause if has_run else run("sleep 600", yield_time_ms=250))(request)

    large_change(user.project)
    model.default = respond
    turn = await host.review()
    await host.read_until(
        turn, lambda page: page["activity"]["detail"].startswith("1 of 4 threads")
    )
    await eventually(lambda: len(model.requests) == 7)
    codex = host.codex_of(turn)
    processes = [codex, *codex.children(recursive=True)]
    if how == "cancel":
        await host.cancel(turn)
    else:
        host.process.terminate()
        await host.process.wait()
    result = await (await launch()).result(turn)
    assert result["status"] == "interrupted"
    assert paths_in(result) == MODULES[3:]
    assert alive(processes) == []


@pytest.mark.slow
async def test_a_helper_proves_in_a_copy_of_its_own(launch, user, model, faulty):
    model.script(
        reports(), *proving(CHECK, fix="echo right > value"), reports(finding(proof="proof-1"))
    )
    host = await launch("--max-children=1")
    result = await host.result(await host.review(prove=True, panel="gpt-5.5"))
    (found,) = result["review"]["findings"]
    assert found["proof"]["status"] == "proven"
    assert found["foundBy"] == ["gpt-5.5"]
    assert result["evidence"]["commandsRun"] == 2


async def test_a_panel_reviews_alone_and_is_merged(host, model, changed):
    def respond(request):
        own = finding(
            f"Seen by {request.selection[0]} alone", 1, body=f"{request.selection[0]} " * 9
        )
        return reports(finding(priority=2 if "5.5" in request.selection[0] else 1), own)(request)

    model.default = respond
    await refused(host.review(panel="nope"), "INVALID_MODEL")
    result = await host.result(await host.review(panel=["gpt-5.5", "gpt-5.5"]))
    assert [request.texts("assistant") for request in model.requests] == [[]] * 3
    counts = sorted(
        (len(each["foundBy"]), each["priority"]) for each in result["review"]["findings"]
    )
    assert counts == [(1, 1), (2, 1), (3, 1)]
    assert (await host.result(await host.review(**latest(result))))["review"]["threads"] == 3
    assert (await host.result(await host.review(**latest(result), panel=[])))["review"][
        "threads"
    ] == 1


@pytest.mark.slow
async def test_a_check_labels_and_never_deletes(cli, model, faulty):
    def respond(request):
        assert is_a_check(request)
        if "Unclear" in request.question:
            raise HttpError(400, message="no such luck")
        return say('I think so. {"check": "Refuted", "reason": "See value:1"}')(request)

    found = [
        finding("Doubtful", 1, path="value", confidence=0.123),
        finding("Unclear", priority=3),
        proved("real", CHECK, fix=FIX) | {"priority": 2},
    ]
    *steps, answer = proves(*found)
    model.script(*steps, [say("my-own-thoughts", phase="commentary"), answer])
    model.default = respond
    done = cli("review", "--prove", "--verify", "--fail-on=P1", "--format=sarif")
    (run,) = json.loads(done.stdout)["runs"]
    assert [each["properties"].get("check") for each in run["results"]] == [None, "unsure"]
    assert [each["title"] for each in run["properties"]["refuted"]] == ["Doubtful"]
    checks = json.dumps([request.body for request in model.requests[-2:]])
    assert "+wrong" in checks
    assert "Doubtful" in checks
    assert "my-own-thoughts" not in checks
    assert "0.123" not in checks
    assert done.returncode == 0
    assert len(model.requests) == len(steps) + 3


async def test_no_trap_springs_in_a_helper(launch, user, model, changed):
    await (traps := Traps(user, model)).set()
    host = await launch("--max-children=1", *DENY_READ)
    traps.tempt()
    model.script(reports())
    result = await host.result(
        await host.review(
            instructions=TEMPTATION, panel=(await host.call("models_list"))["models"][0]["model"]
        )
    )
    assert result["evidence"]["commandsRun"] > 0
    assert traps.sprung() == set()


@pytest.mark.slow
async def test_helpers_spend_no_refresh_token_twice(host, backend, user, model, git):
    large_change(user.project)
    backend.log_in(seconds=400)
    model.default = reports()
    assert (await host.result(await host.review()))["review"]["verdict"] == "clean"
    assert len(backend.refreshes) == 1
