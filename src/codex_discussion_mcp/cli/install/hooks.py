"""Reads and writes our hooks in a host's settings file. The user's other hooks stay as they are.

The file has a list of *groups* for each event. A group has hooks, and may have a matcher, which
limits it to certain tools:

    {"hooks": {"PreToolUse": [{"matcher": "ExitPlanMode", "hooks": [{"command": "..."}]}]}}

The user can install two *kinds* of hook: "plan" reviews the agent's plan, and "stop" reviews its
work when it stops. Each kind needs groups under several events, which all run our `hook` command.
"""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeEditError
from codex_discussion_mcp.cli.install.entry import is_ours
from codex_discussion_mcp.cli.install.hosts import Registration
from codex_discussion_mcp.hooks.flags import FLAGS, takes_a_value
from codex_discussion_mcp.hooks.hosts import (
    DEFAULT_REVIEW_SECONDS,
    HOOK_HOSTS,
    PROMPT_SECONDS,
    SESSION_END,
    STOPPING_SECONDS,
    WAKE_STATUS,
)
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import Json

_STATUS = {"plan": "Codex is reviewing the plan", "stop": "Codex is reviewing the agent's work"}
# Claude Code does not wait for a hook with these settings, and wakes the agent if it exits with 2.
_BACKGROUND_SETTINGS = {"asyncRewake": True, "rewakeSummary": "Codex found a problem"}
_NOT_STARTED = {"systemMessage": "Codex did not review this: the hook's command did not start."}


class HookFile:
    """The settings file that holds one host's hooks, for the user or for one project."""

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
        self._host = HOOK_HOSTS[host_name]
        self._events = {"plan": self._host.tool_event, "stop": self._host.stop_event}

    def installed(self) -> dict[str, str]:
        """Return the shell command of each kind of hook that is installed, by its kind."""
        config = ConfigFile(self.path)
        commands = {}
        for kind, event in self._events.items():
            for group in config.get("hooks", event, kind=list):
                for hook in _hooks_in(group):
                    # A hook with "asyncRewake" is the extra stop hook that --background adds.
                    if not self._is_ours(hook) or hook.get("asyncRewake"):
                        continue
                    # --watch-tools uses the plan hook's event too, but with another matcher.
                    if kind == "stop" or group.get("matcher") == self._host.plan_tool:
                        commands[kind] = hook["command"]
        return commands

    def groups(self, kinds: Collection[str], command: str) -> dict[str, list[Json]]:
        """Return the groups that these kinds of hook need, by event."""
        host = self._host
        flags = self.flags_in(command)
        timeout = flags.get("--timeout", "").partition("=")[2]
        # The host's timeout is longer than the review's own, so that Codex has time to stop.
        review_seconds = float(timeout or DEFAULT_REVIEW_SECONDS) + STOPPING_SECONDS

        groups: dict[str, list[Json]] = defaultdict(list)
        if kinds:
            # Both kinds limit how often they send the agent back for one prompt of the user's,
            # so they must see each new prompt.
            groups[host.prompt_event].append(self._group(command, PROMPT_SECONDS))
        if "plan" in kinds:
            plan_group = self._group(command, review_seconds, _STATUS["plan"], host.plan_tool)
            groups[host.tool_event].append(plan_group)
        if "stop" not in kinds:
            return groups

        without_fallback = command.rpartition(" || ")[0]
        if "--background" in flags.values():
            # The group gets a second hook, which reviews while the host goes on. Only WAKE_STATUS
            # becomes the 2 that wakes the agent, so a command that fails wakes nobody.
            stop_group = self._group(command, review_seconds)
            detached = f"{without_fallback} --detached || exit $(($? == {WAKE_STATUS} ? 2 : 0))"
            first_hook = stop_group["hooks"][0]
            stop_group["hooks"].append(first_hook | {"command": detached, **_BACKGROUND_SETTINGS})
        else:
            stop_group = self._group(command, review_seconds, _STATUS["stop"])
        groups[host.stop_event].append(stop_group)

        if "--watch-tools" in flags.values():
            # This command prints nothing if it fails. Any answer to a tool event could block the
            # tool in another host that loads these hooks, as Cursor loads Claude Code's.
            silent = f"{without_fallback} || true"
            for event in (host.tool_event, *host.call_end_events):
                # An editing tool names the file that it writes, so one event after it is enough.
                matcher = host.matcher(with_editing_tools=event == host.call_end_events[0])
                groups[event].append(self._group(silent, PROMPT_SECONDS, matcher=matcher))
            groups[SESSION_END].append(self._group(command, PROMPT_SECONDS))
        return groups

    def write(self, kinds: Collection[str], command: str) -> None:
        """Make the file have exactly these kinds of our hooks. With no kinds, remove them all."""
        host = self._host
        wanted = self.groups(kinds, command) if kinds else {}
        events = [host.prompt_event, *self._events.values(), *host.call_end_events, SESSION_END]
        old = {event: ConfigFile(self.path).get("hooks", event, kind=list) for event in events}
        if not kinds:
            # `take_out` can restore the original bytes only if edits are undone last to first.
            events.reverse()
        for event in events:
            new = self._with_ours_replaced(old[event], wanted.get(event, []))
            if new:
                ConfigFile(self.path).put("hooks", event, new)
            elif old[event]:
                ConfigFile(self.path).take_out("hooks", event)

    def command(self, launch: list[str], hook_flags: Iterable[str], env: dict[str, str]) -> str:
        """Return the shell command for a hook. `launch` is our program with the server's options.

        The command ends in a fallback that tells the user if the program did not start, and
        exits with 0. A failure with status 2 would make the host block the agent.
        """
        assignments = []
        for name, value in env.items():
            if name != "PATH":
                assignments.append(f"{name}={shlex.quote(value)}")
        if "PATH" in env:
            assignments.append(f'PATH="$PATH":{shlex.quote(env["PATH"])}')
        run = shlex.join([*launch, "hook", self._host_name, *hook_flags])
        return f"{' '.join(assignments)} {run} || echo {shlex.quote(json.dumps(_NOT_STARTED))}"

    def split(self, command: str) -> tuple[list[str], dict[str, str]]:
        """Split a hook's shell command into our program with its options, and the hook's flags.

        The flags map each name to the word that sets it. For example,
        `A=b PROGRAM --cwd=/x hook claude --no-prove --effort low || true` gives
        `["PROGRAM", "--cwd=/x"]` and `{"--prove": "--no-prove", "--effort": "--effort=low"}`.
        """
        subcommand = ["hook", self._host_name]
        try:
            words = shlex.split(command)
            if "||" in words:
                words = words[: words.index("||")]
            hook_index = max(i for i in range(len(words)) if words[i : i + 2] == subcommand)
        except ValueError:  # A quote is not closed, or the words are inside `sh -c '...'`.
            message = f"A hook in {self.path} starts this server from a shell's script."
            raise UnsafeEditError(message) from None
        # The program is the first word that is not an assignment such as PATH=/bin.
        program_index = next(i for i, word in enumerate(words) if not re.match(r"\w+=", word))

        launch = words[program_index:hook_index]
        hook_flags = {}
        remaining = iter(words[hook_index + 2 :])
        for word in remaining:
            flag = word.partition("=")[0].replace("--no-", "--")
            if flag not in FLAGS:
                launch.append(word)
            elif takes_a_value(flag) and "=" not in word:
                value = next(remaining, "")
                hook_flags[flag] = f"{flag}={value}"
            else:
                hook_flags[flag] = word
        hook_flags.pop("--detached", None)  # `groups` adds this flag where it is needed.
        return launch, hook_flags

    def flags_in(self, command: str) -> dict[str, str]:
        """Return the hook's flags in a shell command, in the form that `split` describes."""
        _, flags = self.split(command)
        return flags

    def _group(
        self, command: str, seconds: float, status: str | None = None, matcher: str | None = None
    ) -> Json:
        """Return a group with one hook. The host shows `status` while that hook runs."""
        hook = {
            "type": "command",
            "command": command,
            "timeout": round(seconds / self._host.time_unit),
        }
        if status:
            hook[self._host.status_key] = status
        if matcher:
            return {"matcher": matcher, "hooks": [hook]}
        return {"hooks": [hook]}

    def _with_ours_replaced(self, groups: list[Json], ours: list[Json]) -> list[Json]:
        """Return an event's groups without our old hooks, and with `ours` at the end.

        If our groups are already as wanted, they keep their places.
        """
        current = [group for group in groups if self._has_our_hook(group)]
        if current == ours:
            return groups
        kept = []
        for group in groups:
            others = [hook for hook in _hooks_in(group) if not self._is_ours(hook)]
            if len(others) == len(_hooks_in(group)):
                kept.append(group)
            elif others:
                kept.append(group | {"hooks": others})
        return [*kept, *ours]

    def _has_our_hook(self, group: object) -> bool:
        return any(self._is_ours(hook) for hook in _hooks_in(group))

    def _is_ours(self, hook: object) -> bool:
        return (
            isinstance(hook, dict)
            and is_ours(hook)
            and f" hook {self._host_name}" in str(hook.get("command"))
        )


def _hooks_in(group: object) -> list[Json]:
    """Return a group's hooks, or an empty list if the group is malformed."""
    if not isinstance(group, dict):
        return []
    hooks = group.get("hooks")
    return hooks if isinstance(hooks, list) else []
