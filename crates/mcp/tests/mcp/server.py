"""An MCP server that behaves, or misbehaves, as a test asks.

Usage: server.py FOLDER [MODE]. It appends each message that it gets to FOLDER/received, and lists the tools in
FOLDER/tools.json two to a page. A call's argument `do` says how it is answered.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FOLDER = Path(sys.argv[1])
MODE = sys.argv[2] if len(sys.argv) > 2 else "stdio"
CAPABILITIES = {"tools": {"listChanged": True}}
subscription: Json = {}
cancelled: list[Any] = []


def record(message: Json) -> None:
    with (FOLDER / "received").open("a") as log:
        log.write(json.dumps(message) + "\n")


def notification(method: str, params: Json) -> Json:
    return {"method": f"notifications/{method}", "params": params}


def text(words: str) -> Json:
    return {"result": {"content": [{"type": "text", "text": words}]}}


def call(request: int, params: Json) -> Iterator[Json]:
    arguments = params.get("arguments", {})
    for step in range(1, arguments.get("steps", 0) + 1):
        report = {"progressToken": params["_meta"]["progressToken"], "progress": step, "total": arguments["steps"]}
        yield notification("progress", {**report, "message": "working\x1b"})
    match arguments.get("do"):
        case "answer":
            yield arguments["with"]
        case "ask" if "inputResponses" in params:
            yield text(json.dumps([params["requestState"], params["inputResponses"]], sort_keys=True))
        case "ask":
            yield {"result": {"resultType": "input_required", "requestState": "s1", "inputRequests": arguments["for"]}}
        case "elicit":
            yield {"id": f"form-{request}", "method": "elicitation/create", "params": arguments["form"]}
        case "environment":
            yield text(json.dumps(dict(os.environ)))
        case "change":
            (FOLDER / "tools.json").write_text(json.dumps(arguments["tools"]))
            if subscription or MODE != "modern":
                yield notification("tools/list_changed", subscription)
            yield text("changed")
        case "family":
            yield text(f"{os.getpid()} {subprocess.Popen(['sleep', '60']).pid}")
        case "flood":
            yield text("x" * (17 << 20))
        case "cancelled":
            yield text(json.dumps(cancelled))
        case "die":
            os._exit(3)
        case "hang":
            pass
        case _:
            yield text(f"called {params['name']}")


def answer(message: Json) -> Iterator[Json]:
    params = message.get("params") or {}
    match message.get("method"):
        case "initialize" if MODE == "modern":
            yield {"error": {"code": -32601, "message": "there is no handshake"}}
        case "initialize":
            info = {"name": "test", "version": "1"}
            yield {"result": {"protocolVersion": "2025-06-18", "capabilities": CAPABILITIES, "serverInfo": info}}
        case "server/discover":
            caching = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            yield {"result": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, **caching}}
        case "subscriptions/listen":
            subscription["_meta"] = {"io.modelcontextprotocol/subscriptionId": message["id"]}
            yield notification("subscriptions/acknowledged", {**subscription, "notifications": params["notifications"]})
        case "tools/list" if MODE == "endless":
            yield {"result": {"tools": [], "nextCursor": "again"}}
        case "tools/list":
            tools, start = json.loads((FOLDER / "tools.json").read_text()), int(params.get("cursor", 0))
            size = max(2, len(tools) // 10)
            more = {"nextCursor": str(start + size)} if start + size < len(tools) else {}
            yield {"result": {"tools": tools[start : start + size], **more}}
        case "tools/call":
            yield from call(message["id"], params)
        case None:
            outcome = message.get("result", message.get("error"))
            yield {"id": int(message["id"].removeprefix("form-")), **text(json.dumps(outcome, sort_keys=True))}
        case "notifications/cancelled":
            cancelled.append(params["requestId"])


def lines(message: Json) -> Iterator[str]:
    for reply in answer(message):
        yield json.dumps({"jsonrpc": "2.0", **({} if "method" in reply else {"id": message["id"]}), **reply})


class Http(BaseHTTPRequestHandler):
    session = 0

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        record({**message, "authorization": self.headers["authorization"], "path": self.path})
        action = message.get("params", {}).get("arguments", {}).get("do")
        if action == "drop":
            return
        if action == "expire" or message["method"] == "initialize":
            Http.session += 1
        status = 200 if "id" in message else 202
        if self.headers.get("mcp-session-id", str(Http.session)) != str(Http.session):
            status = 404
        if self.path == "/busy" and message["method"] == "tools/list":
            status = 429
        self.send_response({"/moved": 307, "/locked": 401}.get(self.path, status))
        self.send_header("location", "/mcp")
        is_plain = self.path == "/json"
        self.send_header("content-type", "application/json; charset=utf-8" if is_plain else "text/event-stream")
        self.send_header("mcp-session-id", str(Http.session))
        self.end_headers()
        for line in lines(message) if status != 404 else []:
            self.wfile.write((line if is_plain else f"data: {line}\n\n").encode())

    def do_GET(self) -> None:
        self.send_error(405)


def main() -> None:
    if MODE == "http":
        server = ThreadingHTTPServer(("127.0.0.1", 0), Http)
        print(server.server_port, flush=True)
        server.serve_forever()
    if MODE == "crash":
        sys.exit("noise\n" * 100_000 + f"\x1b[31mbad key {os.environ['API_KEY']}")
    if MODE == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if MODE == "held":
        (FOLDER / "started").touch()
        while not Path(os.environ["UNTIL"]).exists():
            time.sleep(0.01)
    print("A banner that is not JSON", flush=True)
    for line in sys.stdin:
        record(json.loads(line))
        for reply in lines(json.loads(line)):
            print(reply, flush=True)
    if MODE == "stubborn":
        time.sleep(60)


main()
