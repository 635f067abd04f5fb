"""Checks the URLs of `notify`, and on request sends each a test."""

from collections.abc import Iterator
from importlib.util import find_spec

from decision.core.clock import SYSTEM_CLOCK
from decision.core.errors import missing_extra
from decision.core.events import Event
from decision.core.settings import Settings
from decision.runtime.logs import cause
from decision.runtime.receivers import load, of_urls
from decision.store.health import Finding

_TEST = "This is a test, sent by decision doctor --notify. Nothing has happened."


def notifications(settings: Settings, *, send: bool) -> Iterator[Finding]:
    if not settings.notify:
        if send:
            yield Finding("notify", "fail", "there is nobody to send to", "list URLs under notify")
        return
    if not find_spec("apprise"):
        yield Finding("notify", "fail", str(missing_extra("notify", "notify")), "install it")
        return
    for url, receiver in zip(settings.notify, of_urls(settings.notify), strict=True):
        try:
            load(url)
            if send:
                receiver.send(Event("test", None, _TEST, SYSTEM_CLOCK.now()))
        except Exception as error:
            fix = "check the URL against Apprise's page for that service, and the way to it"
            yield Finding("notify", "fail", f"{receiver.name}: {cause(error)}", fix)
        else:
            done = "was sent a test" if send else "is well formed; --notify sends it a test"
            yield Finding("notify", "ok", f"{receiver.name} {done}")
