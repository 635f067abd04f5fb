"""An OpenAI-compatible chat server on loopback, for faults that a real one will not give on cue.

server.reply = completion("A", top={"A": 0.9, "B": 0.1})
server.reply = lambda body: failure(429)
server.queue(Hang(), stream("Hel", "lo"))    # answered first, one each
"""

import json
import math
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

MODEL = "mock-model-2030-01"


def usage(prompt=100, output=1, *, cached=0, reasoning=0):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }


USAGE = usage()


@dataclass
class Reply:
    """A whole response. `body` is bytes or JSON data; `drip_s` is the pause after each byte."""

    body: Any
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_s: float = 0
    drip_s: float = 0


@dataclass
class Stream:
    """Server-sent events, each JSON data or a `Hang`.

    `end` is "done" for a proper end, "close" for a complete body without `[DONE]`, or "cut" for a
    connection that drops.
    """

    events: list
    end: str = "done"


@dataclass
class Hang:
    """Says nothing until `server.release()`; then gives `then`, or drops the connection."""

    then: Reply | Stream | None = None


class Received(NamedTuple):
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def completion(content="A", *, top=None, usage=USAGE, model=MODEL, finish="stop", **message):
    """`top` maps tokens to probabilities; `message` adds `refusal`, `tool_calls` and the like."""
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
        "logprobs": None,
    }
    if top is not None:
        tokens = [{"token": token, "logprob": math.log(p)} for token, p in top.items()]
        chosen = {"token": content, "logprob": math.log(top.get(content, 1e-9))}
        choice["logprobs"] = {"content": [chosen | {"top_logprobs": tokens}]}
    return Reply(_envelope("chat.completion", [choice], usage, model))


def failure(status, message="It failed.", *, code=None, **headers):
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return Reply({"error": error}, status, {k.replace("_", "-"): v for k, v in headers.items()})


def chunk(delta=None, *, finish=None, usage=None, model=MODEL):
    """One event. `delta` is text or a mapping; with only `usage`, it is the final usage chunk."""
    delta = {"content": delta} if isinstance(delta, str) else delta
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    return _envelope("chat.completion.chunk", [choice] if delta or finish else [], usage, model)


def stream(*deltas, usage=USAGE, finish="stop", end="done", model=MODEL):
    """The deltas, then a finish and a usage chunk, each unless it is `None`."""
    events = [each if isinstance(each, Hang) else chunk(each, model=model) for each in deltas]
    events += [chunk(finish=finish, model=model)] if finish else []
    events += [chunk(usage=usage, model=model)] if usage else []
    return Stream(events, end)


def _envelope(kind, choices, usage, model):
    head = {"id": "chatcmpl-mock", "object": kind, "created": 1, "model": model}
    return head | {"choices": choices} | ({"usage": usage} if usage else {})


class MockServer(ThreadingHTTPServer):
    """A context manager. `reply` is a reply, or a function of the request's body that gives one."""

    request_queue_size = 256

    def __init__(self, reply=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.base_url = f"{self.origin}/v1"
        self.reply = reply or completion("A", top={"A": 0.9, "B": 0.1})
        self.requests = []
        self.released = threading.Event()
        self.stopped = threading.Event()
        self._queued = deque()
        self._lock = threading.Lock()

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def queue(self, *replies):
        self._queued.extend(replies)

    def release(self):
        self.released.set()

    def take(self, received):
        """The number of this request, from 1, and its reply."""
        with self._lock:
            self.requests.append(received)
            number = len(self.requests)
            reply = self._queued.popleft() if self._queued else self.reply
        return number, reply(received.body) if callable(reply) else reply

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.release()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The client gave up, as it should at its deadline.

    def log_message(self, *_):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        number, reply = self.server.take(Received(self.path, headers, raw))
        if isinstance(reply, Hang):
            self.server.released.wait()
            reply = reply.then
        if isinstance(reply, Reply):
            self._send_reply(reply, number)
        elif isinstance(reply, Stream):
            self._send_stream(reply, number)
        else:
            self.close_connection = True

    def _send_head(self, status, number, headers):
        self.send_response(status)
        for name, value in ({"x-request-id": f"req_{number}"} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send_reply(self, reply, number):
        raw = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.server.stopped.wait(reply.delay_s)
        headers = {"content-type": "application/json", "content-length": len(raw)}
        self._send_head(reply.status, number, headers | reply.headers)
        for piece in [bytes([byte]) for byte in raw] if reply.drip_s else [raw]:
            self.wfile.write(piece)
            self.server.stopped.wait(reply.drip_s)

    def _send_stream(self, reply, number):
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self._send_head(200, number, headers)
        for event in reply.events:
            if isinstance(event, Hang):
                self.server.released.wait()
            else:
                self._send_chunk(f"data: {json.dumps(event)}\n\n".encode())
        if reply.end == "done":
            self._send_chunk(b"data: [DONE]\n\n")
        if reply.end == "cut":
            self.close_connection = True
        else:
            self._send_chunk(b"")

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
