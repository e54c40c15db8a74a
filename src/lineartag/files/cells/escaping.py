"""Escaping text that a spreadsheet or an import would not treat as data.

An export puts an apostrophe before a formula, a null marker or the label of a summary row, and an import removes it.
"""

import re

# As written by Postgres, MySQL, R, pandas and Excel.
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")
NULL_MARKERS = {"NULL", "null", "\\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "None", *_ZERO_DATES}
FORMULA_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
RESERVED_VALUES = NULL_MARKERS | FORMULA_ERRORS

_SUMMARY_WORD = (
    r"(grand |sub[- ]?)?totals?|sum|summary|average|mean|count|summe|gesamt|totale|totaal|итого|всего|合計|合计"
)
_SUMMARY_LABEL = (
    rf"({_SUMMARY_WORD})( ?[:(].*| rows| items| result)?|\(?\d+ rows?( selected| affected)?[.)]?|-[-+]{{2,}}"
)
# In an id column: a number in exponent notation, or the label of a summary row or of an SQL client's footer.
SUSPECT_ID = re.compile(rf"(?P<rounded>\d([.,]\d+)?e\+\d+)|{_SUMMARY_LABEL}", re.IGNORECASE)

# Spreadsheets evaluate a cell that starts with an operator, and an import strips leading whitespace.
_FORMULA_PREFIX = re.compile(r"'*[=+\-@＝＋－＠\s]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def escape_cell(cell: str, *, is_id: bool = False) -> str:
    """Return `cell` with the apostrophes that make it literal text. `is_id` is True in an id column."""
    if cell.isalnum() and not is_id and cell not in RESERVED_VALUES:
        return cell
    if _ends_in_whitespace(cell):
        return f"'{cell}'"
    is_formula = _FORMULA_PREFIX.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return "'" + cell if is_formula or _is_reserved(cell, is_id) else cell


def unescape_cell(cell: str, *, is_id: bool = False) -> str:
    """Return the non-empty `cell` without the apostrophes that `escape_cell` adds."""
    if cell[0] != "'":
        return cell
    if cell[-1] == "'" and _ends_in_whitespace(cell):
        return cell[1:-1]
    return cell[1:] if _FORMULA_PREFIX.match(cell) or _is_reserved(cell, is_id) else cell


def _is_reserved(cell: str, is_id: bool) -> bool:
    text = cell.lstrip("'")
    return text in RESERVED_VALUES or (is_id and SUSPECT_ID.fullmatch(text) is not None)


def _ends_in_whitespace(cell: str) -> bool:
    return cell.rstrip("'")[-1:].isspace()
