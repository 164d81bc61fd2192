"""Drives the real server as an MCP client, and prints each step."""

import argparse
import asyncio
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from mcp import Client

import real
import sample
from client import call, check, connect, ended, take_turn
from scratch import Scratch
from scripted_model import ScriptedModel, run, say


async def scripted_discussion(command: list[str], folder: Path) -> None:
    print("The server and Codex are real. The model is scripted: no login, no inference.")
    word = secrets.token_hex(4)
    with ScriptedModel() as model:
        user = Scratch(folder, model.url)
        notes = user.project / "notes.txt"
        notes.write_text(word)
        model.script(
            run("cat notes.txt"),
            say(lambda request: f"notes.txt:1 says: {request.command_output}"),
            run("echo changed > notes.txt"),
            say(lambda request: f"I could not: {request.command_output}"),
        )
        async with connect(command, user.env, user.project) as client:
            first = await take_turn(client, "discussion_start", "What does notes.txt say?")
            check(word in first["answer"], "Codex read the project")
            check(first["evidence"]["filesRead"] == ["notes.txt"], "the evidence names the file")
            second = await take_turn(
                client, "discussion_reply", "Overwrite it.", discussionId=first["discussionId"]
            )
            check(first["answer"] in model.requests[-1].texts("assistant"), "turn 2 saw turn 1")
            check("notes.txt" in second["answer"], "the write was tried")
            check(notes.read_text() == word, "the write was refused")
            await scripted_masking(client, model, user)
            await scripted_argument(client, model)
            await scripted_proof(client, model, user)
            await scripted_miss(client, model, user)


async def scripted_masking(client: Client, model: ScriptedModel, user: Scratch) -> None:
    key = f"ghp_{secrets.token_hex(18)}"
    log = user.project / "deploy.log"
    log.write_text(f"Logging in with {key}")
    model.script(run("cat deploy.log"), say(lambda request: f"It says: {request.command_output}"))
    turn = await take_turn(client, "discussion_start", "What does deploy.log say?")
    check("[masked GitHub token]" in turn["answer"], "the made-up key in it was masked")
    check(key not in str(model.requests), "the model never got that key")
    log.unlink()


async def scripted_argument(client: Client, model: ScriptedModel) -> None:
    model.script(say(sample.OWN_VIEW), say(sample.GIVING_WAY), say(sample.CONCLUSION))
    asked = len(model.requests)
    turn = await take_turn(client, "discussion_start", sample.QUESTION, position=sample.POSITION)
    print(f"  Before it heard the position: {turn['independentAnswer']}")
    heard = [sample.POSITION in str(request.body) for request in model.requests[asked:]]
    check(heard == [False, True], "the position was sent only after the first answer")
    print("> Conclude.")
    judged = await ended(
        client, await call(client, "discussion_conclude", discussionId=turn["discussionId"])
    )
    check(sample.OWN_VIEW in model.requests[-1].question, "a fresh thread got the argument")
    check(judged["conclusion"]["points"][0]["by"] == "codex", "its conclusion names the side")


async def scripted_proof(client: Client, model: ScriptedModel, user: Scratch) -> None:
    subprocess.run(["git", "init", "--quiet"], cwd=user.project, env=user.env, check=True)
    (script := user.project / "pages.sh").write_text(sample.FAULTY)
    model.script(*sample.REVIEW)
    print("> Review the change, and prove what you find.")
    review = await ended(client, await call(client, "discussion_review", prove=True))
    (finding,) = review["review"]["findings"]
    check(finding["proof"]["status"] == "proven", "the server saw it fail, and pass with the fix")
    check(script.read_text() == sample.FAULTY, "the project was left as it is")
    script.write_text(sample.FIXED)
    recheck = await call(client, "discussion_recheck", discussionId=review["discussionId"])
    check(recheck["findings"][0]["status"] == "passes", "a recheck sees our own fix work")


async def scripted_miss(client: Client, model: ScriptedModel, user: Scratch) -> None:
    (user.project / "test_pages.sh").write_text(sample.TEST)
    identity = ["-c", "user.name=smoke", "-c", "user.email=smoke@example.invalid"]
    for words in (["add", "."], [*identity, "commit", "--quiet", "--message=Count pages"]):
        subprocess.run(["git", *words], cwd=user.project, env=user.env, check=True)
    (user.project / "pages.sh").write_text(sample.FAULTY)
    model.script(sample.MISS)
    print("> Review the change, and run the tests.")
    turn = await call(client, "discussion_review", testCommand="sh test_pages.sh")
    review = (await ended(client, turn))["review"]
    check(review["tests"]["status"] == "broken", "the server saw that the change breaks a test")
    check(review["verdict"] == "findings", "that is a finding, although the review missed it")
    (user.project / "test_pages.sh").write_text("exit 0\n" + sample.TEST)
    model.script(sample.MISS)
    print("> Switch the failing test off, and review again.")
    turn = await call(client, "discussion_review", testCommand="sh test_pages.sh")
    review = (await ended(client, turn))["review"]
    check(review["tests"]["status"] == "broken", "the old test, on the new code, catches that")


async def smoke(options: argparse.Namespace, folder: Path) -> None:
    command = options.server or [sys.executable, "-I", "-m", "codex_discussion_mcp"]
    if not (options.inference or options.models_only):
        await scripted_discussion(command, folder)
        return
    if options.inference:
        turns = "four" if options.review else "two"
        print(f"This runs {turns} short turns on your own Codex login, and uses your quota.")
    async with connect(command, os.environ, folder) as client:
        if options.models_only:
            await real.list_models(client)
            return
        lowest_effort = await real.lowest_effort(client, options.model)
        effort = options.effort or lowest_effort
        await real.discuss(client, options.model, effort)
        if options.review:
            await real.review(client, folder, options.model, effort)


def causes(error: BaseException) -> list[str]:
    if isinstance(error, BaseExceptionGroup):
        return [cause for inner in error.exceptions for cause in causes(inner)]
    return [str(error) or repr(error)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="smoke", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--models-only", action="store_true", help="list your Codex's catalog")
    mode.add_argument("--inference", action="store_true", help="two real turns; uses quota")
    parser.add_argument("--review", action="store_true", help="with --inference: a review too")
    parser.add_argument("--model", help="with --inference (default: the default model)")
    parser.add_argument("--effort", help="with --inference (default: the model's lowest)")
    parser.add_argument("--server", nargs=argparse.REMAINDER, help="another server command to try")
    options = parser.parse_args()
    if (options.review or options.model or options.effort) and not options.inference:
        parser.error("--review, --model and --effort go with --inference")
    try:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(smoke(options, Path(folder)))
    except Exception as error:
        sys.exit(f"FAILED: {'; '.join(causes(error))}")
    print("PASSED")


if __name__ == "__main__":
    main()
