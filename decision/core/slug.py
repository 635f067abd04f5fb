"""How a scenario's name stands in the dashboard's addresses."""

import re


def slug(name: str) -> str:
    """A name as one part of a path. Servers decode `%2F` before routing, so a slash is `~2F`."""
    return re.sub(r"[~/\\]|^\.", lambda found: f"~{ord(found[0]):02X}", name)
