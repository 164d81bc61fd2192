"""Each host's names for its events, and the form of a hook's answer there."""

from dataclasses import dataclass

from codex_discussion_mcp.util.wire import Json

OUR_SECONDS = 840  # The longest that a review takes, by default.
STOPPING_SECONDS = 60  # The host waits so much longer, for Codex to stop.
PROMPT_SECONDS = 60
SESSION_END = "SessionEnd"
WAKE_STATUS = 75  # The installed shell command turns it into the 2 that wakes the agent.
_OUR_TOOLS = "mcp_.*codex.discussion.*"


@dataclass(frozen=True)
class HookHost:
    prompt_event: str
    stop_event: str
    tool_event: str
    plan_tool: str
    time_unit: float  # Of its timeouts, in seconds.
    last_message: str  # The field of a stop event that has what the agent said.
    status_key: str  # Of the text in an entry that the host shows while the hook runs.
    call_end_events: tuple[str, ...]
    # Any other tool may change any file, so the files are compared before and after its call.
    editing_tools: tuple[str, ...]  # Each call names the one file that it writes.
    harmless_tools: str  # A pattern. A subagent's own calls have events of their own.

    def matcher(self, *, with_editing_tools: bool) -> str:
        left_out = [self.harmless_tools, *(() if with_editing_tools else self.editing_tools)]
        return f"^(?!({'|'.join(left_out)})$).*"

    def sending_back(self, event: str, text: str) -> Json:
        if self is GEMINI:
            return {"decision": "deny", "reason": text}
        # For Stop, "decision": "block" would show the user an error.
        denial = {"permissionDecision": "deny", "permissionDecisionReason": text}
        answer = {"additionalContext": text} if event == self.stop_event else denial
        return {"hookSpecificOutput": {"hookEventName": event, **answer}}


CLAUDE = HookHost(
    prompt_event="UserPromptSubmit",
    stop_event="Stop",
    tool_event="PreToolUse",
    plan_tool="ExitPlanMode",
    time_unit=1,
    last_message="last_assistant_message",
    status_key="statusMessage",
    call_end_events=("PostToolUse", "PostToolUseFailure"),
    editing_tools=("Edit", "MultiEdit", "Write", "NotebookEdit"),
    harmless_tools="Read|Grep|Glob|LS|WebFetch|WebSearch|TodoWrite|ToolSearch|AskUserQuestion"
    f"|(Enter|Exit)PlanMode|Agent|Task(Create|Get|List|Output|Update)?|{_OUR_TOOLS}",
)
GEMINI = HookHost(
    prompt_event="BeforeAgent",
    stop_event="AfterAgent",
    tool_event="BeforeTool",
    plan_tool="exit_plan_mode",
    time_unit=0.001,
    last_message="prompt_response",
    status_key="name",
    call_end_events=("AfterTool",),
    editing_tools=("replace", "write_file"),
    harmless_tools="read_file|read_many_files|list_directory|glob|grep_search|search_file_content"
    f"|web_fetch|google_web_search|write_todos|ask_user|(enter|exit)_plan_mode|{_OUR_TOOLS}",
)
HOOK_HOSTS = {"claude": CLAUDE, "gemini": GEMINI}
