"""Typed calls to one app-server."""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from codex_discussion_mcp import COMMAND, __version__
from codex_discussion_mcp.codex import values
from codex_discussion_mcp.codex.commands import login_command
from codex_discussion_mcp.codex.config import Config, ProjectConfig, parse_config
from codex_discussion_mcp.codex.events import UNWANTED, Item, ToolCalled, parse_item
from codex_discussion_mcp.codex.home import expiry_of, project_settings_files, stored_token
from codex_discussion_mcp.codex.isolation import Isolation
from codex_discussion_mcp.codex.launch import Version
from codex_discussion_mcp.codex.refusals import TurnIsOverError
from codex_discussion_mcp.codex.rpc import Connection, TooLongError, Unmasked, unreadable
from codex_discussion_mcp.codex.values import (
    CodexTurn,
    LoadCall,
    Page,
    Prompt,
    StoredTurn,
    Thread,
    ThreadOverrides,
)
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.values import Value, dump, parse
from codex_discussion_mcp.util.wire import MALFORMED, Json

T = TypeVar("T")
V = TypeVar("V", bound=Value)
_EXECUTOR_ID = "codex-discussion"
_OVERRIDES_KEY = "customs"  # The name of the attachment in Codex's store.


class Codex:
    home: Path
    version: Version
    executable: str
    programs: Sequence[Path] = ()  # What really runs, which may be below a launcher.
    launchers_path: Sequence[str] = ()  # The folders that such a launcher has added to PATH.
    shell: str | None = None  # The name of the shell that runs commands, once there is an executor.
    token_expiry = math.inf

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.masker = connection.masker
        self._is_used = False
        self._environments: dict[str, list[Json]] = {}  # What each thread gets with its first turn.
        self._turn_settings: dict[str, Json] = {}

    @property
    def is_blank(self) -> bool:
        """Whether its last user left nothing behind: no thread, gate or unanswered request."""
        return not (self._is_used or self._connection.has_abandoned_request)

    @property
    def has_expired_login(self) -> bool:
        return self.token_expiry < time.time()

    async def initialize(self, executable: str) -> None:
        self.executable = executable
        params = {
            "clientInfo": {"name": COMMAND, "version": __version__},
            "capabilities": {"experimentalApi": True, "optOutNotificationMethods": UNWANTED},
        }
        greeting = await self._call(values.Greeting, "initialize", params)
        self.home = greeting.codex_home
        self.version = Version.supported(greeting.user_agent)
        self._connection.notify("initialized")

    async def ping(self) -> None:
        """Checks that Codex answers. A refusal counts, and the connection reports silence."""
        with suppress(DiscussionError):
            await self._connection.request("thread/loaded/list", {})

    # Set-up

    async def models(self) -> list[values.Model]:
        return [m async for m in self._pages(Page[values.Model], "model/list", includeHidden=True)]

    async def config(self) -> Config:
        """The user's own settings, with none of a project's."""
        read = await self._connection.request("config/read", {})
        try:
            return parse_config(read)
        except MALFORMED as error:
            raise unreadable("config/read") from error

    async def project_config(self, project: Path, user: Config) -> ProjectConfig:
        own = self.home / "config.toml"
        if not any(path != own and path.exists() for path in project_settings_files(project)):
            return ProjectConfig(user)
        params = {"cwd": Unmasked(str(project)), "includeLayers": True}
        read = await self._connection.request("config/read", params)
        try:
            return ProjectConfig.parse(read)
        except MALFORMED as error:
            raise unreadable("config/read") from error

    async def requirements(self) -> Json:
        read = await self._connection.request("configRequirements/read", None)
        return read.get("requirements") or {}

    async def skills(self, cwd: Path) -> list[str]:
        """The path of each skill's file, outside the project."""
        params = {"cwds": Unmasked([str(cwd)]), "forceReload": True}
        listed = await self._call(Page[Json], "skills/list", params)
        return [skill["path"] for entry in listed.data for skill in entry["skills"]]

    # The login

    async def require_login(self) -> values.Account | None:
        """The logged-in account, or None if the provider needs none."""
        login = await self._call(values.LoginStatus, "account/read", {})
        if not login.requires_openai_auth:
            return None
        command = login_command(self.executable)
        if login.account is None:
            raise DiscussionError(
                "NOT_LOGGED_IN",
                f"Codex is not logged in (its home is {self.home}). Run `{command}` in a "
                "terminal, then try again. For an API key, set CODEX_API_KEY: Codex does not "
                "use OPENAI_API_KEY.",
            )
        if self.has_expired_login:  # Each turn would now race to refresh it.
            raise DiscussionError(
                "NOT_LOGGED_IN",
                "Codex's login has expired, and refreshing it failed. Check the network and try "
                f"again. If that does not help, run `{command}`.",
            )
        return login.account

    async def read_token_expiry(self, *, is_in_keyring: bool, refreshes: bool = False) -> None:
        """Updates `token_expiry`. Codex answers once a refresh that it has begun is over."""
        with suppress(DiscussionError):  # A turn reports a login that cannot be used.
            login = await self._call(
                values.LoginStatus, "account/read", {"refreshToken": refreshes}
            )
            if not (login.account and login.account.type == "chatgpt"):
                return
        token = stored_token(self.home)
        if is_in_keyring:
            # Only this deprecated call tells. Without it, each Codex refreshes for itself.
            with suppress(DiscussionError):
                status = await self._connection.request("getAuthStatus", {"includeToken": True})
                token = status.get("authToken")
        self.token_expiry = expiry_of(token)

    async def use_api_key(self, key: str) -> None:
        required = (await self.requirements()).get("cliAuthCredentialsStore") or "ephemeral"
        if {required, (await self.config()).cli_auth_credentials_store} != {"ephemeral"}:
            raise DiscussionError(
                "NOT_LOGGED_IN",
                "CODEX_API_KEY is set, but the managed setting cli_auth_credentials_store would "
                "make Codex save it over your login. Unset the variable.",
            )
        params = {"type": "apiKey", "apiKey": Unmasked(key)}
        await self._connection.request("account/login/start", params)

    async def rate_limits(self) -> list[values.RateLimits]:
        """Asks the backend. The main limit comes first."""
        read = await self._call(values.AllLimits, "account/rateLimits/read", None)
        others = (read.rate_limits_by_limit_id or {}).values()
        return [read.rate_limits, *(limits for limits in others if limits.name)]

    async def rate_limits_if_quick(self) -> list[values.RateLimits]:
        """The limits, or none if the backend is slow or the login is not ChatGPT's."""
        with suppress(DiscussionError, TimeoutError):
            async with asyncio.timeout(timing.RATE_LIMITS):
                return await self.rate_limits()
        return []

    # Threads

    async def add_executor(self, url: str, token: str) -> None:
        """Gives Codex the only place where it can run commands, and waits until it is connected."""
        self._is_used = True
        environment = {"environmentId": _EXECUTOR_ID}
        address = {"execServerUrl": url, "authBearerToken": Unmasked(token)}
        await self._connection.request("environment/add", environment | address)
        self.shell = (await self._call(values.Shell, "environment/info", environment, "shell")).name

    async def load_thread(
        self,
        load_call: LoadCall,
        cwd: Path,
        isolation: Isolation,
        model: str | None,
        effort: str | None,
    ) -> Thread:
        """Starts, resumes or forks a thread under `isolation`. It takes the thread's lock."""
        params: Json = {**load_call.params, "cwd": Unmasked(str(cwd)), "model": Unmasked(model)}
        params |= isolation.thread_settings(cwd)
        if effort:
            params["config"]["model_reasoning_effort"] = effort
        # With an environment, Codex would look for skills at once. The turn looks anyway.
        params["environments"] = []
        self._is_used = True
        opened = await self._connection.request(load_call.method, params)
        thread = _parse(Thread, load_call.method, opened.get("thread"))
        # Named in any case, or the default in the user's environments.toml would apply.
        executor = {"environmentId": _EXECUTOR_ID, "cwd": str(cwd)}
        self._environments[thread.id] = [executor] if isolation.permissions else []
        try:
            isolation.verify(opened)
        except DiscussionError as error:
            raise error.about(thread.id) from None
        return thread

    async def add_message(self, thread_id: str, role: str, text: str) -> None:
        """Adds to what the model sees from the next turn on. No transcript shows it."""
        content = [{"type": "input_text", "text": text}]
        items = [{"type": "message", "role": role, "content": content}]
        await self._connection.request(
            "thread/inject_items", {"threadId": thread_id, "items": items}
        )

    async def name_thread(self, thread_id: str, name: str) -> None:
        await self._connection.request("thread/name/set", {"threadId": thread_id, "name": name})

    # Turns

    async def start_turn(
        self,
        thread_id: str,
        prompt: Prompt,
        model: str | None,
        effort: str | None,
        mark: str,
        is_fast: bool | None,
    ) -> str:
        """Returns the turn's id. `mark` is stored with the message, and not sent to the model."""
        settings: Json = {"model": model, "effort": effort}
        settings["environments"] = self._environments[thread_id]
        params: Json = {
            "clientUserMessageId": f"{mark}/{secrets.token_hex(8)}",
            "threadId": thread_id,
            "input": _input_of(prompt),
            "additionalContext": prompt.context
            and {"server": {"kind": "application", "value": prompt.context}},
            "outputSchema": prompt.answer_schema,
            # For this turn alone, so that the thread keeps the user's own tier.
            "serviceTierForTurn": values.FAST_TIER if is_fast else None,
        }
        if settings != self._turn_settings.get(thread_id):  # Codex would save them anew.
            self._turn_settings[thread_id] = settings
            params |= {key: Unmasked(value) for key, value in settings.items()}
        return (await self._call(CodexTurn, "turn/start", params, "turn")).id

    async def steer(self, thread_id: str, turn_id: str, prompt: Prompt) -> bool:
        """Whether the turn was still running, and took it."""
        params = {"threadId": thread_id, "expectedTurnId": turn_id, "input": _input_of(prompt)}
        try:
            await self._connection.request("turn/steer", params)
        except TurnIsOverError:
            return False
        return True

    def interrupt(self, thread_id: str, turn_id: str) -> None:
        """Asks for a turn's end. Some versions never answer if it has just ended."""
        self._connection.post("turn/interrupt", {"threadId": thread_id, "turnId": turn_id})

    def answer_tool(self, call: ToolCalled, text: str, success: bool) -> None:
        result = {"contentItems": [{"type": "inputText", "text": text}], "success": success}
        self._connection.answer(call.request_id, result)

    async def end_commands(self, thread_id: str) -> None:
        await self._connection.request("thread/backgroundTerminals/clean", {"threadId": thread_id})

    # History, without the lock

    async def thread(self, thread_id: str) -> Thread:
        return await self._call(Thread, "thread/read", {"threadId": thread_id}, "thread")

    def threads(self) -> AsyncIterator[Thread]:
        """All stored threads.

        Newest first, of every provider and every client: Codex cannot filter by client.
        """
        return self._pages(
            Page[Thread],
            "thread/list",
            limit=100,
            modelProviders=[],
            sortKey="updated_at",
            useStateDbOnly=True,
        )

    async def turns(
        self, thread_id: str, page_size: int, *, oldest_first: bool = False, at: str | None = None
    ) -> AsyncIterator[StoredTurn]:
        """A thread's turns, from the bookmark `at`. A few before that one may come again."""
        params: Json = {"threadId": thread_id, "limit": page_size, "itemsView": "notLoaded"}
        params |= {"sortDirection": "asc" if oldest_first else "desc", "cursor": at}
        parts: list[CodexTurn] = []
        async for codex_turn in self._follow(Page[CodexTurn], "thread/turns/list", params):
            if parts and parts[0].root_id != codex_turn.root_id:
                yield StoredTurn.of(parts, at)
                parts, at = [], params["cursor"]
            parts.append(codex_turn)
        if parts:
            yield StoredTurn.of(parts, at)

    async def first_turn_id(self, thread_id: str) -> str:
        params = {"threadId": thread_id, "limit": 1, "itemsView": "notLoaded"}
        page = await self._call(
            Page[CodexTurn], "thread/turns/list", params | {"sortDirection": "asc"}
        )
        if not page.data:
            raise unreadable("thread/turns/list")
        return page.data[0].id

    async def items(self, thread_id: str, turn: StoredTurn) -> list[Item]:
        return [
            item
            for part_id in turn.part_ids
            async for entry in self._pages(
                Page[Json], "thread/items/list", threadId=thread_id, turnId=part_id, limit=50
            )
            if (item := parse_item(entry["item"]))
        ]

    async def messages(self, thread_id: str) -> list[str]:
        """The text of what both sides said, in every turn."""
        entries = self._pages(Page[Json], "thread/items/list", threadId=thread_id, limit=100)
        items = [item async for entry in entries if (item := parse_item(entry["item"]))]
        return [item.text for item in items if item.kind not in ("command", "note")]

    async def mark(self, thread_id: str, turn: StoredTurn) -> str:
        """What `start_turn` was given, if it was we who began the turn."""
        params = {"threadId": thread_id, "turnId": turn.part_ids[0], "limit": 2}
        page = await self._call(Page[Json], "thread/items/list", params)
        ids = (entry.get("item", {}).get("clientId") for entry in page.data)
        return str(next(filter(None, ids), "")).partition("/")[0]

    async def attachment(self, thread_id: str, key: str) -> object:
        """A value that we have stored with the thread. Its forks have it too."""
        async for entry in self._pages(Page[Json], "thread/attachment/list", threadId=thread_id):
            if (entry.get("attachmentType"), entry.get("identityKey")) == (COMMAND, key):
                return entry.get("payload")
        return None

    async def save_overrides(self, thread_id: str, overrides: ThreadOverrides) -> None:
        params = {"threadId": thread_id, "attachmentType": COMMAND, "identityKey": _OVERRIDES_KEY}
        payload = {"payload": dump(overrides, defaults=False)}
        await self._connection.request("thread/attachment/add", params | payload)

    async def overrides(self, thread_id: str) -> ThreadOverrides:
        saved = await self.attachment(thread_id, _OVERRIDES_KEY)
        return _parse(ThreadOverrides, "thread/attachment/list", saved or {})

    async def _call(
        self, shape: type[V], method: str, params: Json | None, key: str | None = None
    ) -> V:
        result = await self._connection.request(method, params)
        return _parse(shape, method, result.get(key) if key else result)

    def _pages(self, shape: type[Page[T]], method: str, **params: object) -> AsyncIterator[T]:
        return self._follow(shape, method, params)

    async def _follow(self, shape: type[Page[T]], method: str, params: Json) -> AsyncIterator[T]:
        """The entries of all pages. It keeps the present page's cursor in `params`."""
        seen: set[str] = set()
        while True:
            try:
                page = await self._call(shape, method, params)
            except TooLongError:
                if params.get("limit", 1) == 1:
                    raise
                params["limit"] = max(params["limit"] // 8, 1)
                continue
            for entry in page.data:
                yield entry
            if page.next_cursor is None:
                return
            if page.next_cursor in seen:
                raise unreadable(method)
            seen.add(page.next_cursor)
            params["cursor"] = page.next_cursor


def _parse(shape: type[V], method: str, result: object) -> V:
    try:
        return parse(shape, result)
    except ValidationError as error:
        raise unreadable(method) from error


def _input_of(prompt: Prompt) -> list[Json]:
    texts = [{"type": "text", "text": text} for text in (prompt.text, *prompt.attached)]
    images: list[Json] = [{"type": "localImage", "path": Unmasked(path)} for path in prompt.images]
    return [*texts, *images]
