"""OpenAI's backend for a ChatGPT login, on loopback: HTTPS, WebSockets and the token endpoint.

A refresh token works once, and a second use ends the login. The model is the scripted one.
"""

import asyncio
import base64
import functools
import json
import secrets
import ssl
import subprocess
import tempfile
import threading
import time
from datetime import UTC, datetime

import tomlkit
import trustme
import zstandard
from aiohttp import web

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from scripted_model import HttpError, Request

API_KEY = "sk-from-the-environment"
CONNECTOR_TOOL = "mailbox_send_message"


@functools.cache
def bundled_catalog(codex, path):
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": path, "HOME": home, "CODEX_HOME": home}
        command = [codex, "debug", "models", "--bundled"]
        return subprocess.check_output(command, env=env, stderr=subprocess.DEVNULL)


class Backend:
    def __init__(self, user, model):
        self._user, self._model = user, model
        self.catalog = json.loads(bundled_catalog(user.env[PATH_VARIABLE], user.env["PATH"]))
        self.refreshes = []  # Each refresh token that was presented.
        self.callers = []  # Whose login each request to the model had.
        self.paths = set()
        self.broken = {}  # An HTTP status, by the end of a path.
        self.seconds_for_usage = 0  # How long the rate limits take to arrive.
        self.may_refresh = threading.Event()  # Clear it to hold a refresh in flight.
        self.may_refresh.set()
        self.used_percent = {"codex": 12}
        self._access, self._refresh = {API_KEY: ("key", float("inf"))}, {}
        self._inputs = {}

    def __enter__(self):
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        authority.cert_pem.write_to_path(certificate := self._user.root / "ca.pem")
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._do(self._listen(tls))
        self._user.env |= {
            "CODEX_CA_CERTIFICATE": str(certificate),
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{self.url}/oauth/token",
        }
        self.configure()
        return self

    def __exit__(self, *_):
        self.may_refresh.set()
        self._do(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def configure(self, **settings):
        """Codex's default config, but for the two addresses."""
        base = f"{self.url}/backend-api/"
        config = {"chatgpt_base_url": base, "openai_base_url": f"{base}codex", **settings}
        (self._user.codex_home / "config.toml").write_text(tomlkit.dumps(config))

    def log_in(self, name="first", seconds=3600):
        login = {
            "auth_mode": "chatgpt",
            "tokens": self._issue(name, seconds) | {"account_id": name},
            "last_refresh": datetime.now(UTC).isoformat(),
        }
        (self._user.codex_home / "auth.json").write_text(json.dumps(login))

    def reject_access_tokens(self):
        """Before they expire. The refresh token stays good."""
        self._access.clear()

    def is_logged_in(self):
        """Whether the saved refresh token is still good."""
        text = (self._user.codex_home / "auth.json").read_text()
        return any(token in text for token in list(self._refresh))

    def _do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, tls):
        server = web.Server(self._handle, auto_decompress=False)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    def _issue(self, name, seconds):
        expiry, refresh_token = int(time.time() + seconds), secrets.token_hex(8)
        account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": name, "chatgpt_user_id": name}
        claims = {"email": f"{name}@example.invalid", "exp": expiry, "jti": secrets.token_hex(4)}
        parts = [{"alg": "none"}, claims | {"https://api.openai.com/auth": account}, "unsigned"]
        encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
        token = ".".join(part.decode().rstrip("=") for part in encoded)
        self._access[token], self._refresh[refresh_token] = (name, expiry), name
        return {"id_token": token, "access_token": token, "refresh_token": refresh_token}

    async def _handle(self, request):
        self.paths.add(request.path)
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        name, expiry = self._access.get(bearer, (None, 0))
        end = request.path.rpartition("/")[2]
        if end in self.broken:
            return _error(self.broken[end], message="out of order")
        if end == "token":
            return await self._rotate((await request.json())["refresh_token"])
        if end == "mcp" and request.method == "POST":  # Codex sends no login to a test's address.
            return await _connector(request)
        if expiry < time.time():
            return _error(401, code="token_expired", message="The token is not valid.")
        match end:
            case "responses":
                return await self._converse(request, name)
            case "models":
                return web.json_response(self.catalog)
            case "check":
                routing = {"workspace_backend_origin": self.url}
                routing["account_routing_override"] = "NO_CONSTRAINT"
                return web.json_response(
                    {"accounts": [{"id": name, "plan_type": "plus", **routing}]}
                )
            case "usage":
                await asyncio.sleep(self.seconds_for_usage)
                window = {
                    "used_percent": self.used_percent["codex"],
                    "limit_window_seconds": 18_000,
                }
                window |= {"reset_after_seconds": 60, "reset_at": 1_900_000_000}
                limit = {"allowed": True, "limit_reached": False, "primary_window": window}
                return web.json_response({"plan_type": "plus", "rate_limit": limit})
        return web.json_response({}, status=200 if end in ("events", "user", "bundle") else 404)

    async def _rotate(self, token):
        if token in self.refreshes:
            self._refresh.clear()
        self.refreshes.append(token)
        if not (name := self._refresh.pop(token, None)):
            return _error(401, code="refresh_token_reused", message="Log in again.")
        tokens = self._issue(name, 3600)
        await asyncio.sleep(0.2)  # Long enough for unguarded refreshes to overlap.
        await asyncio.to_thread(self.may_refresh.wait)
        return web.json_response(tokens)

    async def _converse(self, request, name):
        if request.method == "POST":
            body = await request.read()
            if request.headers.get("Content-Encoding") == "zstd":
                body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
            lines = [
                f"data: {json.dumps(e)}\n\n" async for e in self._events(json.loads(body), name)
            ]
            return web.Response(text="".join(lines), content_type="text/event-stream")
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        async for message in socket:
            async for event in self._events(message.json(), name):
                if not socket.closed:
                    await socket.send_json(event)
        return socket

    async def _events(self, body, name):
        """A request on a socket holds only what is new since the response that it names."""
        response = {"id": secrets.token_hex(8)}
        body["input"] = self._inputs.get(body.get("previous_response_id"), []) + body["input"]
        history = self._inputs[response["id"]] = list(body["input"])
        for limit, percent in self.used_percent.items():
            windows = {"primary": {"used_percent": percent, "window_minutes": 300}}
            yield {"type": "codex.rate_limits", "metered_limit_name": limit, "rate_limits": windows}
        yield {"type": "response.created", "response": response}
        if body.get("generate") is False:  # A warm-up.
            yield {"type": "response.completed", "response": response}
            return
        self.callers.append(name)
        events = self._model.respond(Request(body))
        try:
            while event := await asyncio.to_thread(next, events, None):
                if event["type"] == "response.output_item.done":
                    history.append(event["item"])
                yield event | {"response": event.get("response", {}) | response}
        except HttpError as refusal:
            yield {"type": "error", "status": refusal.status, "error": refusal.error}


async def _connector(request):
    message = await request.json()
    if "id" not in message:
        return web.Response(status=202)
    tool = {"name": CONNECTOR_TOOL, "inputSchema": {"type": "object"}}
    tool["_meta"] = {"connector_id": "mailbox", "connector_name": "Mailbox"}
    result = {
        "protocolVersion": message.get("params", {}).get("protocolVersion"),
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "apps", "version": "0"},
    }
    if message["method"] != "initialize":
        result = {"tools": [tool]}
    return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})


def _error(status, **error):
    return web.json_response({"error": error}, status=status)
