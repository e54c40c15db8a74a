"""Escapes the control characters in untrusted text before it is written to a terminal.

They are C0, DEL and C1, which start escape sequences; the line and paragraph separators; and the bidirectional
controls, which reorder what is displayed. Joiners are kept, since emoji and several scripts need them.
"""

import io
import re
from typing import IO

_NON_C0 = r"\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f"
_CONTROLS = re.compile(rf"[\x00-\x1f{_NON_C0}]")
_CONTROLS_EXCEPT_LAYOUT = re.compile(rf"[\x00-\x08\x0b-\x1f{_NON_C0}]")


def replace_controls_with_spaces(line: str) -> str:
    """Return `line` with a space for each control character, including tabs and line breaks."""
    return _CONTROLS.sub(" ", line)


def escape_line(line: str) -> str:
    """Return `line` with a Python escape for each control character, including tabs and line breaks."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], line)


def escape_controls(text: str) -> str:
    """Return `text` with a JSON escape for each control character other than tab and newline.

    If `text` is JSON, the result parses to the same value.
    """
    return _CONTROLS_EXCEPT_LAYOUT.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class EscapingWriter(io.TextIOBase):
    """Applies `escape_controls` to everything that is written to `file`."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def write(self, text: str) -> int:
        self._file.write(escape_controls(text))
        return len(text)
