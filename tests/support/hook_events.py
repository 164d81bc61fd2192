"""What Claude Code sends to a hook."""

PROMPT = {"hook_event_name": "UserPromptSubmit", "prompt_id": "1", "prompt": "Do it."}
STOP = {"hook_event_name": "Stop"}


def plan(text):
    return {
        "hook_event_name": "PreToolUse",
        "tool_name": "ExitPlanMode",
        "tool_input": {"plan": text},
    }
