"""An app-server for what the real one cannot be made to do. `FAULT` says how it misbehaves."""

import json
import os
import sys
import threading
from pathlib import Path

FAULT = os.environ.get("FAULT")
THREAD, TURN = "thread-1", "turn-1"
DECLINABLE = [
    "item/commandExecution/requestApproval",
    "item/fileChange/requestApproval",
    "item/permissions/requestApproval",
    "item/tool/requestUserInput",
    "mcpServer/elicitation/request",
]
UNANSWERED = [("mute", "turn/start"), ("mute-list", "thread/list")]


def emit(message):
    write(json.dumps(message).encode() + b"\n")


def write(data):
    with open(os.environ["JOURNAL"] + ".out", "ab") as journal:
        journal.write(data[:10_000])
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def notify(method, **params):
    emit({"method": method, "params": {"threadId": THREAD, "turnId": TURN, **params}})


def say(text, item_id="m", **address):
    item = {"type": "agentMessage", "id": item_id, "text": text, "phase": "final_answer"}
    notify("item/completed", item=item, completedAtMs=0, **address)


def end(turn_id=TURN, **address):
    notify("turn/completed", turn={"id": turn_id, "status": "completed", "items": []}, **address)


def model(name):
    efforts = [{"reasoningEffort": "low", "description": ""}]
    return dict.fromkeys(("id", "model", "displayName", "description"), name) | {
        "isDefault": name == "first",
        "defaultReasoningEffort": "low",
        "supportedReasoningEfforts": efforts,
    }


def opened(params):
    honest = {
        "thread": {"id": THREAD, "cwd": params["cwd"]},
        "activePermissionProfile": {"id": params["config"]["default_permissions"]},
        "sandbox": {"type": "readOnly", "networkAccess": False},
        "approvalPolicy": "never",
    }
    (profile,) = params["config"]["permissions"].values()
    if writable := [path for path, access in profile["filesystem"].items() if access == "write"]:
        honest["sandbox"] |= {"type": "workspaceWrite", "writableRoots": writable}
        honest["sandbox"] |= {"excludeSlashTmp": True, "excludeTmpdirEnvVar": True}
    return honest | {
        "other-profile": {"activePermissionProfile": {"id": "mine"}},
        "no-profile": {"activePermissionProfile": None},
        "writable": {"sandbox": {"type": "workspaceWrite", "networkAccess": False}},
        "network": {"sandbox": {"type": "readOnly", "networkAccess": True}},
        "asks": {"approvalPolicy": "on-request", "approvalsReviewer": "auto_review"},
        "unreadable-answer": {"thread": 7},
    }.get(FAULT, {})


def take_turn():
    notify("turn/started", turn={"id": TURN, "status": "inProgress", "items": []})
    say("so far")
    match FAULT:
        case "noise":
            write(b"\xff\xfe not text\n[1]\n\n" + b"[" * 100_000 + b"\n")
            sys.stderr.write("x" * 20_000_000)
            notify("some/future/event")
            notify("item/completed", item={"type": "hologram", "id": "h"})
            emit({"id": 9999, "result": {}})
            say("not ours", "x", threadId="another")
            say("not this turn's", "y", turnId="earlier")
            end(threadId="another")
            end("earlier")
            say(", half an emoji \ud83d", "z")
        case "requests":
            for method in [*DECLINABLE, "some/future/request"]:
                emit({"id": method, "method": method, "params": {"threadId": THREAD}})
            return
        case "oversized":
            write(b"x" * (64 * 2**20 + 1))
        case "unreadable-event":
            notify("turn/completed", turn=None)
        case "exit":
            sys.stderr.write("x" * 5_000_000 + "\n\x1b[31mpanic: out of ideas\x1b[0m\n")
            sys.exit(3)
        case "closes-stdout":
            os.close(1)
            threading.Event().wait()
        case "deaf":
            threading.Event().wait()
        case "unreadable-usage":
            notify("thread/tokenUsage/updated", tokenUsage={"renamed": 1})
        case "orphan":
            os.system('sleep 600 <&- >&- 2>&- & echo $! >"$JOURNAL.orphan"')
        case "ignores-interrupt" | "mute-list":
            return
    end()


def answer(method, params):
    match method:
        case "initialize":
            version = "0.163.9" if FAULT == "old" else "0.169.0"
            return {"userAgent": f"x/{version} (Linux)", "codexHome": os.environ["CODEX_HOME"]}
        case "config/read":
            return {"config": {}}
        case "thread/turns/list" | "skills/list" | "thread/attachment/list":
            return {"data": []}
        case "account/read":
            return {"account": None, "requiresOpenaiAuth": False}
        case "model/list" if "cursor" in params:
            return {"data": [model("second")], "nextCursor": "2" if FAULT == "loop" else None}
        case "model/list":
            return {"data": [model("first")], "nextCursor": "2"}
        case "thread/start":
            return opened(params)
        case "turn/start":
            return {"turn": {"id": TURN, "status": "inProgress", "items": []}}
    return {}


def main():
    journal = Path(os.environ["JOURNAL"])
    if FAULT == "sqlite-once" and not journal.exists():
        journal.touch()
        sys.exit("failed to initialize sqlite state runtime")
    if FAULT == "noise":
        write(b"Welcome to Codex!\n")
    for line in sys.stdin.buffer:
        with journal.open("ab") as file:
            file.write(line)
        message = json.loads(line)
        method = message.get("method")
        if message.get("id") == "some/future/request":
            end()
        if not method or "id" not in message or (FAULT, method) in UNANSWERED:
            continue
        reply = {"id": message["id"], "result": answer(method, message["params"])}
        if (FAULT, method) == ("events-first", "turn/start"):
            take_turn()
            emit(reply)
        else:
            emit(reply)
            if method == "turn/start":
                take_turn()


if __name__ == "__main__":
    main()
