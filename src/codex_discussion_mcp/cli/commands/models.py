"""`models`: each model with its efforts. A star marks a default. The rate limits follow."""

from argparse import Namespace

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    async def show(session: terminal.Terminal) -> int:
        listed = await session.api.models(requests.ListModels.parse({}), session.caller)
        for model in listed.models:
            default = model.default_reasoning_effort
            known = [effort.reasoning_effort for effort in model.supported_reasoning_efforts]
            efforts = filter(None, dict.fromkeys([*known, default]))
            shown = " ".join(_starred(effort, effort == default) for effort in efforts)
            terminal.say_safely(
                f"{_starred(model.model, model.is_default):24} {shown or 'any effort'}"
            )
        for limit in filter(None, [listed.rate_limits, *listed.other_rate_limits]):
            # On stderr, so that a script still reads one model from each line.
            terminal.tell(limit.as_text())
        return 0

    return terminal.run(settings, show)


def _starred(name: str, is_default: bool) -> str:
    return f"{name}*" if is_default else name
