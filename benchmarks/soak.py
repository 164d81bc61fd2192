"""1,000 turns over 16 discussions, and 20 split reviews, with seeded kills, freezes and cancels."""

import asyncio
import random
import signal
import time
from collections import Counter, defaultdict
from functools import partial

import psutil
import pytest

from host import COMMAND, answer, eventually, working_in
from reviews import large_change, reports
from scripted_model import say

TURNS, DISCUSSIONS, SEED = 1000, 16, 1
FATES = {
    "answer": 82,
    "cancel": 7,
    "kill": 5,
    "freeze": 2,
    "kill executor": 3,
    "freeze executor": 1,
}
ENDS = {"answer": "completed", "cancel": "interrupted"}
SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}


def reply_to(question):
    return f"{question}: 답변 🙂 " * 100


async def descriptors_when_idle(host):
    """The fewest in two seconds, as the server still cleans up after its last child has gone."""
    await eventually(lambda: not host.descendants())
    counts = []
    for _ in range(20):
        await asyncio.sleep(0.1)
        counts.append(psutil.Process(host.pid).num_fds())
    return min(counts)


@pytest.mark.timeout(3600)
async def test_soak(launch, user, model, gate, git):
    def respond(request):
        if "<brief>" in request.question:
            if "Fate: answer." in request.question:
                return reports()(request)
            stalled_parts.append(request)
            return gate.pause(request)
        text = reply_to(request.question)
        step = say(text, delta_size=200) if "answer" in request.question else gate.say(text)
        return step(request)

    model.default, stalled_parts = respond, []
    large_change(user.project)
    host = await launch("--idle-seconds", 20, "--max-children", DISCUSSIONS + 1, command=[COMMAND])
    server = psutil.Process(host.pid)
    chance = random.Random(SEED)
    fates = chance.choices(list(FATES), list(FATES.values()), k=TURNS)
    plan = [(f"{fate} {number}", fate, chance.random() < 0.5) for number, fate in enumerate(fates)]
    statuses, reactions, samples = Counter(), defaultdict(list), []

    async def discuss(share):
        turn = None
        for question, fate, mid_stream in share:
            begin = partial(host.reply, turn) if turn else host.start
            turn = await begin(question, scratch=question.endswith("7"))  # One in ten.
            if fate != "answer" and mid_stream:
                await host.read_until(turn, answer)
            action, _, target = fate.partition(" ")
            if action in SIGNALS:
                process = host.executor_of(turn) if target else host.codex_of(turn)
                process.send_signal(SIGNALS[action])
            struck = time.monotonic()
            if fate == "cancel":
                await host.cancel(turn)
            page = await host.finish(turn)
            reactions[fate].append(time.monotonic() - struck)
            assert page["status"] == ENDS.get(fate, "connectionLost"), page
            whole = fate == "answer" or mid_stream
            assert answer(page) in ([reply_to(question)] if whole else ["", reply_to(question)])
            statuses[page["status"]] += 1
            samples.append((server.memory_info().rss / 2**20, server.num_fds()))
            asked.update(r.question for r in model.requests if "<brief>" not in r.question)
            model.requests.clear()

    async def review():
        for fate in ["answer", "answer", "cancel", "kill"] * 5:
            turn = await host.review(instructions=f"Fate: {fate}.")
            if fate != "answer":
                await eventually(lambda: stalled_parts)
                stalled_parts.clear()
            if fate == "kill":
                host.codex_of(turn).kill()
            elif fate == "cancel":
                await host.cancel(turn)
            result = await host.result(turn)
            assert result["status"] == ENDS.get(fate, "connectionLost"), result
            assert (result.get("review", {}).get("verdict") == "clean") == (fate == "answer")
            stalled_parts.clear()

    # The first turn opens the record, whose files stay open.
    await host.finish(await host.start("answer first"))
    idle_descriptors = await descriptors_when_idle(host)
    asked, began = Counter(), time.monotonic()
    async with asyncio.TaskGroup() as group:
        group.create_task(review())
        for first in range(DISCUSSIONS):
            group.create_task(discuss(plan[first::DISCUSSIONS]))
    elapsed = time.monotonic() - began
    assert await descriptors_when_idle(host) == idle_descriptors

    early, late = (
        [max(column) for column in zip(*part, strict=True)]
        for part in (samples[TURNS // 4 : TURNS // 2], samples[-TURNS // 4 :])
    )
    print(
        f"\n{dict(statuses)} in {elapsed:.0f} s; most sends of one question: {max(asked.values())}"
    )
    print(f"peak memory, second and last quarter: {early[0]:.1f} and {late[0]:.1f} MiB")
    print(f"peak descriptors: {early[1]} and {late[1]}; {idle_descriptors} before and after")
    for fate in list(FATES)[1:]:
        print(f"{fate}: {len(reactions[fate])}, slowest final status {max(reactions[fate]):.2f} s")
    assert statuses.total() == TURNS
    assert max(asked.values()) == 1
    assert late[0] < early[0] * 1.05
    assert working_in(server.cwd()) == [server]
    assert list((user.home / ".cache/codex-discussion/copies").iterdir()) == []
