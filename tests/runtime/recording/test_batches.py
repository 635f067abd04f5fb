from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision import StoreError
from decision.runtime.recording.batches import Batch, store_each
from decision.store.db.errors import RowsRejectedError


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(0, 20))
def test_each_good_row_is_stored_once_and_in_order_through_an_outage(is_bad, outage_at):
    stored, refused, tries = [], [], iter(range(10**6))

    def store(batch):
        if next(tries) == outage_at:
            raise StoreError("away")
        if any(is_bad[row] for row in batch.rows):
            raise RowsRejectedError("refused")
        stored.extend(batch.rows)

    held = deque([Batch("rows", range(len(is_bad)))])
    while held:
        try:
            for batch, _ in store_each(held, store):
                refused.extend(batch.rows)
        except StoreError as error:
            if isinstance(error, RowsRejectedError):
                pytest.fail("a refusal must not end the work")
    assert stored == [row for row, bad in enumerate(is_bad) if not bad]
    assert refused == [row for row, bad in enumerate(is_bad) if bad]
