"""Two simulated models behind an OpenAI-style address on loopback, so the example needs no key.

A task is a sum. The large model gets every sum right; the small one, those of two numbers.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from decision.agents.router import RouterSettings

ROUTES = Path(__file__).with_name("routes.yaml")
PORT = 8091


class _Models(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(raw)
        numbers = [int(n) for n in re.findall(r"\d+", request["messages"][0]["content"])]
        total = sum(numbers[:2] if request["model"] == "simulated-small" else numbers)
        message = {"role": "assistant", "content": f"The total is {total}."}
        reply = {
            "model": request["model"],
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": {"prompt_tokens": len(raw) // 4, "completion_tokens": 8},
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def simulated_models(port: int = 0) -> Iterator[RouterSettings]:
    """Serves the models, and yields the example's routes pointed at them."""
    with ThreadingHTTPServer(("127.0.0.1", port), _Models) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        written = RouterSettings.load(ROUTES).model_dump(exclude_unset=True)
        for route in written["routes"].values():
            route["base_url"] = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield RouterSettings.load(written)
        finally:
            server.shutdown()


if __name__ == "__main__":
    with simulated_models(PORT), suppress(KeyboardInterrupt):
        print(f"Simulated models at http://127.0.0.1:{PORT}/v1; Ctrl-C stops them.", flush=True)
        threading.Event().wait()
