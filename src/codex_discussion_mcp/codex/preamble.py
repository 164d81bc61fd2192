"""Settings that shorten Codex's preamble, to save tokens.

The preamble is the instructions and tool descriptions that Codex sends to the model with every
request. Codex writes it for an agent that edits code, so much of it is of no use in a discussion.
See "Tokens" in docs/performance.md.
"""

from codex_discussion_mcp.util.wire import Json

FOR_EVERY_THREAD: Json = {
    # Our own instructions cover the environment and the permissions. Codex's text about them names
    # every hidden file, and has a random path, so it would be sent again at each resume.
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "include_collaboration_mode_instructions": False,
    # Codex bundles skills such as image generation. The user's own skills stay on.
    "skills.bundled.enabled": False,
    "features.sleep_tool": False,
    # When a tool call lasts longer than this, the model must spend another request to wait for it.
    # Our tools that run tests can take minutes.
    "features.code_mode.default_exec_yield_time_ms": 600_000,
}
# Reviews and judges get no web search and no tool for questions. Codex's own review has neither.
FOR_A_REVIEWER: Json = {
    "web_search": "disabled",
    "tools.experimental_request_user_input.enabled": False,
}
