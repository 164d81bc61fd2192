"""The tools `codex` and `codex-reply`, which `--compat` serves instead of the usual ones.

These are the tools of `codex mcp-server`, a command that Codex has removed, so a setup that was
written for it keeps working. Each call becomes an ordinary discussion, with the same read-only
sandbox and privacy rules. Arguments that would loosen those are refused.
"""

import json
import math
import os
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.arguments import Arguments, Name, Text
from codex_discussion_mcp.api.entry import Api, Started
from codex_discussion_mcp.api.results import INTERNAL, Answer, Failure, Result, Waited
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.codex.values import ThreadOverrides
from codex_discussion_mcp.server.tools import TAKES_A_TURN, Tool
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.values import dump
from codex_discussion_mcp.util.wire import Json, encode

INSTRUCTIONS = """\
Ask OpenAI Codex with `codex`, and go on with `codex-reply`. It reads the project and can change \
nothing. It cannot see your conversation, so the prompt must carry the context."""
MAX_OVERRIDES_BYTES = 60_000
# The keys of the argument `config` that are passed on to Codex as they are.
_PASSED_ON = ("model_reasoning_summary", "model_verbosity", "service_tier", "compact_prompt")
# Accepts an object that a host has sent as a string of JSON.
_FROM_TEXT = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)


class CompatAsk(Arguments):
    prompt: Text = Field(description="The question, with its context.")
    model: Name | None = Field(None, description="Default: as in Codex's config.")
    cwd: str = Field(".", description="The project. May be relative to the server's folder.")
    sandbox: Name = Field("read-only", description="Only `read-only`.")
    approval_policy: Name | None = Field(
        None, alias="approval-policy", description="Any. Every request for approval is declined."
    )
    config: Annotated[Json, _FROM_TEXT, WithJsonSchema({"type": "object"})] = Field(
        {}, description=f"May set model, model_reasoning_effort, {', '.join(_PASSED_ON)}."
    )
    developer_instructions: Text | None = Field(
        None, alias="developer-instructions", description="Sent in the developer's role."
    )
    base_instructions: Text | None = Field(
        None, alias="base-instructions", description="Replaces Codex's own instructions."
    )
    compact_prompt: Text | None = Field(
        None, alias="compact-prompt", description="Used when the context is summarised."
    )
    profile: Name | None = Field(None, description="Not supported. Give model and config.")

    @property
    def needs_a_project(self) -> bool:
        return self.cwd == "."


class CompatReply(Arguments):
    prompt: Text = Field(description="The next message.")
    thread_id: Name | None = Field(None, description="From `codex`. Required.")
    conversation_id: Name | None = Field(None, description="The older name of threadId.")


@dataclass(frozen=True, kw_only=True)
class CompatResult(Result):
    """A result in the form of `codex mcp-server`, whose text block is `content` alone."""

    thread_id: str
    content: str
    warnings: list[str] = field(default_factory=list)
    is_error: bool = field(default=False, metadata=INTERNAL)


async def _ask(api: Api, ask: CompatAsk, caller: Caller) -> CompatResult:
    """Run the tool `codex`: start a discussion, and wait for its first answer."""
    config = dict(ask.config)
    _require_read_only("sandbox", ask.sandbox)
    _require_read_only("sandbox_mode", config.pop("sandbox_mode", None))
    if ask.profile:
        raise invalid(
            f"profile: {ask.profile!r} is not supported. Use the arguments model and config."
        )
    config.pop("approval_policy", None)  # Every request for approval is declined anyway.
    cwd = None
    if ask.cwd != ".":
        cwd = str(api.settings.folder() / os.path.expanduser(ask.cwd))
    arguments = {
        "message": ask.prompt,
        "model": config.pop("model", None),
        "effort": config.pop("model_reasoning_effort", None),
        "cwd": cwd,
        "wait": True,
    }
    if ask.model:
        arguments["model"] = ask.model
    refused = [key[:60] for key in config if key not in _PASSED_ON]
    if refused:
        raise invalid(f"config: {', '.join(refused[:5])} cannot be set here. Leave it out.")
    if ask.compact_prompt:
        config["compact_prompt"] = ask.compact_prompt
    overrides = ThreadOverrides(
        developer_instructions=ask.developer_instructions,
        base_instructions=ask.base_instructions,
        config=config,
    )
    if len(encode(dump(overrides))) > MAX_OVERRIDES_BYTES:
        raise invalid(
            f"The instructions are over {MAX_OVERRIDES_BYTES:,} bytes. Move some to prompt."
        )
    request = requests.Start.parse(arguments)
    return _result_of(await api.start(request, _without_timeout(caller), overrides))


def _require_read_only(argument_name: str, mode: object) -> None:
    if mode not in (None, "read-only"):
        raise invalid(f"{argument_name}: {mode!r} is refused. This server runs Codex read-only.")


async def _reply(api: Api, reply: CompatReply, caller: Caller) -> CompatResult:
    """Run the tool `codex-reply`: continue a discussion, and wait for the answer."""
    thread_id = reply.thread_id or reply.conversation_id
    if not thread_id:
        raise invalid("threadId is required.")
    request = requests.Reply.parse(
        {"discussionId": thread_id, "message": reply.prompt, "wait": True}
    )
    return _result_of(await api.reply(request, _without_timeout(caller)))


def _without_timeout(caller: Caller) -> Caller:
    """Return a caller that waits for the whole answer, since no tool here can fetch it later."""
    return replace(caller, max_wait=math.inf, takes_pages=False, takes_questions=False)


def _result_of(started: Started) -> CompatResult:
    """Convert a turn that has ended. An incomplete or empty answer becomes an error."""
    assert isinstance(started, Waited), "it was begun with `wait`"
    (result,) = started.results
    assert isinstance(result, Answer), "a wait without a timeout sees the end"
    converted = CompatResult(
        thread_id=result.discussion_id, content=result.answer, warnings=result.warnings
    )
    if result.status != "completed":
        content = f"{result.ending}\n\n{result.answer}".strip()
        return replace(converted, content=content, is_error=True)
    if not result.answer:
        return replace(converted, content=" ".join(result.warnings), is_error=True)
    return converted


def error_result(failure: Failure) -> CompatResult:
    """Convert a failed call to the form of `codex mcp-server`."""
    error = failure.error
    thread_id = str(error.details.get("discussionId", ""))
    return CompatResult(
        thread_id=thread_id, content=f"{error.code}: {error.message}", is_error=True
    )


_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {"threadId": {"type": "string"}, "content": {"type": "string"}},
    "required": ["threadId", "content"],
}
TOOLS = {
    "codex": Tool(
        "Codex",
        "Ask Codex, in a new read-only session. Blocks until it has answered.",
        TAKES_A_TURN,
        CompatAsk,
        _ask,
        _OUTPUT_SCHEMA,
    ),
    "codex-reply": Tool(
        "Codex Reply",
        "Continue a session, also one from an earlier day. Blocks until Codex has answered.",
        TAKES_A_TURN,
        CompatReply,
        _reply,
        _OUTPUT_SCHEMA,
    ),
}
