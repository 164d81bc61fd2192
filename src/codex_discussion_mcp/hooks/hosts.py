"""How Claude Code and Gemini CLI differ for a hook: their events, tools and answer formats."""

from dataclasses import dataclass

from codex_discussion_mcp.util.wire import Json

DEFAULT_REVIEW_SECONDS = 840  # The default of `--timeout`, which limits a review.
STOPPING_SECONDS = 60  # The host's timeout is this much longer than ours, so that Codex can stop.
PROMPT_SECONDS = 60  # The host's timeout for the hooks that run no review, such as a prompt's.
SESSION_END = "SessionEnd"  # Both hosts have this name for the event.
# The exit status with which a detached hook asks to wake the agent. Claude Code wakes it at the
# status 2, which a failed command can also have. The installed shell line turns only 75 into 2.
WAKE_STATUS = 75
# Matches this server's own tools in either host, such as "mcp__codex-discussion__discussion_reply".
_OUR_TOOLS = "mcp_.*codex.discussion.*"


@dataclass(frozen=True)
class HookHost:
    """One host's names for its hook events, their fields, and its tools."""

    prompt_event: str
    stop_event: str
    tool_event: str  # The event before a tool call.
    plan_tool: str  # The tool with which the agent presents a plan.
    time_unit: float  # The unit of timeouts in the host's settings, in seconds.
    last_message: str  # The field of a stop event that has the agent's last message.
    status_key: str  # The key in a hook's settings for the text that is shown while the hook runs.
    call_end_events: tuple[str, ...]  # The events after a tool call. A success sends the first.
    editing_tools: tuple[str, ...]  # The tools that write one file, which their arguments name.
    # A regular expression for the tools that change no file. Starting a subagent is among them,
    # since its calls have events of their own. Any tool that is neither an editing tool nor
    # harmless may change any file, so the files are compared before and after its call.
    harmless_tools: str

    def matcher(self, *, with_editing_tools: bool) -> str:
        """Return a regular expression for the tools whose calls start our hook.

        The expression matches every name except those that it lists, as in `^(?!(Read|Grep)$).*`.
        """
        left_out = [self.harmless_tools]
        if not with_editing_tools:
            left_out += self.editing_tools
        return f"^(?!({'|'.join(left_out)})$).*"

    def sending_back(self, event: str, text: str) -> Json:
        """Return the hook's answer that refuses a stop or a plan, and gives `text` to the agent."""
        if self is GEMINI:
            return {"decision": "deny", "reason": text}
        if event == self.stop_event:
            # "decision": "block" would also work, but Claude Code shows that as a hook's error.
            answer = {"additionalContext": text}
        else:
            answer = {"permissionDecision": "deny", "permissionDecisionReason": text}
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
