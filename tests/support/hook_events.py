"""What Claude Code sends to a hook."""

PROMPT = {"hook_event_name": "UserPromptSubmit", "prompt_id": "1", "prompt": "Do it."}
STOP = {"hook_event_name": "Stop"}


def plan(text):
    return {
        "hook_event_name": "PreToolUse",
        "tool_name": "ExitPlanMode",
        "tool_input": {"plan": text},
    }


def said_in(answer, host):
    """What a hook's answer tells the agent, and what it tells the user."""
    inner = answer if host == "gemini" else answer.get("hookSpecificOutput", {})
    fields = ("additionalContext", "permissionDecisionReason", "reason")
    return "".join(inner.get(name, "") for name in fields), answer.get("systemMessage", "")
