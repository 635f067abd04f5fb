"""The team's database: tables, writes, queries, retention and the budget ledger."""
