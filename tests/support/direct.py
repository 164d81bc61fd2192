"""The real app-server with nothing of ours in between: the control, and the benchmark's floor."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from codex_discussion_mcp.codex.launch import PATH_VARIABLE


class Direct:
    def __init__(self, process):
        self._process = process
        self._ids = itertools.count()

    async def request(self, method, **params):
        request_id = next(self._ids)
        self.send({"id": request_id, "method": method, "params": params})
        reply = await self._next(lambda m: m.get("id") == request_id and "method" not in m)
        assert "result" in reply, reply
        return reply["result"]

    async def turn(self, thread_id, text="hello", **params):
        content = [{"type": "text", "text": text}]
        await self.request("turn/start", threadId=thread_id, input=content, **params)
        await self.turn_end()

    async def turn_end(self):
        ended = await self._next(lambda message: message.get("method") == "turn/completed")
        assert ended["params"]["turn"]["status"] == "completed", ended

    def send(self, message):
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def _next(self, wanted):
        while not wanted(message := json.loads(await self._process.stdout.readline())):
            pass
        return message


@asynccontextmanager
async def direct(user, arguments=("app-server",), name="direct", wrapper=()):
    process = await asyncio.create_subprocess_exec(
        *wrapper,
        user.env[PATH_VARIABLE],
        *arguments,
        stdin=-1,
        stdout=-1,
        stderr=asyncio.subprocess.DEVNULL,
        env=user.env,
        cwd=user.project,
        limit=2**26,
    )
    try:
        codex = Direct(process)
        await codex.request("initialize", clientInfo={"name": name, "version": "0"})
        codex.send({"method": "initialized"})
        yield codex
    finally:
        process.stdin.close()
        await process.stdout.read()
        await process.wait()
