"""A webhook and a mail server on loopback, which keep what they are sent."""

import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support import needs

SECRET = "s3cr3tT0ken"


@contextmanager
def webhook():
    """Set `status` to have it refuse, and clear `answers` to have it hang."""
    hook = SimpleNamespace(taken=[], tries=0, status=200, answers=threading.Event())
    hook.answers.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hook.tries += 1
            hook.answers.wait()
            if (status := hook.status) == 200:
                hook.taken.append(body)
            self.send_response(status)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        hook.url = f"json://user:{SECRET}@127.0.0.1:{server.server_port}/hooks/{SECRET}?rto=60"
        try:
            yield hook
        finally:
            hook.answers.set()
            server.shutdown()
            thread.join()


@contextmanager
def mail_server():
    mails = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            mails.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    port = needs.free_port()
    controller = needs.module("aiosmtpd.controller").Controller(
        Handler(), "127.0.0.1", port, ready_timeout=30, server_hostname="localhost"
    )
    controller.start()
    try:
        where = "smtp=127.0.0.1&mode=insecure&from=layer@example.com&to=team@example.com"
        yield SimpleNamespace(url=f"mailto://127.0.0.1:{port}?{where}", mails=mails)
    finally:
        controller.stop()
