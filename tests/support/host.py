"""A bare MCP host. Unlike the SDK's client it can send anything, and knows the server's pid."""

import asyncio
import itertools
import json
import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import forked
from codex_discussion_mcp import MARKER_VARIABLE

COMMAND = str(Path(sys.executable).with_name("codex-discussion-mcp"))
PATIENCE = 90


# SIGUSR1 makes the server's health clock run ten times as fast, and SIGUSR2 ends that.
HURRIABLE = """
import signal
signal.signal(signal.SIGUSR1, lambda *_: setattr(timing, "TICK", 0.05))
signal.signal(signal.SIGUSR2, lambda *_: setattr(timing, "TICK", 0.5))
"""


class ToolError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.error = error


class Host:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        self.notifications = []
        self.unclaimed = []
        self.last_text = ""
        self._ids = itertools.count(1)
        self._replies = {}
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def launch(
        cls, user, *options, command=None, env=None, client="test", setup="", root=None, **how
    ):
        """With no `command`, a fork of ours, in which the code `setup` runs first."""
        env = user.env | (env or {})
        if isinstance(command, forked.Release):
            process = await forked.Piped.start(
                [COMMAND, *options], env, user.project, command.setup
            )
        elif command:
            words = [*command, *map(str, options)]
            process = await asyncio.create_subprocess_exec(
                *words, stdin=-1, stdout=-1, env=env, cwd=user.project, limit=2**24, **how
            )
        else:
            words = [COMMAND, *options]
            process = await forked.Piped.start(
                words, env, user.project, HURRIABLE + user.setup + setup
            )
        host = cls(process)
        host.root = root
        host.greeting = await host.request(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={"roots": {}} if root else {},
            clientInfo={"name": client, "version": "0"},
        )
        host.send({"method": "notifications/initialized"})
        return host

    def send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def expect(self, request_id):
        self._replies[request_id] = asyncio.get_running_loop().create_future()
        return self._replies[request_id]

    async def request(self, method, **params):
        request_id = next(self._ids)
        self.send({"id": request_id, "method": method, "params": params})
        expected = self.expect(request_id)
        try:
            async with asyncio.timeout(PATIENCE):
                reply = await expected
        except asyncio.CancelledError:
            if not expected.cancelled() and "result" in expected.result():  # It had just come.
                self.unclaimed.append(expected.result()["result"])
            self.send({"method": "notifications/cancelled", "params": {"requestId": request_id}})
            raise
        assert "result" in reply, reply
        return reply["result"]

    async def call(self, tool, /, _meta=None, **arguments):
        meta = {"_meta": _meta} if _meta else {}
        result = await self.request("tools/call", name=tool, arguments=arguments, **meta)
        (block,) = result["content"]
        content = result["structuredContent"]
        self.last_text = block["text"]
        assert block["text"] == json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        if result.get("isError"):
            raise ToolError(content["error"])
        return content

    async def start(self, message="hello", **arguments):
        return await self.call("discussion_start", message=message, **arguments)

    async def reply(self, turn, message="again", **arguments):
        arguments["discussionId"] = turn["discussionId"]
        return await self.call("discussion_reply", message=message, **arguments)

    async def read(self, turn, **arguments):
        return await self.call("discussion_read", **ids(turn) | arguments)

    async def cancel(self, turn):
        return await self.call("discussion_cancel", **ids(turn))

    async def review(self, **arguments):
        return await self.call("discussion_review", **arguments)

    async def wait(self, *turns, **arguments):
        discussion_ids = [turn["discussionId"] for turn in turns]
        waited = await self.call("discussion_wait", discussionIds=discussion_ids, **arguments)
        return waited["results"]

    async def result(self, turn):
        return (await self.wait(turn, timeoutMs=PATIENCE * 1000))[0]

    async def listed(self, **arguments):
        return (await self.call("discussions_list", **arguments))["discussions"]

    async def finish(self, turn):
        async with asyncio.timeout(PATIENCE):
            while (page := await self.read(turn, waitMs=20_000))["status"] == "inProgress":
                pass
        return page

    async def ask(self, message="hello", *, after=None, **arguments):
        """A whole turn that must complete: a new discussion, or a reply `after` a turn."""
        if after:
            page = await self.finish(await self.reply(after, message, **arguments))
        else:
            page = await self.finish(await self.start(message, **arguments))
        assert page["status"] == "completed", page
        return page

    async def read_until(self, turn, condition):
        pauses = growing_pauses()
        async with asyncio.timeout(PATIENCE):
            while not condition(page := await self.read(turn, waitMs=next(pauses))):
                assert page["status"] == "inProgress", page
        return page

    async def pages(self, turn, cursor=None, **arguments):
        while True:
            page = await self.read(turn, cursor=cursor, **arguments)
            yield page
            if not (cursor := page["nextCursor"]):
                return

    async def whole_answer(self, turn, **arguments):
        return "".join([answer(page) async for page in self.pages(turn, **arguments)])

    @contextmanager
    def hurried(self):
        os.kill(self.pid, signal.SIGUSR1)
        yield
        os.kill(self.pid, signal.SIGUSR2)

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            return alive(psutil.Process(self.pid).children(recursive=True))
        return []

    def running(self, name):
        """The server's descendants with this name. Any may exit while we look."""
        found = []
        for process in self.descendants():
            with suppress(psutil.Error):
                if process.name() == name:
                    found.append(process)
        return found

    def children(self):
        return alive(psutil.Process(self.pid).children())

    def codex_of(self, turn):
        """The real Codex process that has this discussion's file open, below any launcher."""
        for process in self.descendants():
            with suppress(psutil.Error):
                if any(turn["discussionId"] in file.path for file in process.open_files()):
                    return process
        raise LookupError(f"no process holds {turn['discussionId']}")

    def executor_of(self, turn):
        """The real executor of this discussion's Codex. They share the value of one variable."""
        marker = self.codex_of(turn).environ()[MARKER_VARIABLE]
        for process in reversed(self.running("codex")):
            with suppress(psutil.Error):
                if (
                    "exec-server" in process.cmdline()
                    and process.environ()[MARKER_VARIABLE] == marker
                ):
                    return process
        raise LookupError(f"{turn['discussionId']} has no executor")

    async def close(self):
        """Every test ends here, so every test checks that no process is left."""
        descendants = self.descendants()
        self.process.stdin.close()
        try:
            await asyncio.wait_for(asyncio.gather(self.process.wait(), self._reader), PATIENCE)
            await eventually(lambda: not alive(descendants))
        finally:
            for process in alive(descendants):
                process.kill()
            with suppress(ProcessLookupError):
                self.process.kill()

    async def _read(self):
        while (line := await self.process.stdout.readline()).endswith(b"\n"):
            message = json.loads(line)
            if message.get("method") == "roots/list":
                uri = self.root if isinstance(self.root, str) else self.root.as_uri()
                self.send({"id": message["id"], "result": {"roots": [{"uri": uri}]}})
            elif "method" in message:
                self.notifications.append(message)
            elif (reply := self._replies.pop(message["id"], None)) and not reply.done():
                reply.set_result(message)
            elif "result" in message:
                self.unclaimed.append(message["result"])


def ids(turn):
    return {key: turn[key] for key in ("discussionId", "turnId") if key in turn}


def latest(turn):
    return {"discussionId": turn["discussionId"]}


def texts(page, role):
    return [message["text"] for message in page["messages"] if message["role"] == role]


def answer(page):
    return "".join(texts(page, "assistant"))


async def refused(call, code):
    try:
        result = await call
    except ToolError as refusal:
        result = refusal.error
    assert result.get("code") == code, result
    return result


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return [process for process in processes if is_alive(process)]


def growing_pauses():
    """In milliseconds. A look costs CPU, so a long wait takes few of them."""
    return itertools.chain(range(10, 150, 10), itertools.repeat(150))


async def eventually(condition):
    pauses = growing_pauses()
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(next(pauses) / 1000)
    return result


def working_in(folder):
    """Finds processes that slipped out of the server's tree, too."""
    return alive(p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder))
