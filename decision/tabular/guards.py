"""Keeps text as text in a spreadsheet, and undoes that when the file is read back."""

import re

_FORMULA = re.compile(r"['\s]*[=+\-@]|'*[\t\r]")
# Text that a spreadsheet would turn into a number or a date, and then show or save differently.
_NUMERIC = r"[0-9][0-9.,:/ eE+%-]*"
_KEPT_AS_TEXT = re.compile(f'="({_NUMERIC})"')
_REWRITTEN = re.compile(rf"(?!(0|[1-9][0-9]{{0,10}})(\.[0-9]{{0,8}}[1-9])?\Z){_NUMERIC}")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?", re.ASCII)


def guarded(text: str) -> str:
    """A formula gets a `'`. What would be taken for a number, as `00123` is, becomes `="00123"`."""
    if (first := text[:1]).isalpha():
        return text
    if first.isdecimal():
        return '="' + text + '"' if _REWRITTEN.fullmatch(text) else text
    return "'" + text if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unguarded(cell: str) -> str:
    """Also without the spaces around it."""
    if (first := cell[:1]) == "=" and (kept := _KEPT_AS_TEXT.fullmatch(cell)):
        return kept[1].strip()
    return (cell[1:] if first == "'" and _FORMULA.match(cell) else cell).strip()
