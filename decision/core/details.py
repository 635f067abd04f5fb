"""How the hourly counts spell where an answer came from."""


def cell_detail(step: str, why: str) -> str:
    """A cascade's step and a proposal's `why`, either of which may be empty. No code has a bar."""
    return f"{step}|{why}"[:128] if step else why


def step_and_why(detail: str) -> tuple[str, str]:
    step, _, why = detail.rpartition("|")
    return step, why
