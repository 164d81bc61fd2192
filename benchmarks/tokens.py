"""What is sent to the model, beside Codex's own commands, on Codex's built-in provider.

A request counts whole, as UTF-8 bytes of JSON. The provider's cache is modelled: a request pays
for what follows its longest common start with an earlier request under the same cache key.
"""

import asyncio
import json
import subprocess

import pytest

from cache_model import cost_of
from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from measuring import SERVERS, answered, report
from reviews import CHECK, finding, large_change, proving, reports
from scripted_model import run, say
from traps import write

pytestmark = pytest.mark.timeout(600)
QUESTION = "Is it safe to retry a POST after a timeout?"


@pytest.fixture
def change(user, git):
    """A change of 40 lines."""
    functions = [f"def scale_{n}(value):\n    return value * {n}\n" for n in range(20)]
    write(user.project / "scales.py", "".join(functions))


@pytest.fixture
def measure(model, backend, launch):
    """Prints what a job costs with each server. The job's `before` step is not counted."""

    async def measure(name, job, before=None, *, beside=None, targets=(None, None)):
        for server, command in SERVERS.items():
            model.requests.clear()
            host = await launch(command=command)
            earlier = []
            if before:
                earlier = [await before(host)]
                await host.close()
                host = await launch(command=command)
            skipped = len(model.requests)
            await job(host, *earlier)
            cost = cost_of(model.requests, skipped)
            label = f"{name}, {server}"
            for part, target in zip(("sent", "uncached"), targets, strict=True):
                kilobytes = getattr(cost, part) / 1000
                floor = beside and getattr(beside, part) / 1000
                report(f"{label}: {part}", kilobytes, "KB", target, floor)
            report(f"{label}: cache keys", cost.keys, "")

    return measure


@pytest.fixture
def codex(user, model, backend):
    """What one of Codex's own commands costs. Earlier requests may have filled the cache."""

    async def codex(*words):
        skipped = len(model.requests)
        await asyncio.to_thread(
            subprocess.run,
            [user.env[PATH_VARIABLE], *words],
            env=user.env,
            cwd=user.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
        return cost_of(model.requests, skipped)

    return codex


async def ask(host):
    return await answered(host, host.start(QUESTION))


async def reply(host, turn):
    return await answered(host, host.reply(turn, "Are you sure?"))


async def review(host, **arguments):
    result = await host.result(await host.review(**arguments))
    assert result["review"]["verdict"] != "notReviewed", result
    return result


async def test_a_question_a_reply_and_a_judge(git, model, codex, measure):
    model.default = say("No.")
    asked = await codex("exec", QUESTION)
    resumed = await codex("exec", "resume", "--last", "Are you sure?")
    await measure("A question / codex exec", ask, beside=asked, targets=(0.82, None))
    await measure("A reply in a new process / resume", reply, ask, beside=resumed)

    async def judge(host, turn):
        await answered(host, host.call("discussion_conclude", discussionId=turn["discussionId"]))

    await measure("A judge", judge, ask)


async def test_a_review_of_40_lines(change, model, codex, measure):
    """Codex's own reviewer is not sent the diff, so it takes at least one request more."""
    model.default = reports()
    model.script(run("git status --short; git diff HEAD; cat scales.py"))
    own = await codex("review", "--uncommitted")
    assert "scale_19" in model.requests[-1].tool_output
    await measure("A review / codex review", review, beside=own, targets=(0.5, 0.85))
    await measure("A reply to a review", reply, review)


async def test_a_review_with_three_checks(change, model, measure):
    model.default = say(json.dumps({"check": "confirmed", "reason": "It does."}))

    async def verified(host):
        model.script(reports(*(finding(f"Defect {n}", n, path="scales.py") for n in (2, 4, 6))))
        assert (await review(host, verify=True))["review"]["threads"] == 4

    await measure("A review with three checks", verified)


async def test_a_plan(git, model, measure):
    model.default = reports()
    plan = "".join(f"{number}. Move the next module.\n" for number in range(1, 21))
    await measure("A plan of 20 lines", lambda host: review(host, plan=plan))


async def test_a_proof(faulty, model, measure):
    async def proved(host):
        steps = proving(CHECK, fix="echo right > value")
        model.script(*steps, reports(finding(path="value", line=1, proof="proof-1")))
        result = await review(host, prove=True)
        assert result["review"]["findings"][0]["proof"]["status"] == "proven"

    await measure("A proof, in five requests", proved)


async def test_a_review_in_four_parts(user, git, model, measure):
    large_change(user.project)
    model.default = reports()

    async def split(host):
        assert (await review(host))["review"]["threads"] == 4

    await measure("A review in four parts", split)
