"""Our entries among a host's hooks. The user's other hooks stay as they are."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from codex_discussion_mcp.cli.install.config_file import ConfigFile
from codex_discussion_mcp.cli.install.entry import is_ours
from codex_discussion_mcp.cli.install.hosts import Registration
from codex_discussion_mcp.hooks.flags import FLAGS, takes_a_value
from codex_discussion_mcp.hooks.hosts import (
    HOOK_HOSTS,
    OUR_SECONDS,
    PROMPT_SECONDS,
    SESSION_END,
    STOPPING_SECONDS,
    WAKE_STATUS,
)
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import Json

_STATUS = {"plan": "Codex is reviewing the plan", "stop": "Codex is reviewing the agent's work"}
_WAKING = {"asyncRewake": True, "rewakeSummary": "Codex found a problem"}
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
            if self._is_ours(hook) and not hook.get("asyncRewake")
            if (kind == "stop" or group.get("matcher") == self._host.plan_tool)
        }

    def groups(self, kinds: Collection[str], command: str) -> dict[str, list[Json]]:
        """Our entries for each event. Both hooks need the user's prompt, to count from."""
        host, flags = self._host, self.split(command)[1]

        def group(seconds: float, status: str | None = None, matcher: str | None = None) -> Json:
            hook = {
                "type": "command",
                "command": command,
                "timeout": round(seconds / host.time_unit),
            }
            shown = {host.status_key: status} if status else {}
            return ({"matcher": matcher} if matcher else {}) | {"hooks": [hook | shown]}

        seconds = float(flags.get("--timeout", "").partition("=")[2] or OUR_SECONDS)
        seconds += STOPPING_SECONDS
        groups: dict[str, list[Json]] = defaultdict(list)
        if kinds:
            groups[host.prompt_event].append(group(PROMPT_SECONDS))
        if "plan" in kinds:
            groups[host.tool_event].append(group(seconds, _STATUS["plan"], host.plan_tool))
        if "stop" not in kinds:
            return groups
        run = command.rpartition(" || ")[0]
        is_in_background = "--background" in flags.values()
        groups[host.stop_event].append(
            group(seconds, None if is_in_background else _STATUS["stop"])
        )
        if is_in_background:
            (hooks,) = groups[host.stop_event]
            waking = f"{run} --detached || exit $(($? == {WAKE_STATUS} ? 2 : 0))"
            hooks["hooks"].append(hooks["hooks"][0] | {"command": waking, **_WAKING})
        if "--watch-tools" in flags.values():
            for event in (host.tool_event, *host.call_end_events):
                matcher = host.matcher(with_editing_tools=event == host.call_end_events[0])
                watching = group(PROMPT_SECONDS, matcher=matcher)
                # Any answer to a tool event could block the tool in a host that shares these hooks.
                watching["hooks"][0]["command"] = f"{run} || true"
                groups[event].append(watching)
            groups[SESSION_END].append(group(PROMPT_SECONDS))
        return groups

    def write(self, kinds: Collection[str], command: str) -> None:
        """Leaves exactly these of our hooks in the file."""
        host, wanted = self._host, self.groups(kinds, command) if kinds else {}
        events = [host.prompt_event, *self._events.values(), *host.call_end_events, SESSION_END]
        old = {event: ConfigFile(self.path).get("hooks", event, kind=list) for event in events}
        for event in events if kinds else reversed(events):
            new = self._with(old[event], wanted.get(event, []))
            if new:
                ConfigFile(self.path).put("hooks", event, new)
            elif old[event]:
                ConfigFile(self.path).take_out("hooks", event)

    def command(self, words: list[str], own_flags: Iterable[str], env: dict[str, str]) -> str:
        """A line for the shell. If it cannot start, that must not look like "go back" either."""
        settings = [f"{name}={shlex.quote(value)}" for name, value in env.items() if name != "PATH"]
        if "PATH" in env:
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
        own_flags.pop("--detached", None)
        return launch, own_flags

    def _with(self, groups: list[Json], ours: list[Json]) -> list[Json]:
        if [group for group in groups if any(map(self._is_ours, _hooks_in(group)))] == ours:
            return groups
        kept = []
        for group in groups:
            others = [hook for hook in _hooks_in(group) if not self._is_ours(hook)]
            if len(others) == len(_hooks_in(group)):
                kept.append(group)
            elif others:
                kept.append(group | {"hooks": others})
        return [*kept, *ours]

    def _is_ours(self, hook: object) -> bool:
        return (
            isinstance(hook, dict)
            and is_ours(hook)
            and f" hook {self._host_name}" in str(hook.get("command"))
        )


def _hooks_in(group: object) -> list[Json]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []
