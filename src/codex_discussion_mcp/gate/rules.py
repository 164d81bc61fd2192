"""What may pass between the app-server and the executor, and in which form. No I/O.

Whatever is not named here is refused or dropped. The protocol is experimental, and so a later
Codex may lose its commands here, but it cannot get around the masker. Codex defines the protocol
in codex-rs/exec-server-protocol/src/protocol.rs.
"""

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from codex_discussion_mcp.gate.output import CommandOutput
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, Json, is_binary

# `environmentConfig/read` and `http/request` must stay out: with them, Codex would start the HTTP
# MCP servers that a project names, even an untrusted project.
_WITHOUT_A_SANDBOX = (
    *("initialize", "initialized", "environment/info", "environment/status"),
    *("process/read", "process/write", "process/signal", "process/terminate"),
    *("fs/getMetadata", "fs/canonicalize"),
)
_READING = ("process/start", "fs/readFile", "fs/copy")
_IN_A_SANDBOX = (
    *_READING,
    *("fs/readDirectory", "fs/walk", "fs/writeFile", "fs/createDirectory", "fs/remove"),
)
_EVENTS = ("process/output", "process/exited", "process/closed")
_NO_SUCH_METHOD = -32601
_INVALID_REQUEST = -32600
_NOT_FOUND = -32004
MAX_ENDED_COMMANDS = 8  # Codex may still read from a command that has just ended.


@dataclass
class Outbox:
    """The messages that are to be sent, in order."""

    to_codex: list[Json] = field(default_factory=list)
    to_executor: list[Json] = field(default_factory=list)


def reads_files(request: Json) -> bool:
    """Whether a request needs the latest list of hidden paths."""
    return request.get("method") in _READING


def may_have_secrets(message: Json) -> bool:
    """Whether a message from the executor needs a masker that knows the latest secrets."""
    return message.get("method") in _EVENTS or "dataBase64" in (message.get("result") or {})


class GateRules:
    def __init__(self, masker: Masker, is_missing: Callable[[Path], bool]) -> None:
        self._masker = masker
        self._is_missing = is_missing
        self._unanswered: dict[object, Json] = {}  # Codex's requests, by id.
        self._commands: dict[str, CommandOutput] = {}
        self._ended: list[str] = []
        self._latest: dict[str, CommandOutput] = {}  # The latest command of each thread.

    @property
    def next_due(self) -> float | None:
        """When `from_executor` must be called again, even with no message."""
        times = [each.exit_due for each in self._commands.values() if each.exit_due is not None]
        return min(times, default=None)

    def last_command_failed(self, thread_id: str) -> bool:
        """Whether the thread's latest command, since the last call of this, has failed."""
        command = self._latest.pop(thread_id, None)
        return bool(command and command.exit and command.exit["exitCode"] != 0)

    def from_codex(self, request: Json, also_denied: Sequence[Path] = ()) -> Outbox:
        """Takes one message. `also_denied` has the paths that were hidden since the turn began."""
        method = request.get("method")
        params = request.get("params") or {}
        if method in _IN_A_SANDBOX:
            if not _is_confining(params.get("sandbox")):
                return _refusal(request, _INVALID_REQUEST, "Nothing runs without a sandbox here.")
            _deny(params["sandbox"], also_denied)
        elif method not in _WITHOUT_A_SANDBOX:
            return _refusal(request, _NO_SUCH_METHOD, f"The gate does not pass {method}.")

        if method == "fs/getMetadata" and self._is_missing(_path_of(params["path"])):
            # Codex looks for skills in every turn, and the executor would start a sandbox for it.
            return _refusal(request, _NOT_FOUND, "No such file or directory (os error 2)")
        if method == "process/read":
            return self._read(request)
        if method == "process/start":
            self._begin_command(params)
        if method == "process/terminate":
            self._forget_command(params["processId"])
        if "id" in request:
            self._unanswered[request["id"]] = request
        return Outbox(to_executor=[request])

    def from_executor(self, messages: Sequence[Json], now: float) -> Outbox:
        """Takes all messages that have arrived together."""
        outbox = Outbox()
        for message in messages:
            if message.get("method") in _EVENTS:
                command = self._commands.get(message["params"]["processId"])
                if command:
                    command.receive(message)
            elif "method" not in message and message.get("id") in self._unanswered:
                outbox.to_codex += self._release(now)
                outbox.to_codex.append(self._answer(self._unanswered.pop(message["id"]), message))
        outbox.to_codex += self._release(now)
        return outbox

    # Commands

    def _begin_command(self, params: Json) -> None:
        command = CommandOutput(params["processId"], self._masker)
        self._commands[params["processId"]] = command
        self._latest[(params.get("metadata") or {}).get("threadId", "")] = command

    def _end_command(self, process_id: str) -> None:
        if process_id in self._commands and process_id not in self._ended:
            self._ended.append(process_id)
        if len(self._ended) > MAX_ENDED_COMMANDS:
            self._commands.pop(self._ended.pop(0), None)

    def _forget_command(self, process_id: str) -> None:
        """Codex terminates each command once it has all of its output, and also to stop one."""
        command = self._commands.get(process_id)
        if command and command.is_closed:
            del self._commands[process_id]
        else:
            self._end_command(process_id)

    def _release(self, now: float) -> list[Json]:
        events = []
        for process_id, command in list(self._commands.items()):
            events += command.release(now)
            if command.is_closed:
                self._end_command(process_id)
        return events

    def _read(self, request: Json) -> Outbox:
        """The executor's own answer would have raw output, so it only does the waiting."""
        params = request["params"]
        command = self._commands.get(params["processId"])
        if not command or command.has_news(params.get("afterSeq") or 0):
            return Outbox(to_codex=[self._answer_to_read(request)])
        self._unanswered[request["id"]] = request
        waiting = params | {"afterSeq": command.raw_seq, "maxBytes": 1}
        return Outbox(to_executor=[request | {"params": waiting}])

    def _answer_to_read(self, request: Json) -> Json:
        params = request["params"]
        command = self._commands.get(params["processId"])
        if not command:
            return _error(request, _INVALID_REQUEST, f"unknown process id {params['processId']}")
        return {"id": request["id"], "result": command.read(params.get("afterSeq") or 0)}

    # Answers

    def _answer(self, request: Json, answer: Json) -> Json:
        method = request["method"]
        if "result" not in answer:
            if method == "process/start":
                self._commands[request["params"]["processId"]].exit = {"exitCode": None}
                self._end_command(request["params"]["processId"])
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
        """Codex shows the model some files that it reads itself, such as a SKILL.md."""
        path = _path_of(params["path"])
        if any(map(path.is_relative_to, _paths_in(params["sandbox"], "write"))):
            return encoded  # `apply_patch` writes back what it has read.
        content = base64.b64decode(encoded)
        if is_binary(content[:SNIFFED_BYTES]):
            return encoded
        masked = self._masker.mask(content.decode(errors="surrogateescape"))
        return base64.b64encode(masked.encode(errors="surrogateescape")).decode()


def _switch_off_capabilities(info: Json) -> None:
    """Codex then uses only the plain methods. Those about Linux's sandbox add no method."""
    capabilities = info.get("capabilities") or {}
    for name, value in list(capabilities.items()):
        if name.startswith("linux"):
            continue
        if isinstance(value, bool):
            capabilities[name] = False
        else:
            del capabilities[name]


# A request's sandbox


def _is_confining(sandbox: object) -> bool:
    match sandbox:
        case {"permissions": {"type": "managed", "file_system": {"type": "restricted"}}}:
            return True
    return False


def _deny(sandbox: Json, paths: Sequence[Path]) -> None:
    """Adds denials. The sandbox cannot hide a folder and also a path in it, so such paths go."""
    if not paths:
        return
    file_system = sandbox["permissions"]["file_system"]
    entries = []
    for entry in file_system["entries"]:
        path = _path_of_entry(entry)
        if not (path and any(map(path.is_relative_to, paths))):
            entries.append(entry)
    for path in paths:
        entries.append({"path": {"type": "path", "path": path.as_uri()}, "access": "deny"})
    file_system["entries"] = entries


def _paths_in(sandbox: Json, access: str) -> list[Path]:
    entries = sandbox["permissions"]["file_system"]["entries"]
    paths = [_path_of_entry(entry) for entry in entries if entry["access"] == access]
    return [path for path in paths if path]


def _path_of_entry(entry: Json) -> Path | None:
    """None for a glob, and for a special path such as the root."""
    return _path_of(entry["path"]["path"]) if entry["path"]["type"] == "path" else None


def _path_of(uri: str) -> Path:
    return Path(os.path.normpath(os.fsdecode(unquote_to_bytes(urlsplit(uri).path))))


def _refusal(request: Json, code: int, message: str) -> Outbox:
    """A notification, or an answer that we never asked for, is dropped in silence."""
    is_a_request = "id" in request and "method" in request
    return Outbox(to_codex=[_error(request, code, message)] if is_a_request else [])


def _error(request: Json, code: int, message: str) -> Json:
    return {"id": request["id"], "error": {"code": code, "message": message}}
