"""Stores a judge's answers beside their records. They are never labels."""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import select, update

from decision.store import catalog
from decision.store.db.bulk import fetch
from decision.store.db.database import Database
from decision.store.db.statements import chunks, lock_scenarios
from decision.store.tables import record
from decision.store.tallies import result_of
from decision.store.write.counts import STANDING, Adjustments

_FOUND = select(*STANDING, *record.c["version", "baseline", "effective"])


def store_answers(db: Database, scenario: str, answers: Mapping[str, str]) -> set[str]:
    """`answers` has a code for each record's id. Returns the ids of those that are not stored."""
    missing = set(answers)
    with db.write() as connection:
        lock_scenarios(connection, [scenario])
        questions, adjustments = catalog.questions(connection, scenario), Adjustments()
        alike: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for ids in chunks([*answers]):
            for row in fetch(connection, _FOUND.where(record.c.id.in_(ids))):
                missing.discard(row.id)
                if row.model_result is None:  # Else the reply to an earlier try was lost.
                    code, question = answers[row.id], questions[row.version]
                    result = result_of(question, row.baseline, row.effective, code).value
                    adjustments.judge(row, result)
                    alike[code, result].append(row.id)
        for (code, result), all_ids in alike.items():
            judged = update(record).values(model_label=code, model_result=result)
            for ids in chunks(all_ids):
                connection.execute(judged.where(record.c.id.in_(ids)))
        adjustments.write(connection)
    return missing
