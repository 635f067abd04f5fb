"""The hashes that 0.1.0 gave these tables."""

import pytest

from decision.providers.rule import create

VERSIONS = {
    "plan == 'pro' and 'refund' in lower(evidence)": "86a17c057068",
    "upper(lower(größe)) != 'X' or not vip": "667969b4a85f",
    "-1 < a * 2 - b / 4 <= 3.50 and abs(min(a, -3)) % 2 // 1 == 3": "8370dfda908f",
    "country not in ['DE', ('FR', 1)] and tags == ['a'] and n in (1,) and m in {2, 3} "
    "and k in []": "58a52438ac02",
    "orders[-1]['total'] >= 0.12345678901234567890123 and note is not null": "c27de8c3d943",
    "contains_any(lower(evidence), ['a', 'b']) and startswith(code, ['A']) "
    "and len(baseline) > max(1, 2)": "1623110fcc0c",
    "seen < '2026-03-09T14:30:00Z'": "435e8baf7d69",
    True: "13aef620b078",
}


@pytest.mark.parametrize(("when", "version"), VERSIONS.items())
def test_a_table_keeps_its_version(when, version):
    assert create({"rules": [{"when": when, "then": "x"}]}, None).version == version
