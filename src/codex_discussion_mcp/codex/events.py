"""What Codex reports while a turn runs. Notifications that are not named here are ignored."""

from contextlib import suppress
from dataclasses import dataclass

from codex_discussion_mcp.codex.items import Item, note, parse_item
from codex_discussion_mcp.codex.refusals import is_harmless
from codex_discussion_mcp.codex.values import CodexTurn, RateLimits, TokenUsage, TurnError
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import MALFORMED, Json

# We ask Codex not to send these. A command may print gigabytes.
UNWANTED = [
    "item/commandExecution/outputDelta",
    "item/fileChange/outputDelta",
    "item/fileChange/patchUpdated",
    "turn/diff/updated",
    "thread/status/changed",
]


@dataclass(frozen=True, slots=True)
class Began:
    """From now on the turn can be interrupted."""


@dataclass(frozen=True, slots=True)
class ItemSeen:
    item: Item
    finished: bool


@dataclass(frozen=True, slots=True)
class TextAdded:
    item_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Working:
    """A sign of life whose content we never show: reasoning, or an item of no known kind."""

    reasoning: bool


@dataclass(frozen=True, slots=True)
class ToolCalled:
    """The model calls one of our tools. The turn waits for the answer."""

    request_id: object
    name: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class Retrying:
    reason: str


@dataclass(frozen=True, slots=True)
class Warned:
    text: str


@dataclass(frozen=True, slots=True)
class Failed:
    """Part of the turn failed. Its end may still say `completed`."""

    reason: str


@dataclass(frozen=True, slots=True)
class Ended:
    record: CodexTurn


@dataclass(frozen=True, slots=True)
class Disconnected:
    """Not from Codex: its process is gone."""

    reason: DiscussionError


Event = (
    Began
    | ItemSeen
    | TextAdded
    | Working
    | TokenUsage
    | RateLimits
    | ToolCalled
    | Retrying
    | Warned
    | Failed
    | Ended
    | Disconnected
)


@dataclass(frozen=True, slots=True)
class Notice:
    """An event and its address. No id means any thread, or any turn."""

    event: Event
    thread_id: str | None = None
    turn_id: str | None = None


def parse_notice(method: str, params: Json) -> Notice | None:
    """Raises for a malformed event that a turn cannot do without, and drops any other."""
    event = _essential(method, params)
    with suppress(*MALFORMED):
        event = event or _optional(method, params)
    if event is None:
        return None
    turn_id = params["turn"]["id"] if isinstance(event, Began | Ended) else params.get("turnId")
    return Notice(event, params.get("threadId"), turn_id)


def _essential(method: str, params: Json) -> Event | None:
    match method:
        case "item/agentMessage/delta":
            return TextAdded(params["itemId"], str(params["delta"]))
        case "item/started" | "item/completed":
            if item := parse_item(params["item"]):
                return ItemSeen(item, finished=method == "item/completed")
            return Working(reasoning=params["item"].get("type") == "reasoning")
        case "item/tool/call":
            arguments = params["arguments"] if isinstance(params["arguments"], dict) else {}
            return ToolCalled(params["requestId"], params["tool"], arguments)
        case "turn/started":
            return Began()
        case "turn/completed":
            return Ended(CodexTurn.model_validate(params["turn"]))
        case "error" if params["willRetry"]:  # It withdraws a half message.
            return Retrying(TurnError.model_validate(params["error"]).reason)
    return None


def _optional(method: str, params: Json) -> Event | None:
    match method:
        case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta":
            return Working(reasoning=True)
        case "turn/plan/updated":
            steps = "; ".join(step["step"] for step in params["plan"])
            return ItemSeen(note(f"plan-{hash(steps):x}", f"Plan: {steps}"), finished=True)
        case "thread/tokenUsage/updated":
            return TokenUsage.model_validate(params["tokenUsage"])
        case "account/rateLimits/updated":
            return RateLimits.model_validate(params["rateLimits"])
        case "warning" | "guardianWarning":
            return _warning(params["message"])
        case "configWarning":
            return _warning(" ".join(filter(None, [params["summary"], params.get("details")])))
        case "error":
            return Failed(TurnError.model_validate(params["error"]).reason)
        case "model/rerouted":
            return Warned(f"The provider used {params['toModel']}, not {params['fromModel']}.")
    return None


def _warning(text: str) -> Warned | None:
    return None if is_harmless(text) else Warned(text)
