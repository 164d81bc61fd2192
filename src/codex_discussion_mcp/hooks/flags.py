"""The flags of `hook`, which `install --hook` takes too and writes into the host's entry."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import dataclass, fields
from typing import Self

from codex_discussion_mcp.hooks.hosts import OUR_SECONDS
from codex_discussion_mcp.util.wire import Json


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value <= 86_400:
        raise ArgumentTypeError("must be over 0, and at most 86400 seconds")
    return value


def level(text: str) -> str:
    return text.upper() if len(text) == 2 else text.lower()


def _switch(help_text: str) -> Json:
    return {"action": BooleanOptionalAction, "help": help_text}


# None has a default here, because `install` writes only the flags that it is given.
FLAGS: dict[str, Json] = {
    "--model": {"help": "the reviewer; default: Codex's review_model, or its default"},
    "--effort": {"help": "default: the model's default"},
    "--timeout": {
        "type": seconds,
        "metavar": "SECONDS",
        "help": f"give a review up after this long (default: {OUR_SECONDS})",
    },
    "--fail-on": {
        "type": level,
        "choices": ["P0", "P1", "P2", "P3", "proven"],
        "help": "send the agent back for a finding of this priority or a higher one (default: P1)",
    },
    "--prove": _switch("ask for proofs, and replay them"),
    "--verify": _switch("have each finding checked"),
    "--run-tests": _switch("also run the project's test_command on the change"),
    "--test-command": {
        "metavar": "COMMAND",
        "help": "the command for --run-tests, which it implies",
    },
    "--watch-tools": _switch("take the agent's edits from its tool calls"),
    "--background": _switch("free the prompt at once, and wake the agent only for a finding"),
    "--detached": {"action": "store_const", "const": True, "help": SUPPRESS},
    "--send-task": _switch("give Codex your prompts and the agent's last message"),
}


@dataclass(frozen=True)
class HookOptions:
    model: str | None = None
    effort: str | None = None
    timeout: float = OUR_SECONDS
    fail_on: str = "P1"
    prove: bool = False
    verify: bool = False
    run_tests: bool = False
    test_command: str | None = None
    send_task: bool = False
    watch_tools: bool = False
    background: bool = False
    detached: bool = False  # This is the entry that the host does not wait for.

    @classmethod
    def of(cls, arguments: Namespace) -> Self:
        given = {each.name: getattr(arguments, each.name) for each in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})

    @property
    def runs_tests(self) -> bool:
        return self.run_tests or bool(self.test_command)

    @property
    def threshold(self) -> int:
        """The least urgent priority that can send the agent back."""
        return 3 if self.fail_on == "proven" else int(self.fail_on[1])


def add_flags(parser: ArgumentParser) -> None:
    for flag, declaration in FLAGS.items():
        parser.add_argument(flag, **declaration)


def takes_a_value(flag: str) -> bool:
    return "action" not in FLAGS[flag]


def given_flags(arguments: Namespace) -> dict[str, str]:
    """Each flag that was given, and the word that writes it."""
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
