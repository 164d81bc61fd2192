"""`watch` prints every turn in the repository, from any process."""

import asyncio
import json
import random
import signal
from contextlib import asynccontextmanager

import pytest

from codex_discussion_mcp.api.results import Activity, Chunk, ModelAndEffort, WholeTurn
from codex_discussion_mcp.api.watching import WatchedTurn
from codex_discussion_mcp.cli.output.watch_pipe import WatchPipe
from gate import Gate
from hook_events import PROMPT, STOP
from host import COMMAND, PATIENCE
from in_a_terminal import drawn_by
from reviews import finding, reports
from scripted_model import run
from traps import write


@asynccontextmanager
async def watching(user):
    """Gives a function that waits for a text, and returns all that was printed up to it."""
    process = await asyncio.create_subprocess_exec(
        COMMAND, "watch", env=user.env, cwd=user.project, stdout=-1, stderr=-1
    )

    async def until(text):
        printed = await asyncio.wait_for(process.stdout.readuntil(text.encode()), PATIENCE)
        return printed.decode()

    try:
        assert b"Watching" in await process.stderr.readline()
        yield until
    finally:
        process.send_signal(signal.SIGINT)
        _, errors = await process.communicate()
    assert (process.returncode, errors) == (130, b"")


async def test_an_argument_its_judge_and_a_hooks_review_are_shown(
    host, hook, user, model, gate, git
):
    await host.ask("From yesterday")
    async with watching(user) as until:
        await host.ask("Elsewhere", cwd=str(user.home))
        model.script(run("cat notes.txt"), gate.say("첫 줄\nhalf\x1b[2J", " and the rest"))
        turn = await host.start("Why?", model="gpt-5.5", effort="high")
        short = turn["discussionId"][-8:]
        assert (await until("[2J")).replace(short, "ID").splitlines() == [
            "ID Caller:",
            "ID | Why?",
            "ID Codex (gpt-5.5, high):",
            "ID   Ran: cat notes.txt",
            "ID | 첫 줄",
            "ID | half\ufffd[2J",
        ]
        gate.set()
        assert await until("out.\n") == f" and the rest\n{short}   Done. Tokens: 200 in, 20 out.\n"
        await host.ask("Too quick to be seen running", after=turn)
        assert "| echo: Too quick" in await until("Done.")

        judging = Gate()
        points = [{"point": "Rounding", "status": "open"}]
        judged = json.dumps({"points": points, "recommendation": "Go up."})
        model.script(judging.say(judged[:40], judged[40:]))
        await host.call("discussion_conclude", discussionId=turn["discussionId"])
        assert f"Judge {short}." in await until("Writing: Rounding")
        judging.set()
        assert "Recommendation: Go up." in await until("Done.")

        hook(PROMPT)
        write(user.project / "a.py", "a\n")
        model.script(reports(finding(path="a.py", line=1)))
        hook(STOP)
        review = await until("Done.")
        assert ["Reviewer (" in review, "Off by one" in review, "{" in review] == [
            True,
            True,
            False,
        ]
    assert len(model.requests) == 7


@pytest.mark.slow
async def test_a_running_turn_is_joined_and_its_servers_death_is_shown(host, user, stalled):
    await stalled(host)
    async with watching(user) as until:
        await until("| half")
        host.process.kill()
        await until("connectionLost")


@pytest.mark.slow
async def test_a_screen_shows_two_growing_answers_at_once(host, user, model, gate):
    model.script(gate.say("**One**", " ends."), gate.say("**Two**", " ends."))
    await host.start()
    await host.start()
    screen = ""
    command = ["timeout", "--foreground", "--signal=INT", "6", COMMAND, "watch"]
    for piece in drawn_by(command, user.env, user.project):
        screen += piece.decode(errors="replace")
        if "One" in screen and "Two" in screen:
            gate.set()
    assert (screen.count("Done."), "**" in screen) == (2, False)


def watched(name, text, is_running):
    activity = Activity(phase="answering", elapsed_ms=0, quiet_ms=0, detail="")
    chunk = Chunk(id=name, turn_id=name, role="assistant", text=text, text_offset=0, complete=False)
    turn = WholeTurn(
        discussion_id=name,
        turn_id=name,
        status="inProgress" if is_running else "completed",
        model="m",
        effort=None,
        thread_defaults=ModelAndEffort(model=None, effort=None),
        activity=activity if is_running else None,
        messages=[chunk],
    )
    return WatchedTurn(turn, "Codex", None, [])


@pytest.mark.parametrize("seed", range(20))
def test_answers_that_stream_together_keep_their_lines_whole(seed):
    chance, printed = random.Random(seed), []
    pipe = WatchPipe(printed.append)
    answers = {name: "".join(f"line {n} of {name}\n" for n in range(20)) for name in "abc"}
    ends = dict.fromkeys(answers, 0)
    while ends:
        ends = {name: end + chance.randint(1, 30) for name, end in ends.items()}
        running = [name for name in ends if ends[name] < len(answers[name])]
        pipe.show([watched(name, answers[name][: ends[name]], name in running) for name in ends])
        ends = {name: ends[name] for name in running}
    lines = "".join(printed).splitlines(keepends=True)
    for name, answer in answers.items():
        assert "".join(line[4:] for line in lines if line.startswith(f"{name} | ")) == answer
