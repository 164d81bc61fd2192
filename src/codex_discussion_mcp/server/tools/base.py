"""A tool is a class: its fields are its arguments, its docstring is what the host's model reads."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from codex_discussion_mcp.discussion.paging import Pager
from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.server.arguments import Arguments, Key
from codex_discussion_mcp.wire import Json


@dataclass(frozen=True)
class Call:
    discussions: Discussions
    pager: Pager
    host_name: str
    report_progress: Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class Hints:
    read_only: bool
    idempotent: bool
    open_world: bool


READS_LOCALLY = Hints(read_only=True, idempotent=True, open_world=False)

DiscussionId = Annotated[
    Key, Field(description="From discussion_start, discussion_review or discussions_list.")
]


class Tool(Arguments):
    name: ClassVar[str]
    title: ClassVar[str]
    hints: ClassVar[Hints]

    @abstractmethod
    async def run(self, call: Call) -> Json: ...
