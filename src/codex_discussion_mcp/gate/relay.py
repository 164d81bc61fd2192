"""Carries messages between the app-server's WebSocket and the executor's pipes."""

import asyncio
import json
import logging
import os
import secrets
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.codex.rpc import MAX_LINE_BYTES
from codex_discussion_mcp.gate.rules import GateRules, Outbox, may_have_secrets, reads_files
from codex_discussion_mcp.privacy.watch import SecretWatch
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.executor import Executor
from codex_discussion_mcp.util import timing, wire
from codex_discussion_mcp.util.conditions import together, until
from codex_discussion_mcp.util.errors import DiscussionError, reportable
from codex_discussion_mcp.util.wire import MALFORMED, Json

# We put 127.0.0.1 in Codex's NO_PROXY, so that no proxy gets the connection to the gate. The .env
# file in Codex's home can override that variable, which is why this message points to it.
NOT_CONNECTED = (
    "Codex could not connect to this server on 127.0.0.1. If the file .env in Codex's home "
    "(usually ~/.codex) sets NO_PROXY, add that address there."
)

# At debug level, `websockets` would log each message unmasked, and the connection's token too.
_library_log = logging.getLogger(f"{__name__}.websockets")
_library_log.setLevel(logging.CRITICAL)


class ExecutorRelay:
    """Connects one app-server process, the `child`, to its executor. All its threads share this."""

    def __init__(self, child: Child, executor: Executor, default_sandbox: Json) -> None:
        self.rules = GateRules(child.codex.masker, _is_missing, default_sandbox)
        self.watch: SecretWatch | None = None  # Set once a thread is loaded.
        self._child = child
        self._executor = executor
        self._token = secrets.token_urlsafe(32)
        self._has_connection = False

    @classmethod
    async def open(cls, child: Child, default_sandbox: Json) -> "ExecutorRelay":
        """Start the child's executor, and make the app-server connect to it through a new relay."""
        self = cls(child, child.start_executor(), default_sandbox)
        listener = await serve(
            self._relay,
            "127.0.0.1",
            0,
            process_request=self._admit,
            compression=None,
            # The supervisor already checks Codex's health, in a way that survives a laptop's sleep.
            ping_interval=None,
            close_timeout=0,
            max_size=MAX_LINE_BYTES,
            logger=_library_log,
        )
        try:
            await child.codex.add_executor(_url_of(listener), self._token)
        except DiscussionError as error:
            if self._has_connection or not child.is_usable():
                raise self._executor.loss or error from None
            raise DiscussionError(error.code, f"{NOT_CONNECTED} {error}") from None
        finally:
            listener.close(close_connections=False)
        if not self._has_connection:
            raise DiscussionError("PROTOCOL_ERROR", NOT_CONNECTED)
        return self

    async def raise_when_lost(self) -> None:
        """Wait until the executor is lost, and raise the cause.

        Codex would report the loss only after trying to reconnect for half a minute.
        """
        await until([self._executor], lambda: self._executor.loss)
        assert self._executor.loss
        raise self._executor.loss

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        """Accept only the first connection that has the token, by returning None for it.

        Without this check, any program on this machine could connect and run commands.
        """
        header = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        is_codex = secrets.compare_digest(header, f"Bearer {self._token}".encode())
        if self._has_connection or not is_codex:
            return connection.respond(HTTPStatus.FORBIDDEN, "")
        self._has_connection = True
        return None

    async def _relay(self, codex: ServerConnection) -> None:
        """Carry messages both ways until something fails. Then mark the executor as lost."""
        try:
            await together(self._carry_requests(codex), self._carry_answers(codex))
        except (ConnectionClosed, EOFError):
            self._executor.is_disconnected = True
            # Wait briefly: if the app-server itself has died, its death should be reported first.
            if self._executor.tree.condition() == "dead":  # Wait for the exit status.
                await until([self._executor], lambda: self._executor.loss)
            await until([self._child], lambda: not self._child.is_usable(), timing.TICK)
            self._executor.lose("exited", "Codex closed the connection that it runs commands over.")
        except MALFORMED as error:
            cause = (
                f"`codex exec-server` speaks a protocol that we do not know ({error!r}). "
                f"Update {COMMAND}."
            )
            self._executor.lose("protocol", cause)
        except Exception as error:
            self._executor.lose("exited", f"Relaying Codex's commands failed: {reportable(error)}")

    async def _carry_requests(self, codex: ServerConnection) -> None:
        while True:
            request = json.loads(await codex.recv())
            also_denied = []
            if self.watch and reads_files(request):
                also_denied = await self.watch.before_command()
            await self._send(codex, self.rules.from_codex(request, also_denied))

    async def _carry_answers(self, codex: ServerConnection) -> None:
        while True:
            messages: list[Json] = []
            with suppress(TimeoutError):  # The timeout means that a held-back exit event is due.
                async with asyncio.timeout_at(self.rules.next_due):
                    messages = await self._executor.receive()
            now = time.monotonic()
            if self.watch and any(map(may_have_secrets, messages)):
                # Scan for new secrets after the output has arrived. An earlier scan could miss a
                # secret that was created, and printed, while the command ran.
                await self.watch.look()
            await self._send(codex, self.rules.from_executor(messages, now))

    async def _send(self, codex: ServerConnection, outbox: Outbox) -> None:
        for message in outbox.to_executor:
            self._executor.send(message)
        for message in outbox.to_codex:
            await codex.send(wire.encode(message), text=True)


def _url_of(listener: Server) -> str:
    port = next(iter(listener.sockets)).getsockname()[1]
    return f"ws://127.0.0.1:{port}"


def _is_missing(path: Path) -> bool:
    return not os.path.lexists(path)
