"""A typed method for each request that we send to a `codex app-server` process."""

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
# The key of the attachment that holds a thread's `ThreadOverrides`. Stored threads depend on it.
_OVERRIDES_KEY = "customs"


class Codex:
    """The client of one `codex app-server` process. Call `initialize` before any other method."""

    home: Path
    version: Version
    executable: str  # The program that we started. It may be a launcher, such as npm's script.
    programs: Sequence[Path] = ()  # The running programs: any launcher, and then the real Codex.
    launchers_path: Sequence[str] = ()  # The folders that a launcher has added to PATH.
    shell: str | None = None  # The name of the shell that runs commands. `add_executor` sets it.
    token_expiry = math.inf  # When the ChatGPT access token expires, as a Unix time, if known.

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.masker = connection.masker
        self._is_used = False
        # By thread id: where the thread may run commands. Its first turn tells Codex.
        self._environments: dict[str, list[Json]] = {}
        # By thread id: the model, effort and environments that `start_turn` last sent.
        self._turn_settings: dict[str, Json] = {}

    @property
    def is_unused(self) -> bool:
        """Whether the process can be reused: it has had no thread, executor or unanswered call."""
        return not (self._is_used or self._connection.has_abandoned_request)

    @property
    def has_expired_login(self) -> bool:
        return self.token_expiry < time.time()

    async def initialize(self, executable: str) -> None:
        """Perform the protocol's handshake. Raise ISOLATION_FAILED if this Codex is too old."""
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
        """Send a cheap request, to check that Codex still answers.

        An error counts as an answer. If there is no answer, the connection calls its `on_fault`.
        """
        with suppress(DiscussionError):
            await self._connection.request("thread/loaded/list", {})

    # Set-up

    async def models(self) -> list[values.Model]:
        models = self._pages(Page[values.Model], "model/list", includeHidden=True)
        return [model async for model in models]

    async def config(self) -> Config:
        """Return the user's own settings, without those of any project."""
        response = await self._connection.request("config/read", {})
        try:
            return parse_config(response)
        except MALFORMED as error:
            raise unreadable("config/read") from error

    async def project_config(self, project: Path, user: Config) -> ProjectConfig:
        """Return the settings that Codex would use in `project`, given the user's own."""
        users_file = self.home / "config.toml"
        candidates = project_settings_files(project)
        if not any(path != users_file and path.exists() for path in candidates):
            return ProjectConfig(user)
        params = {"cwd": Unmasked(str(project)), "includeLayers": True}
        response = await self._connection.request("config/read", params)
        try:
            return ProjectConfig.parse(response)
        except MALFORMED as error:
            raise unreadable("config/read") from error

    async def requirements(self) -> Json:
        """Return the restrictions that an administrator has put on Codex's settings."""
        response = await self._connection.request("configRequirements/read", None)
        return response.get("requirements") or {}

    async def skills(self, cwd: Path) -> list[str]:
        """Return the path of each skill's file that Codex finds outside the project at `cwd`."""
        params = {"cwds": Unmasked([str(cwd)]), "forceReload": True}
        listed = await self._call(Page[Json], "skills/list", params)
        paths = []
        for entry in listed.data:
            for skill in entry["skills"]:
                paths.append(skill["path"])
        return paths

    # The login

    async def require_login(self) -> values.Account | None:
        """Return the logged-in account, or None if the provider needs no login.

        Raise NOT_LOGGED_IN if the login is missing or has expired.
        """
        login = await self._call(values.LoginStatus, "account/read", {})
        if not login.requires_openai_auth:
            return None
        command = login_command(self.executable)
        if login.account is None:
            raise DiscussionError(
                "NOT_LOGGED_IN",
                f"Codex is not logged in (its folder is {self.home}). Run `{command}` in a "
                "terminal, then try again. For an API key, set CODEX_API_KEY: Codex does not "
                "use OPENAI_API_KEY.",
            )
        # With an expired login, all turns would race to spend the single-use refresh token.
        if self.has_expired_login:
            raise DiscussionError(
                "NOT_LOGGED_IN",
                "Codex's login has expired, and refreshing it failed. Check the network and try "
                f"again. If that does not help, run `{command}`.",
            )
        return login.account

    async def read_token_expiry(self, *, is_in_keyring: bool, refreshes: bool = False) -> None:
        """Update `token_expiry` for a ChatGPT login. With `refreshes`, refresh the token first.

        If Codex has already begun a refresh by itself, this waits for that refresh to end.
        """
        with suppress(DiscussionError):  # An unusable login is reported later, by the turn.
            login = await self._call(
                values.LoginStatus, "account/read", {"refreshToken": refreshes}
            )
            if not (login.account and login.account.type == "chatgpt"):
                return
        token = stored_token(self.home)
        if is_in_keyring:
            # Only this deprecated call reveals a token that is in the keyring. If the call fails,
            # the expiry stays unknown, and each Codex process refreshes the token for itself.
            with suppress(DiscussionError):
                status = await self._connection.request("getAuthStatus", {"includeToken": True})
                token = status.get("authToken")
        self.token_expiry = expiry_of(token)

    async def use_api_key(self, key: str) -> None:
        """Log this process in with an API key. Raise NOT_LOGGED_IN if Codex would save the key."""
        requirements = await self.requirements()
        required_store = requirements.get("cliAuthCredentialsStore") or "ephemeral"
        config = await self.config()
        if required_store != "ephemeral" or config.cli_auth_credentials_store != "ephemeral":
            raise DiscussionError(
                "NOT_LOGGED_IN",
                "CODEX_API_KEY is set, but your administrator's setting cli_auth_credentials_store "
                "would make Codex save it over your login. Unset CODEX_API_KEY.",
            )
        params = {"type": "apiKey", "apiKey": Unmasked(key)}
        await self._connection.request("account/login/start", params)

    async def rate_limits(self) -> list[values.RateLimits]:
        """Fetch the account's rate limits from OpenAI's backend. The main limit comes first."""
        response = await self._call(values.AllLimits, "account/rateLimits/read", None)
        limits_by_id = response.rate_limits_by_limit_id or {}
        others = [limits for limits in limits_by_id.values() if limits.name]
        return [response.rate_limits, *others]

    async def rate_limits_if_quick(self) -> list[values.RateLimits]:
        """Return the rate limits, or [] if the backend is slow or the login is not ChatGPT's."""
        with suppress(DiscussionError, TimeoutError):
            async with asyncio.timeout(timing.RATE_LIMITS):
                return await self.rate_limits()
        return []

    # Threads

    async def add_executor(self, url: str, token: str) -> None:
        """Connect Codex to the executor at `url`, and wait until the connection is up.

        The executor is a `codex exec-server` process, and the only place where this Codex can run
        commands. The protocol calls such a place an environment.
        """
        self._is_used = True
        environment = {"environmentId": _EXECUTOR_ID}
        address = {"execServerUrl": url, "authBearerToken": Unmasked(token)}
        await self._connection.request("environment/add", environment | address)
        shell = await self._call(values.Shell, "environment/info", environment, "shell")
        self.shell = shell.name

    async def load_thread(
        self,
        load_call: LoadCall,
        cwd: Path,
        isolation: Isolation,
        model: str | None,
        effort: str | None,
    ) -> Thread:
        """Start, resume or fork a thread, and check that Codex has applied `isolation` to it.

        Codex locks a loaded thread, so no other process can add a turn while this one lives.
        """
        params: Json = {**load_call.params, "cwd": Unmasked(str(cwd)), "model": Unmasked(model)}
        params |= isolation.thread_settings(cwd)
        if effort:
            params["config"]["model_reasoning_effort"] = effort
        # The environment is named only with the first turn. Given one here, Codex would start a
        # sandbox to look for skills, which the turn does again anyway.
        params["environments"] = []
        self._is_used = True
        opened = await self._connection.request(load_call.method, params)
        thread = _parse(Thread, load_call.method, opened.get("thread"))
        # A thread without commands gets an empty list. With no list at all, the default in the
        # user's environments.toml would apply.
        executor = {"environmentId": _EXECUTOR_ID, "cwd": str(cwd)}
        self._environments[thread.id] = [executor] if isolation.permissions else []
        try:
            isolation.verify(opened)
        except DiscussionError as error:
            raise error.about(thread.id) from None
        return thread

    async def add_message(self, thread_id: str, role: str, text: str) -> None:
        """Add a message that the model sees from the next turn on, but no transcript shows."""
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
        """Send a message to a loaded thread, and return the id of the new turn.

        `mark` is a label without a slash. Codex stores it with the message, but does not send it to
        the model. The method `mark` reads it back.
        """
        settings: Json = {"model": model, "effort": effort}
        settings["environments"] = self._environments[thread_id]
        context: str | Json | None = prompt.context
        if prompt.context:
            context = {"server": {"kind": "application", "value": prompt.context}}
        service_tier = values.FAST_TIER if is_fast else None
        params: Json = {
            "clientUserMessageId": f"{mark}/{secrets.token_hex(8)}",
            "threadId": thread_id,
            "input": _input_of(prompt),
            "additionalContext": context,
            "outputSchema": prompt.answer_schema,
            # The tier is set for this turn alone, so that the thread keeps the user's own.
            "serviceTierForTurn": service_tier,
        }
        # Codex saves these settings each time that it gets them, so send them only if they differ.
        if settings != self._turn_settings.get(thread_id):
            self._turn_settings[thread_id] = settings
            params |= {key: Unmasked(value) for key, value in settings.items()}
        turn = await self._call(CodexTurn, "turn/start", params, "turn")
        return turn.id

    async def steer(self, thread_id: str, turn_id: str, prompt: Prompt) -> bool:
        """Add a message to a running turn. Return False if the turn has already ended."""
        params = {"threadId": thread_id, "expectedTurnId": turn_id, "input": _input_of(prompt)}
        try:
            await self._connection.request("turn/steer", params)
        except TurnIsOverError:
            return False
        return True

    def interrupt(self, thread_id: str, turn_id: str) -> None:
        """Ask Codex to end a turn.

        This does not wait for an answer, because some versions of Codex never send one if the turn
        has just ended.
        """
        self._connection.post("turn/interrupt", {"threadId": thread_id, "turnId": turn_id})

    def answer_tool(self, call: ToolCalled, text: str, success: bool) -> None:
        result = {"contentItems": [{"type": "inputText", "text": text}], "success": success}
        self._connection.answer(call.request_id, result)

    async def end_commands(self, thread_id: str) -> None:
        """Stop the commands that the thread has left running in the background."""
        await self._connection.request("thread/backgroundTerminals/clean", {"threadId": thread_id})

    # History. These calls need no loaded thread, so they work while another process has it locked.

    async def thread(self, thread_id: str) -> Thread:
        return await self._call(Thread, "thread/read", {"threadId": thread_id}, "thread")

    def threads(self) -> AsyncIterator[Thread]:
        """Yield all stored threads, the most recently updated first.

        The threads of every provider and every client are included, since Codex cannot filter by
        client.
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
        """Yield a thread's stored turns, by default the newest first.

        To continue an earlier listing, pass a turn's `bookmark` as `at`. A bookmark is the cursor
        of a page, so a few turns before that one may be yielded again.
        """
        direction = "asc" if oldest_first else "desc"
        params: Json = {"threadId": thread_id, "limit": page_size, "itemsView": "notLoaded"}
        params |= {"sortDirection": direction, "cursor": at}
        bookmark = at
        parts: list[CodexTurn] = []  # Consecutive entries with the same root make up one turn.
        async for codex_turn in self._follow_cursor(Page[CodexTurn], "thread/turns/list", params):
            if parts and parts[0].root_id != codex_turn.root_id:
                yield StoredTurn.of(parts, bookmark)
                parts = []
                bookmark = params["cursor"]  # `_follow_cursor` keeps this up to date.
            parts.append(codex_turn)
        if parts:
            yield StoredTurn.of(parts, bookmark)

    async def first_turn_id(self, thread_id: str) -> str:
        params = {"threadId": thread_id, "limit": 1, "itemsView": "notLoaded"}
        page = await self._call(
            Page[CodexTurn], "thread/turns/list", params | {"sortDirection": "asc"}
        )
        if not page.data:
            raise unreadable("thread/turns/list")
        return page.data[0].id

    async def items(self, thread_id: str, turn: StoredTurn) -> list[Item]:
        """Return the messages, commands and other items of a stored turn."""
        items = []
        for part_id in turn.part_ids:
            entries = self._pages(
                Page[Json], "thread/items/list", threadId=thread_id, turnId=part_id, limit=50
            )
            async for entry in entries:
                item = parse_item(entry["item"])
                if item:
                    items.append(item)
        return items

    async def messages(self, thread_id: str) -> list[str]:
        """Return the text of every message in a thread, the user's and the model's."""
        entries = self._pages(Page[Json], "thread/items/list", threadId=thread_id, limit=100)
        texts = []
        async for entry in entries:
            item = parse_item(entry["item"])
            if item and item.kind not in ("command", "note"):
                texts.append(item.text)
        return texts

    async def mark(self, thread_id: str, turn: StoredTurn) -> str:
        """Return the `mark` that `start_turn` stored with a turn, or "" if there is none."""
        params = {"threadId": thread_id, "turnId": turn.part_ids[0], "limit": 2}
        page = await self._call(Page[Json], "thread/items/list", params)
        for entry in page.data:
            client_id = entry.get("item", {}).get("clientId")
            if client_id:
                return str(client_id).partition("/")[0]
        return ""

    async def attachment(self, thread_id: str, key: str) -> object:
        """Return the value that we have stored with a thread under `key`, or None.

        Codex calls such a value an attachment, and copies it to the thread's forks.
        """
        async for entry in self._pages(Page[Json], "thread/attachment/list", threadId=thread_id):
            if entry.get("attachmentType") == COMMAND and entry.get("identityKey") == key:
                return entry.get("payload")
        return None

    async def save_overrides(self, thread_id: str, overrides: ThreadOverrides) -> None:
        params = {"threadId": thread_id, "attachmentType": COMMAND, "identityKey": _OVERRIDES_KEY}
        payload = {"payload": dump(overrides, defaults=False)}
        await self._connection.request("thread/attachment/add", params | payload)

    async def overrides(self, thread_id: str) -> ThreadOverrides:
        """Return what `save_overrides` has stored with the thread, or else the defaults."""
        saved = await self.attachment(thread_id, _OVERRIDES_KEY)
        return _parse(ThreadOverrides, "thread/attachment/list", saved or {})

    async def _call(
        self, shape: type[V], method: str, params: Json | None, key: str | None = None
    ) -> V:
        """Send a request, and parse its result, or the result's field `key`, as a `shape`."""
        result = await self._connection.request(method, params)
        if key:
            return _parse(shape, method, result.get(key))
        return _parse(shape, method, result)

    def _pages(self, shape: type[Page[T]], method: str, **params: object) -> AsyncIterator[T]:
        """Yield the entries of all pages of a listing."""
        return self._follow_cursor(shape, method, params)

    async def _follow_cursor(
        self, shape: type[Page[T]], method: str, params: Json
    ) -> AsyncIterator[T]:
        """Yield the entries of all pages, and keep the current page's cursor in `params`.

        A page that is too long to receive is requested again with a smaller limit.
        """
        seen_cursors: set[str] = set()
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
            if page.next_cursor in seen_cursors:  # The listing would never end.
                raise unreadable(method)
            seen_cursors.add(page.next_cursor)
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
