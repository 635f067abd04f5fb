"""The command that erases a person, for the layer and the command line alike."""

from decision.core.clock import Clock
from decision.core.errors import InputError
from decision.core.snapshot import InvalidRequestError, as_id
from decision.rollout.audit import operator
from decision.store.db.database import Database
from decision.store.write.erasures import Erased, erase


def erase_person(
    db: Database, subject: object, unit: object, workspace: object, *, clock: Clock
) -> Erased:
    """Raises `InputError` and `StoreError`."""
    ids: dict[str, str | None] = {}
    for name, given in (("subject", subject), ("unit", unit), ("workspace", workspace)):
        try:
            ids[name] = None if given is None else as_id(given)
        except InvalidRequestError as error:
            raise InputError(f"{name}: {error}") from None
        # A blank subject must not turn into "everyone in the workspace".
        if ids[name] == "":
            raise InputError(f"the {name} to erase is blank")
    if not any(ids.values()):
        raise InputError("name the subject, the unit or the workspace to erase")
    return erase(db, who=operator(), now_us=clock.micros(), **ids)
