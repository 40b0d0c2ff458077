"""The scripted model and the bank. They record what the refund agent does, and kill it at a chosen point."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RECEIPT = "receipt-5071"
REFUNDED, UNCONFIRMED = "Order 42 is refunded.", "I cannot confirm the refund."


class Point(Enum):
    ACCEPTED = "after the request is acknowledged"
    FIRST_REQUEST = "in the first model request"
    BEFORE_PAYMENT = "before the bank pays"
    AFTER_PAYMENT = "after the bank pays, before it replies"
    RECEIPT = "after the bank's reply, before the tool returns"
    LAST_REQUEST = "in the last model request"
    ANSWER = "after the answer, before it is delivered"


class NoReply(Exception):
    """The request came from a process that has been killed, or is about to be."""


class World:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        # Where the agent is to be killed, and the function that does it.
        self.trap: tuple[Point, Callable[[], None]] | None = None
        self.has_killed = False
        # The idempotency key of each payment. The bank pays whatever the key.
        self.payments: list[str] = []
        self.model_replies = 0
        self.answer: str | None = None
        self.answered_at = 0.0

    def has_killed_agent(self) -> bool:
        with self.lock:
            return self.has_killed

    def reach(self, point: Point) -> None:
        if not self.trap:
            return
        chosen, kill = self.trap
        if point == chosen:
            # At once, so that a write in the background gets no time to finish.
            kill()
            self.has_killed = True
        # An engine may ask the model before its caller has heard the acknowledgement.
        if self.has_killed or chosen == Point.ACCEPTED:
            raise NoReply

    def respond(self, path: str, body: str) -> str:
        match path:
            case "/accepted":
                self.reach(Point.ACCEPTED)
            case "/chat/completions":
                return self.complete(body)
            case "/refund":
                self.reach(Point.BEFORE_PAYMENT)
                self.payments.append(json.loads(body)["key"])
                self.reach(Point.AFTER_PAYMENT)
                return RECEIPT
            case "/receipt":
                self.reach(Point.RECEIPT)
            case "/answer":
                self.reach(Point.ANSWER)
                self.answered_at = time.monotonic()
                self.answer = body
            case _:
                raise ValueError(f"unknown path {path}")
        return ""

    def complete(self, body: str) -> str:
        """Asks for the refund once, and then says whether the tool's result has the bank's receipt."""
        messages = json.loads(body)["messages"]
        if not any(each["role"] == "user" and "order 42" in str(each["content"]) for each in messages):
            raise ValueError("the customer's message is missing")
        results = [str(each["content"]) for each in messages if each["role"] == "tool"]
        self.reach(Point.LAST_REQUEST if results else Point.FIRST_REQUEST)
        self.model_replies += 1
        if results:
            return event_stream({"content": REFUNDED if RECEIPT in results[-1] else UNCONFIRMED}, "stop")
        # As with a real model, each reply's call has a new id.
        call = {"index": 0, "id": f"call_{self.model_replies}", "type": "function"}
        function = {"name": "refund", "arguments": json.dumps({"order": "42"})}
        return event_stream({"tool_calls": [{**call, "function": function}]}, "tool_calls")


def event_stream(delta: dict[str, object], finish_reason: str) -> str:
    head = {
        "id": f"chatcmpl-{time.monotonic_ns()}",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "refunds",
    }
    choices = [
        {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None},
        {"index": 0, "delta": {}, "finish_reason": finish_reason},
    ]
    return "".join(f"data: {json.dumps({**head, 'choices': [each]})}\n\n" for each in choices) + "data: [DONE]\n\n"


@contextmanager
def serving(world: World) -> Iterator[str]:
    """Gives a loopback URL for one process. Each has its own, so that a dead one's last request is not answered."""
    closed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            try:
                with world.lock:
                    if closed.is_set():
                        return
                    reply = world.respond(self.path, body).encode()
            except NoReply:
                closed.wait()
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if self.path == "/chat/completions" else "text/plain")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            with world.lock:
                closed.set()
            server.shutdown()
