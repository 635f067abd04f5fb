"""Hides our event loop from eventlet's other greenlets, which share its real thread.

Django refuses a query if it sees a running loop, and asyncio refuses to run a second one.
"""

import asyncio
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import greenlet

_hidden: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
"""For each of our greenlets, its own loop while it waits, and the host's while it runs."""


def keep_own_loop() -> None:
    """For the calling greenlet, from now on."""
    _watch_switches()
    _hidden[own := greenlet.getcurrent()] = None
    _swap(own)


@cache
def _watch_switches() -> None:
    def on_switch(event: str, between: tuple[object, object]) -> None:
        for one in between:
            if one in _hidden:
                _swap(one)
        if earlier is not None:
            earlier(event, between)

    earlier = greenlet.settrace(on_switch)


def _swap(own: object) -> None:
    shown, _hidden[own] = _hidden[own], asyncio._get_running_loop()
    asyncio._set_running_loop(shown)
