"""Each host's names for its events, and the form of a hook's answer there."""

from dataclasses import dataclass

from codex_discussion_mcp.base.wire import Json

OUR_SECONDS = 840  # The longest that a review takes, by default.
STOPPING_SECONDS = 60  # The host waits so much longer, for Codex to stop.
PROMPT_SECONDS = 60


@dataclass(frozen=True)
class HookHost:
    prompt_event: str
    stop_event: str
    tool_event: str
    plan_tool: str
    time_unit: float  # Of its timeouts, in seconds.
    last_message: str  # The field of a stop event that has what the agent said.
    status_key: str  # Of the text in an entry that the host shows while the hook runs.

    def sending_back(self, event: str, text: str) -> Json:
        if self is GEMINI:
            return {"decision": "deny", "reason": text}
        # For Stop, "decision": "block" would show the user an error.
        denial = {"permissionDecision": "deny", "permissionDecisionReason": text}
        answer = {"additionalContext": text} if event == self.stop_event else denial
        return {"hookSpecificOutput": {"hookEventName": event, **answer}}


CLAUDE = HookHost(
    "UserPromptSubmit",
    "Stop",
    "PreToolUse",
    "ExitPlanMode",
    1,
    "last_assistant_message",
    "statusMessage",
)
GEMINI = HookHost(
    "BeforeAgent", "AfterAgent", "BeforeTool", "exit_plan_mode", 0.001, "prompt_response", "name"
)
HOOK_HOSTS = {"claude": CLAUDE, "gemini": GEMINI}
