"""The columns of an exported file of records."""

from dataclasses import fields

from decision.core.record import Record

# `label` comes last, where a person fills it in.
COLUMNS = (*(field.name for field in fields(Record) if field.name != "label"), "label")
