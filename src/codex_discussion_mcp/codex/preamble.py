"""The settings that take parts out of Codex's preamble, which is sent with every request.

Codex writes that preamble for an agent that edits code. See "Tokens" in docs/performance.md.
"""

from codex_discussion_mcp.util.wire import Json

FOR_EVERY_THREAD: Json = {
    # Our instructions say what these two would. Codex's text names every hidden file, and has a
    # random path that is sent again at each resume.
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "include_collaboration_mode_instructions": False,
    "skills.bundled.enabled": False,  # Such as making images. The user's own skills stay.
    "features.sleep_tool": False,
    # A replay can take minutes. After this time the model must spend a request on waiting.
    "features.code_mode.default_exec_yield_time_ms": 600_000,
}
# Codex's own review leaves these out too.
FOR_A_REVIEWER: Json = {
    "web_search": "disabled",
    "tools.experimental_request_user_input.enabled": False,
}
