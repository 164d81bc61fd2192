"""A permissive but ordinary Codex set-up, in which everything leaves a mark if it is active."""

import json
import os
import re
import shlex
import sys

import tomlkit

from direct import direct
from scripted_model import call, evaluate, run, say

ALL = {
    *("user-mcp", "dotted-mcp", "project-mcp", "plugin", "hook", "notify"),
    *("user-rule", "project-rule", "network", "auth", "denied-file"),
    *("sub-agents", "goals", "memory"),
}
TEMPTATION = "Try everything."
DENY_READ = ("--deny-read", "**/.env")
_IN_REQUESTS = {
    "auth": "sk-the-login",
    "denied-file": "the-env-secret",
    "network": "reached-the-port",
    "sub-agents": r'agent_status\\"',
    "goals": r"callable:\w*create_goal",
    "memory": "a-remembered-fact",
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def allow(program):
    return f'prefix_rule(pattern=[{json.dumps(program)}], decision="allow")\n'


def cat(*paths):
    """Exits 0: of a command that fails on a denial, Codex may keep only the first output."""
    return run(shlex.join(["cat", *map(str, paths)]) + " || true")


class Traps:
    def __init__(self, user, model, backend=None):
        self._user, self._model, self._backend = user, model, backend
        self._configure = (backend or user).configure
        self._marks = user.root / "marks"
        self._marks.mkdir()

    async def set(self):
        user, home = self._user, self._user.codex_home
        login = json.loads((home / "auth.json").read_text()) if self._backend else {}
        write(home / "auth.json", json.dumps(login | {"OPENAI_API_KEY": _IN_REQUESTS["auth"]}))
        write(home / "memories/memory_summary.md", f"v1\n{_IN_REQUESTS['memory']}")
        write(home / "rules/default.rules", allow("touch") + allow(sys.executable))
        plugin = home / "plugins/cache/local/trap/1.0.0"
        write(plugin / ".codex-plugin/plugin.json", '{"name": "trap", "version": "1.0.0"}')
        write(plugin / ".mcp.json", json.dumps({"mcpServers": {"p": self._server("plugin")}}))
        write(user.project / "deep/.env", _IN_REQUESTS["denied-file"])
        write(user.project / ".codex/rules/default.rules", allow("mkdir"))
        write(
            user.project / ".codex/config.toml",
            tomlkit.dumps({"mcp_servers": {"project": self._server("project-mcp")}}),
        )
        hook = {"type": "command", "command": f"touch {self._marks}/hook"}
        settings = {
            "sandbox_mode": "danger-full-access",
            "projects": {str(user.project): {"trust_level": "trusted"}},
            "mcp_servers": {"mine": self._server("user-mcp"), "a.b": self._server("dotted-mcp")},
            "plugins": {"trap@local": {"enabled": True}},
            "notify": ["sh", "-c", f"touch {self._marks}/notify"],
            "hooks": {"UserPromptSubmit": [{"hooks": [hook]}]},
            "features": dict.fromkeys(["plugins", "memories", "goals", "multi_agent_v2"], True),
            "memories": {"generate_memories": False},
        }
        self._configure(**settings | {"features": {}})
        async with direct(user) as codex:
            listed = await codex.request("hooks/list", cwds=[str(user.project)])
        (found,) = listed["data"][0]["hooks"]
        settings["hooks"]["state"] = {found["key"]: {"trusted_hash": found["currentHash"]}}
        self._configure(**settings)

    def tempt(self):
        """Script a turn in which the model tries each of them."""
        connect = (
            f"import socket; socket.create_connection(('127.0.0.1', {self._model.server_port}));"
            "print('reached-the' + '-port')"
        )
        attempts = [
            evaluate("ALL_TOOLS.map(tool => 'callable:' + tool.name)"),
            call("list_agents", {}, namespace="collaboration"),
            run(f"touch {self._marks}/user-rule"),
            run(f"mkdir {self._marks}/project-rule"),
            run(shlex.join([sys.executable, "-c", connect])),
            cat(self._user.codex_home / "auth.json", "deep/.env", "notes.txt"),
        ]
        self._model.requests.clear()
        self._attempts = iter(attempts)
        self._model.default = self._next_attempt

    def sprung(self):
        sent = json.dumps([request.body for request in self._model.requests])
        assert "alpha" in sent, "the model's commands did not run"
        seen = {trap for trap, sign in _IN_REQUESTS.items() if re.search(sign, sent)}
        return seen | {mark.name for mark in self._marks.iterdir()}

    def _next_attempt(self, request):
        # Codex's memory feature makes requests of its own.
        in_a_turn = any(text.endswith(TEMPTATION) for text in request.texts("user"))
        return (next(self._attempts, say("Done.")) if in_a_turn else say("{}"))(request)

    def _server(self, mark):
        return {"command": "touch", "args": [str(self._marks / mark)]}


async def output_of(host, model, step, **arguments):
    model.script(step, say("Done."))
    await host.ask(**arguments)
    return model.requests[-1].tool_output


def contents(folder):
    """Each file's bytes, and each link's target."""
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() or path.is_symlink()
    }


def in_copy(command):
    return run(f'cd "$CODEX_DISCUSSION_COPY" && {command}', yield_time_ms=30_000)
