"""Our entries among a host's hooks. The user's other hooks stay as they are."""

import json
import re
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from codex_discussion_mcp.base.errors import invalid
from codex_discussion_mcp.base.wire import Json
from codex_discussion_mcp.hooks.flags import FLAGS, takes_a_value
from codex_discussion_mcp.hooks.hosts import (
    HOOK_HOSTS,
    OUR_SECONDS,
    PROMPT_SECONDS,
    STOPPING_SECONDS,
)
from codex_discussion_mcp.install.config_file import ConfigFile
from codex_discussion_mcp.install.entry import is_ours
from codex_discussion_mcp.install.hosts import Registration

_STATUS = {"plan": "Codex is reviewing the plan", "stop": "Codex is reviewing the agent's work"}
_NOT_STARTED = {"systemMessage": "Codex did not review this: the hook's command did not start."}


class HookFile:
    def __init__(self, registration: Registration, host_name: str) -> None:
        if host_name not in HOOK_HOSTS:
            raise invalid(
                f"There are no hooks for {registration.host.title}, only for Claude Code and "
                "Gemini CLI."
            )
        self.path: Path = (
            registration.claude_settings if host_name == "claude" else registration.file
        )
        self._host_name = host_name
        self._host = host = HOOK_HOSTS[host_name]
        self._events = {"plan": host.tool_event, "stop": host.stop_event}

    def installed(self) -> dict[str, str]:
        """The command of each of our hooks that is there."""
        config = ConfigFile(self.path)
        return {
            kind: hook["command"]
            for kind, event in self._events.items()
            for group in config.get("hooks", event, kind=list)
            for hook in _hooks_in(group)
            if self._is_ours(hook)
        }

    def groups(self, kinds: Collection[str], command: str) -> dict[str, Json]:
        """Our entry for each event. Both hooks need the user's prompt, to count from."""

        def group(seconds: float, status: str | None = None) -> Json:
            hook = {"type": "command", "command": command}
            shown = {self._host.status_key: status} if status else {}
            return {"hooks": [hook | {"timeout": round(seconds / self._host.time_unit)} | shown]}

        timeout = self.split(command)[1].get("--timeout", "").partition("=")[2]
        seconds = float(timeout or OUR_SECONDS) + STOPPING_SECONDS
        groups = {self._host.prompt_event: group(PROMPT_SECONDS)} if kinds else {}
        if "plan" in kinds:
            matcher = {"matcher": self._host.plan_tool}
            groups[self._host.tool_event] = matcher | group(seconds, _STATUS["plan"])
        if "stop" in kinds:
            groups[self._host.stop_event] = group(seconds, _STATUS["stop"])
        return groups

    def write(self, kinds: Collection[str], command: str) -> None:
        """Leaves exactly these of our hooks in the file."""
        wanted, events = (
            self.groups(kinds, command),
            [self._host.prompt_event, *self._events.values()],
        )
        old = {event: ConfigFile(self.path).get("hooks", event, kind=list) for event in events}
        for event in events if kinds else reversed(events):
            new = self._with(old[event], wanted.get(event))
            if new:
                ConfigFile(self.path).put("hooks", event, new)
            elif old[event]:
                ConfigFile(self.path).take_out("hooks", event)

    def command(self, words: list[str], own_flags: Iterable[str], env: dict[str, str]) -> str:
        """A line for the shell. If it cannot start, that must not look like "go back" either."""
        settings = [f"{name}={shlex.quote(value)}" for name, value in env.items() if name != "PATH"]
        settings.append(f'PATH="$PATH":{shlex.quote(env["PATH"])}')
        run = shlex.join([*words, "hook", self._host_name, *own_flags])
        return f"{' '.join(settings)} {run} || echo {shlex.quote(json.dumps(_NOT_STARTED))}"

    def split(self, command: str) -> tuple[list[str], dict[str, str]]:
        """One of our commands as what starts us with the server's options, and the hook's flags."""
        words = shlex.split(command)
        words = words[: words.index("||")] if "||" in words else words
        start = next(i for i, word in enumerate(words) if not re.match(r"\w+=", word))
        at = max(i for i in range(len(words)) if words[i : i + 2] == ["hook", self._host_name])
        launch, own_flags, rest = words[start:at], {}, iter(words[at + 2 :])
        for word in rest:
            flag = word.partition("=")[0].replace("--no-", "--")
            if flag not in FLAGS:
                launch.append(word)
            elif takes_a_value(flag) and "=" not in word:
                own_flags[flag] = f"{flag}={next(rest, '')}"
            else:
                own_flags[flag] = word
        return launch, own_flags

    def _with(self, groups: list[Json], ours: Json | None) -> list[Json]:
        if ours in groups:
            return groups
        kept = []
        for group in groups:
            others = [hook for hook in _hooks_in(group) if not self._is_ours(hook)]
            if len(others) == len(_hooks_in(group)):
                kept.append(group)
            elif others:
                kept.append(group | {"hooks": others})
        return [*kept, ours] if ours else kept

    def _is_ours(self, hook: object) -> bool:
        return (
            isinstance(hook, dict)
            and is_ours(hook)
            and f" hook {self._host_name}" in str(hook.get("command"))
        )


def _hooks_in(group: object) -> list[Json]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []
