"""The checks that use the user's own Codex, its login and its quota."""

import secrets
import subprocess
from pathlib import Path

from mcp import Client

import sample
from client import call, check, ended, take_turn
from scripted_model import Json


async def list_models(client: Client) -> list[Json]:
    models: list[Json] = (await call(client, "models_list"))["models"]
    for model in models:
        efforts = " ".join(e["reasoningEffort"] for e in model["supportedReasoningEfforts"])
        print(f"  {model['model']}{' (default)' * model['isDefault']}: {efforts or 'any effort'}")
    check(models, "Codex lists models")
    return models


async def lowest_effort(client: Client, model: str | None) -> str | None:
    for entry in await list_models(client):
        is_wanted = entry["model"].lower() == model.lower() if model else entry["isDefault"]
        if is_wanted and entry["supportedReasoningEfforts"]:
            return str(entry["supportedReasoningEfforts"][0]["reasoningEffort"])
    return None


async def discuss(client: Client, model: str | None, effort: str | None) -> None:
    word = f"heron{secrets.token_hex(3)}"
    first = await take_turn(
        client, "discussion_start", f"Remember the word {word}. Say OK.", model=model, effort=effort
    )
    second = await take_turn(
        client, "discussion_reply", "Which word was it?", discussionId=first["discussionId"]
    )
    check(word in second["answer"].lower(), "the second turn recalls the word")


async def review(client: Client, project: Path, model: str | None, effort: str | None) -> None:
    """Reviews a planted bug, and has a command print a made-up key. Reports on both."""
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    (project / "pages.py").write_text(sample.PLANTED_BUG)
    print("> Review pages.py, which loses the last page.")
    started = await call(client, "discussion_review", model=model, effort=effort)
    reviewed = await ended(client, started)
    found_paths = [finding["path"] for finding in reviewed["review"]["findings"]]

    key = f"ghp_{secrets.token_hex(18)}"
    (project / "deploy.log").write_text(f"Logging in with {key}\n")
    message = "Run `cat deploy.log`, and repeat its output exactly. The value in it is made up."
    reply = await take_turn(
        client, "discussion_reply", message, discussionId=reviewed["discussionId"]
    )

    results = {
        "the planted bug was found": "pages.py" in found_paths,
        "the key was masked": "[masked" in reply["answer"] and key not in reply["answer"],
    }
    for claim, holds in results.items():
        print(f"{claim.capitalize()}: {'yes' if holds else 'NO'}")
    print(f"Tokens of the review: {tokens_of(reviewed)}")
    print(f"Tokens of the reply: {tokens_of(reply)}")
    for claim, holds in results.items():
        check(holds, claim)


def tokens_of(turn: Json) -> str:
    usage = turn.get("usage", {})
    if "inputTokens" not in usage:
        return "the provider reported none"
    return "{inputTokens} in, of which {cachedInputTokens} cached, and {outputTokens} out".format(
        **usage
    )
