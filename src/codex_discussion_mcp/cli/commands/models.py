"""`models`: lists each model with its reasoning efforts, and then the account's rate limits.

A star marks the default model, and each model's default effort.
"""

from argparse import Namespace

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import ModelResult
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    async def show(session: terminal.Terminal) -> int:
        listed = await session.api.models(requests.ListModels.parse({}), session.caller)
        for model in listed.models:
            terminal.say_safely(_row(model))
        # The limits go to stderr, so that a script can read one model from each line of stdout.
        for limit in [listed.rate_limits, *listed.other_rate_limits]:
            if limit:
                terminal.tell(limit.as_text())
        return 0

    return terminal.run(settings, show)


def _row(model: ModelResult) -> str:
    default = model.default_reasoning_effort
    supported = [effort.reasoning_effort for effort in model.supported_reasoning_efforts]
    efforts = []
    for effort in dict.fromkeys([*supported, default]):
        if effort:
            efforts.append(_starred(effort, effort == default))
    name = _starred(model.model, model.is_default)
    shown = " ".join(efforts) or "any effort"
    return f"{name:24} {shown}"


def _starred(name: str, is_default: bool) -> str:
    return f"{name}*" if is_default else name
