"""Decides which messages pass between Codex's app-server and its executor, and edits them. No I/O.

Only the methods that are listed here pass. The protocol is experimental, so a later Codex may use
others. Its commands may then stop working, but their output cannot bypass the masker.

The messages are JSON-RPC. Codex defines them in codex-rs/exec-server-protocol/src/protocol.rs.
"""

import base64
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.gate.output import CommandOutput
from codex_discussion_mcp.gate.sandbox import (
    add_denials,
    path_of,
    paths_with_access,
    restricts_files,
)
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, Json, is_binary

# The methods that pass without a sandbox. Never add `environmentConfig/read` or `http/request`:
# with them, Codex would start the HTTP MCP servers that a project names, even an untrusted project.
_ALLOWED_WITHOUT_A_SANDBOX = (
    "initialize",
    "initialized",
    "environment/info",
    "environment/status",
    "process/read",
    "process/write",
    "process/signal",
    "process/terminate",
    "fs/getMetadata",
    "fs/canonicalize",
)
# The methods that can read a file's content.
_READING_METHODS = ("process/start", "fs/readFile", "fs/copy")
# The methods that pass only with a sandbox.
_ALLOWED_IN_A_SANDBOX = (
    *_READING_METHODS,
    "fs/readDirectory",
    "fs/walk",
    "fs/writeFile",
    "fs/createDirectory",
    "fs/remove",
)
# Before 0.168, Codex reads a project's skills with these methods, and asks for no sandbox.
_GIVEN_THE_DEFAULT_SANDBOX = ("fs/walk", "fs/readFile")
# The executor's notifications about a command. All its other notifications are dropped.
_COMMAND_EVENTS = ("process/output", "process/exited", "process/closed")

# JSON-RPC error codes.
_NO_SUCH_METHOD = -32601
_INVALID_REQUEST = -32600
_NOT_FOUND = -32004

MAX_ENDED_COMMANDS = 8  # This many ended commands are kept, since Codex may still read from them.


@dataclass
class Outbox:
    """The messages that are to be sent, in order."""

    to_codex: list[Json] = field(default_factory=list)
    to_executor: list[Json] = field(default_factory=list)


def reads_files(request: Json) -> bool:
    """Return whether a request can read files, and so needs the latest list of hidden paths."""
    return request.get("method") in _READING_METHODS


def may_have_secrets(message: Json) -> bool:
    """Return whether a message from the executor is a command's event, or has a file's content."""
    if message.get("method") in _COMMAND_EVENTS:
        return True
    result = message.get("result") or {}
    return "dataBase64" in result


class GateRules:
    """The state of one connection. Takes messages from either side, and returns those to send.

    The callback `is_missing` tells whether a path does not exist, which keeps I/O out of here.
    `default_sandbox` confines the reads for which Codex itself asks for no sandbox.
    """

    def __init__(
        self, masker: Masker, is_missing: Callable[[Path], bool], default_sandbox: Json
    ) -> None:
        self._masker = masker
        self._is_missing = is_missing
        self._default_sandbox = default_sandbox
        self._unanswered: dict[object, Json] = {}  # Codex's requests, by id.
        self._commands: dict[str, CommandOutput] = {}  # By process id.
        self._ended: list[str] = []  # The process ids of ended commands, oldest first.
        self._latest_by_thread: dict[str, CommandOutput] = {}

    @property
    def next_due(self) -> float | None:
        """The time at which the next held-back exit event is due, if there is one.

        The caller must call `from_executor` at that time, even if no message has arrived.
        """
        times = []
        for command in self._commands.values():
            if command.exit_due is not None:
                times.append(command.exit_due)
        return min(times, default=None)

    def last_command_failed(self, thread_id: str) -> bool:
        """Return whether the thread's latest command has failed, and forget that command."""
        command = self._latest_by_thread.pop(thread_id, None)
        if not command or not command.exit:
            return False
        return bool(command.exit["exitCode"] != 0)

    def from_codex(self, request: Json, also_denied: Sequence[Path] = ()) -> Outbox:
        """Forward, answer or refuse one message from Codex.

        `also_denied` has the paths that were hidden after the thread's sandbox was configured.
        They are added to the request's sandbox.
        """
        method = request.get("method")
        params = request.get("params") or {}
        if method in _GIVEN_THE_DEFAULT_SANDBOX and params.get("sandbox") is None:
            params["sandbox"] = copy.deepcopy(self._default_sandbox)
        if method in _ALLOWED_IN_A_SANDBOX:
            if not restricts_files(params.get("sandbox")):
                return _refusal(request, _INVALID_REQUEST, "Nothing runs without a sandbox here.")
            add_denials(params["sandbox"], also_denied)
        elif method not in _ALLOWED_WITHOUT_A_SANDBOX:
            return _refusal(request, _NO_SUCH_METHOD, f"The gate does not pass {method}.")

        if method == "fs/getMetadata" and self._is_missing(path_of(params["path"])):
            # Codex looks for `.agents/skills` in every turn. Answering here is much faster, since
            # the executor would start a whole sandbox only to find that the folder is missing.
            return _refusal(request, _NOT_FOUND, "No such file or directory (os error 2)")
        if method == "process/read":
            return self._handle_read(request)
        if method == "process/start":
            _use_pipes(params)
            self._begin_command(params)
        if method == "process/terminate":
            self._handle_terminate(params["processId"])
        if "id" in request:
            self._unanswered[request["id"]] = request
        return Outbox(to_executor=[request])

    def from_executor(self, messages: Sequence[Json], now: float) -> Outbox:
        """Handle a batch of messages from the executor, and return what is ready for Codex."""
        outbox = Outbox()
        for message in messages:
            if message.get("method") in _COMMAND_EVENTS:
                command = self._commands.get(message["params"]["processId"])
                if command:
                    command.receive(message)
            elif "method" not in message and message.get("id") in self._unanswered:
                # Events that arrived before this answer are sent before it.
                outbox.to_codex += self._release_events(now)
                request = self._unanswered.pop(message["id"])
                outbox.to_codex.append(self._answer_for_codex(request, message))
        outbox.to_codex += self._release_events(now)
        return outbox

    # Commands

    def _begin_command(self, params: Json) -> None:
        command = CommandOutput(params["processId"], self._masker)
        self._commands[params["processId"]] = command
        metadata = params.get("metadata") or {}
        self._latest_by_thread[metadata.get("threadId", "")] = command

    def _end_command(self, process_id: str) -> None:
        """Mark a command as ended, and drop the oldest ended command if there are too many."""
        if process_id in self._commands and process_id not in self._ended:
            self._ended.append(process_id)
        if len(self._ended) > MAX_ENDED_COMMANDS:
            oldest = self._ended.pop(0)
            self._commands.pop(oldest, None)

    def _handle_terminate(self, process_id: str) -> None:
        """Drop a finished command, or mark a running one as ended.

        Codex sends `process/terminate` both to stop a command and once it has all of its output.
        """
        command = self._commands.get(process_id)
        if command and command.is_closed:
            del self._commands[process_id]
        else:
            self._end_command(process_id)

    def _release_events(self, now: float) -> list[Json]:
        """Return the masked events of all commands that are ready for Codex."""
        events = []
        for process_id, command in list(self._commands.items()):
            events += command.release(now)
            if command.is_closed:
                self._end_command(process_id)
        return events

    def _handle_read(self, request: Json) -> Outbox:
        """Answer `process/read` from the masked output, at once or when more output has arrived.

        If there is nothing new, the request goes to the executor only to wait for output. The
        executor's answer has unmasked output, so `_answer_for_codex` replaces it.
        """
        params = request["params"]
        command = self._commands.get(params["processId"])
        if not command or command.has_news(params.get("afterSeq") or 0):
            return Outbox(to_codex=[self._answer_to_read(request)])
        self._unanswered[request["id"]] = request
        wait_params = params | {"afterSeq": command.raw_seq, "maxBytes": 1}
        return Outbox(to_executor=[request | {"params": wait_params}])

    def _answer_to_read(self, request: Json) -> Json:
        params = request["params"]
        command = self._commands.get(params["processId"])
        if not command:
            return _error(request, _INVALID_REQUEST, f"unknown process id {params['processId']}")
        return {"id": request["id"], "result": command.read(params.get("afterSeq") or 0)}

    # Answers

    def _answer_for_codex(self, request: Json, answer: Json) -> Json:
        """Return what Codex gets in place of the executor's answer to `request`."""
        method = request["method"]
        if "result" not in answer:
            if method == "process/start":  # A command that did not start counts as failed.
                process_id = request["params"]["processId"]
                self._commands[process_id].exit = {"exitCode": None}
                self._end_command(process_id)
            error = answer["error"]
            return _error(request, error["code"], self._masker.mask(error["message"]))
        if method == "process/read":
            return self._answer_to_read(request)
        result = answer["result"]
        if method == "initialize":
            _switch_off_capabilities(result.get("environmentInfo") or {})
        elif method == "environment/info":
            _switch_off_capabilities(result)
        elif method == "fs/readFile":
            result = {"dataBase64": self._masked_file(request["params"], result["dataBase64"])}
        return {"id": request["id"], "result": result}

    def _masked_file(self, params: Json, encoded: str) -> str:
        """Mask a file's content, which comes and goes in base64.

        Codex shows the model some of the files that it reads itself, such as a SKILL.md.
        """
        path = path_of(params["path"])
        writable_paths = paths_with_access(params["sandbox"], "write")
        if any(map(path.is_relative_to, writable_paths)):
            # Codex's `apply_patch` writes back what it has read, so masks would end up in the file.
            return encoded
        content = base64.b64decode(encoded)
        if is_binary(content[:SNIFFED_BYTES]):
            return encoded
        masked = self._masker.mask(content.decode(errors="surrogateescape"))
        return base64.b64encode(masked.encode(errors="surrogateescape")).decode()


def _use_pipes(params: Json) -> None:
    """Make a command that asks for a terminal run on pipes, with its stdin kept open.

    For a terminal, the executor looks for its sandbox's launcher on the command's own PATH. The
    launcher is not there, and a program of that name in the project would run with no sandbox.
    """
    if params.get("tty"):
        params["tty"] = False
        params["pipeStdin"] = True


def _switch_off_capabilities(info: Json) -> None:
    """Switch off the executor's optional capabilities, so that Codex uses only the basic methods.

    The capabilities whose names begin with "linux" stay. They concern the sandbox, and add no
    method.
    """
    capabilities = info.get("capabilities") or {}
    for name, value in list(capabilities.items()):
        if name.startswith("linux"):
            continue
        if isinstance(value, bool):
            capabilities[name] = False
        else:
            del capabilities[name]


# Refusals


def _refusal(request: Json, code: int, message: str) -> Outbox:
    """Answer a request with an error. Drop any other message, since it expects no answer."""
    is_a_request = "id" in request and "method" in request
    if not is_a_request:
        return Outbox()
    return Outbox(to_codex=[_error(request, code, message)])


def _error(request: Json, code: int, message: str) -> Json:
    return {"id": request["id"], "error": {"code": code, "message": message}}
