"""Looks for events, and sends those that wait. Each receiver has a thread while it has messages."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from time import monotonic
from typing import TYPE_CHECKING

from decision.core import threads
from decision.core.clock import SECOND_US
from decision.core.errors import StoreError
from decision.runtime.logs import cause, log
from decision.runtime.process.periodic import Job, Periodic
from decision.runtime.receivers import Receiver, of_functions, of_urls
from decision.runtime.recording.recorder import Recorder
from decision.store import outbox
from decision.store.control import FLEET
from decision.store.outbox import Message

if TYPE_CHECKING:
    from decision.rollout.watching import Watcher

POLL_S = 2.0
WATCH_S = 30.0

_TIDY_S = 3600
_LEASE_US = 120 * SECOND_US
_FIRST_RETRY_S, _LAST_RETRY_S = 5, 600
_LAST_WORDS_S = 0.5


class Notifier(Periodic):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._setup = recorder, recorder.setup
        setup, now = recorder.setup, monotonic()
        self._db, self._now = setup.db, setup.clock.micros
        self._subscribed: object = None
        self._senders: dict[str, threads.Thread] = {}
        self._busy: set[str] = set()
        jobs = [
            Job("tidy notifications", self._tidy, _TIDY_S, now),
            Job("send notifications", self._send, POLL_S, now),
            Job("look for changes to tell of", self._read_audit, POLL_S, now),
            Job("look for events to tell of", self._watch, WATCH_S, now),
        ]
        super().__init__(jobs, recorder.warnings)
        self._sending = jobs[1]

    def run(self) -> None:
        super().run()
        deadline = monotonic() + _LAST_WORDS_S
        for sender in self._senders.values():  # Else a message on its way would be sent again.
            sender.join(deadline - monotonic())

    @cached_property
    def _watcher(self) -> "Watcher":
        """Imported on this thread, and not on that of the host's first call."""
        from decision.rollout.watching import Watcher

        setup = self._setup
        return Watcher(setup.db, setup.clock, setup.settings.dashboard_url, WATCH_S)

    def _receivers(self) -> dict[str, Receiver]:
        found = of_urls(self._setup.settings.notify) + of_functions(self._setup.hooks.listeners)
        return {one.key: one for one in found}

    def _scenarios(self) -> dict[str, int]:
        """Those of this process, each with the time from which on its events are news."""
        self._recorder.register()
        since = {name: one.definition.declared_us for name, one in self._setup.plans.copy().items()}
        since[FLEET] = min(since.values(), default=self._now())
        wanted = (self._db.generation, self._receivers().keys(), since.keys())
        if wanted != self._subscribed:
            outbox.subscribe(self._db, wanted[1], since, self._now())
            self._subscribed = wanted
            vars(self).pop("_watcher", None)  # The store may be a new one.
        return since

    def _tidy(self) -> Iterator[None]:
        self._subscribed = None
        if given_up := outbox.forget_old(self._db, self._now()):
            log.warning("gave up %d notification(s) that could not be sent for a day", given_up)
        yield from ()

    def _read_audit(self) -> Iterator[None]:
        if self._watcher.read_audit(self._scenarios()):
            self.hurry(self._sending)
        yield from ()

    def _watch(self) -> Iterator[None]:
        setup, since = self._setup, self._scenarios()
        self._watcher.check_budgets(setup.settings.providers, since.pop(FLEET))
        for name, since_us in since.items():
            for one in setup.plans[name].candidates:
                if one.provider is not None:
                    yield
                    self._watcher.check(setup.versions.stored(one.declaration), since_us)

    def _send(self) -> Iterator[None]:
        receivers, idle = self._receivers(), self._receivers().keys() - self._busy
        known = {FLEET, *self._setup.plans.copy()}
        waiting = [one for one in outbox.waiting(self._db, idle) if one.scenario in known]
        now_us = self._now()
        for key in idle:
            # All are tried when one is due: a new one overtakes none, and waits for no retry.
            own = [one for one in waiting if one.receiver == key]
            if any(one.due_us <= now_us for one in own) and all(
                one.leased_us <= now_us for one in own
            ):
                self._busy.add(key)
                work = partial(self._deliver, receivers[key], own)
                self._senders[key] = threads.Thread("sender", work)
        yield from ()

    def _deliver(self, receiver: Receiver, messages: Sequence[Message]) -> None:
        try:
            for one in messages:
                if self._stopped or not outbox.lease(self._db, one, self._now() + _LEASE_US):
                    break
                try:
                    receiver.send(one.event)
                except Exception as error:
                    self._warn(receiver, error)
                    wait_s = min(_FIRST_RETRY_S * 2**one.attempts, _LAST_RETRY_S)
                    self._release(
                        partial(outbox.put_off, due_us=self._now() + wait_s * SECOND_US), one
                    )
                else:
                    self._release(outbox.remove, one)
        except Exception as error:
            self._warn(receiver, error)
        finally:
            self._busy.discard(receiver.key)

    def _release(self, how: Callable[..., None], one: Message) -> None:
        """It waits out an outage: a lease holds up later messages, and ends in sending it again."""
        while True:
            try:
                return how(self._db, one)
            except StoreError:
                if self._stopped:
                    raise
                threads.sleep(_LAST_WORDS_S / 2)

    def _warn(self, receiver: Receiver, error: Exception) -> None:
        message = "a notification to %s failed, and will be tried again: %s"
        self._warnings.warn(("notify", receiver.key), message, receiver.name, cause(error))
