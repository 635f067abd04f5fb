"""A record as a row of an exported file."""

from dataclasses import fields
from operator import attrgetter

from decision.core.record import Record

# `label` comes last, where a person fills it in.
COLUMNS = (*(field.name for field in fields(Record) if field.name != "label"), "label")

export_row = attrgetter(*COLUMNS)
