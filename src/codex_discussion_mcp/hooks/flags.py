"""The flags of the command `hook`.

`install --hook` takes the same flags, and writes them into the hook's command in the host's
settings.
"""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import dataclass, fields
from typing import Self

from codex_discussion_mcp.hooks.hosts import DEFAULT_REVIEW_SECONDS
from codex_discussion_mcp.util.wire import Json


def seconds(text: str) -> float:
    """Parse a flag's duration. argparse shows this function's name if the text is no number."""
    value = float(text)
    if not 0 < value <= 86_400:
        raise ArgumentTypeError("must be over 0, and at most 86400 seconds")
    return value


def _normalise_level(text: str) -> str:
    """Correct the case of a value of `--fail-on`: "p1" becomes "P1", and "PROVEN" "proven"."""
    return text.upper() if len(text) == 2 else text.lower()


def _switch(help_text: str) -> Json:
    """Return the declaration of a flag that has the two forms `--name` and `--no-name`."""
    return {"action": BooleanOptionalAction, "help": help_text}


# The keyword arguments of `add_argument` for each flag. The defaults are in `HookOptions` instead,
# because `install` must see which flags the user gave, and writes only those.
FLAGS: dict[str, Json] = {
    "--model": {
        "help": "the model that reviews (default: review_model in Codex's config, or else "
        "Codex's default model)"
    },
    "--effort": {
        "help": "how much the model reasons, such as low or high (default: the model's default)"
    },
    "--timeout": {
        "type": seconds,
        "metavar": "SECONDS",
        "help": f"stop a review that takes longer than this (default: {DEFAULT_REVIEW_SECONDS})",
    },
    "--fail-on": {
        "type": _normalise_level,
        "choices": ["P0", "P1", "P2", "P3", "proven"],
        "help": "send the agent back to fix a finding of this priority or a more urgent one; P0 is "
        "the most urgent, and proven means only proven findings and broken tests (default: P1)",
    },
    "--prove": _switch("have Codex prove findings with a test and a fix, run in a scratch copy"),
    "--verify": _switch("have each finding checked again by Codex, in a separate thread"),
    "--run-tests": _switch("also run the project's tests (test_command in .codex-discussion.toml)"),
    "--test-command": {
        "metavar": "COMMAND",
        "help": "the command for --run-tests, which it implies",
    },
    "--watch-tools": _switch(
        "watch the agent's tool calls, and review only the files that they change"
    ),
    "--background": _switch(
        "review while you go on working, and wake the agent only for a finding"
    ),
    "--detached": {"action": "store_const", "const": True, "help": SUPPRESS},
    "--send-task": _switch("give Codex your prompts and the agent's last message"),
}


@dataclass(frozen=True)
class HookOptions:
    """The values of the hook's flags, which `FLAGS` describes."""

    model: str | None = None
    effort: str | None = None
    timeout: float = DEFAULT_REVIEW_SECONDS
    fail_on: str = "P1"
    prove: bool = False
    verify: bool = False
    run_tests: bool = False
    test_command: str | None = None
    send_task: bool = False
    watch_tools: bool = False
    background: bool = False
    # `install` sets this for the second stop hook of `--background`, which the host does not await.
    detached: bool = False

    @classmethod
    def of(cls, arguments: Namespace) -> Self:
        """Return the options from parsed flags, with the default for each flag that is absent."""
        values = {}
        for option in fields(cls):
            value = getattr(arguments, option.name)
            if value is not None:
                values[option.name] = value
        return cls(**values)

    @property
    def runs_tests(self) -> bool:
        return self.run_tests or bool(self.test_command)

    @property
    def threshold(self) -> int:
        """The least urgent priority that can send the agent back, such as 1 for P1."""
        if self.fail_on == "proven":  # A proven finding counts at any priority.
            return 3
        return int(self.fail_on[1])


def add_flags(parser: ArgumentParser) -> None:
    for flag, declaration in FLAGS.items():
        parser.add_argument(flag, **declaration)


def takes_a_value(flag: str) -> bool:
    return "action" not in FLAGS[flag]


def given_flags(arguments: Namespace) -> dict[str, str]:
    """Map each flag that the user gave to its form on a command line.

    An example is `{"--timeout": "--timeout=60", "--prove": "--no-prove"}`.
    """
    words = {}
    for flag in FLAGS:
        value = getattr(arguments, flag[2:].replace("-", "_"))
        if isinstance(value, bool):
            words[flag] = flag if value else f"--no-{flag[2:]}"
        elif isinstance(value, float):
            words[flag] = f"{flag}={value:g}"
        elif value:
            words[flag] = f"{flag}={value}"
    return words
