"""The scripted model of a real host: it calls our tools, in each vendor's wire format."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scripted_model import call, say

QUESTION = "Is the design sound?"
SERVER = "codex-discussion"


# After each tool, the next one and its arguments, given the id in its result.
ORDINARY = {
    None: lambda _: ("models_list", {}),
    "models_list": lambda _: ("discussion_start", {"message": QUESTION}),
    "discussion_start": lambda found: (found and "discussion_wait", {"discussionIds": [found]}),
}
COMPAT = {
    None: lambda _: ("codex", {"prompt": QUESTION, "config": {"model_reasoning_effort": "high"}}),
    "codex": lambda found: ("codex-reply", {"prompt": "And then?", "threadId": found}),
}


ARGUMENT = {
    None: lambda _: (
        "discussion_start",
        {"message": QUESTION, "position": "It is.", "wait": True},
    ),
    "discussion_start": lambda found: (
        "discussion_reply",
        {"discussionId": found, "message": "Look again.", "wait": True},
    ),
    "discussion_reply": lambda found: (
        "discussion_conclude",
        {"discussionId": found, "wait": True},
    ),
}


class Agent:
    """Follows a plan, and stops."""

    def __init__(self):
        self.plan = ORDINARY
        self.results = {}
        self.prompts = []
        self.steps = None  # In place of a plan: the host's own tools, or None to stop.
        self._called = None

    def next_step(self, prompt):
        step = self.steps.pop(0) if self.steps else None
        return (step(prompt) if callable(step) else step) or (None, None)

    def next_call(self, result):
        if self._called:
            self.results[self._called] = result
        found = re.search(r"(?:discussion|thread)Id\W+([\da-f-]{36})", result or "")
        tool, arguments = self.plan.get(self._called, lambda _: (None, None))(found and found[1])
        self._called = tool or "nothing"
        return tool, arguments

    def as_codex(self, request):
        """A step for the scripted model, which here serves the host and our Codex alike."""
        if request.question == QUESTION:
            return say(f"echo: {QUESTION}")(request)
        tool, arguments = self.next_call(self._called and request.tool_output)
        namespace = "mcp__" + SERVER.replace("-", "_")
        return (call(tool, arguments, namespace=namespace) if tool else say("Done."))(request)

    def as_claude(self, body):
        self.prompts.append(json.dumps(body["messages"]))
        blocks = [b for m in body["messages"] for b in m["content"] if isinstance(b, dict)]
        results = [json.dumps(b) for b in blocks if b["type"] == "tool_result"]
        names = sorted(set(re.findall(r"mcp__[\w-]*codex[\w-]*__[\w-]+", self.prompts[-1])))
        if self.steps is not None:
            tool, arguments = self.next_step(self.prompts[-1]) if body.get("tools") else (None, {})
            name = tool
        elif results:
            tool, arguments = self.next_call(results[-1])
            name = f"{names[0].rpartition('__')[0]}__{tool}"
        else:  # At first the model sees our tools' names only, and must load them.
            name = tool = "ToolSearch"
            arguments = {"query": f"select:{','.join(names)}"}
        unique = len(self.prompts)
        if tool:
            block = {"type": "tool_use", "id": f"toolu_{unique}", "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{unique}", "role": "assistant", "content": [], "usage": usage}
        stop = {"stop_reason": "tool_use" if tool else "end_turn"}
        return [
            {"type": "message_start", "message": message | {"model": body["model"]}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]

    def as_gemini(self, body):
        self.prompts.append(json.dumps(body))
        if self.steps is not None:
            tool, arguments = self.next_step(self.prompts[-1])
            name = tool
        else:
            tool, arguments = self.next_call(json.dumps(body["contents"][-1]))
            name = f"mcp_{SERVER}_{tool}"
        part = {"functionCall": {"name": name, "args": arguments}}
        content = {"role": "model", "parts": [part if tool else {"text": "Done."}]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


class VendorEndpoint(ThreadingHTTPServer):
    def __init__(self, agent):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.agent = agent
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "streamGenerateContent" in self.path:
            events = self.server.agent.as_gemini(body)
        elif body.get("stream"):
            events = self.server.agent.as_claude(body)
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass
