"""The syntax of perf's configuration files, which is git's."""

from __future__ import annotations

import re
from collections.abc import Iterator

SECTION = re.compile(r'\s*\[\s*([\w.-]+)(?:\s+"((?:[^"\\\n]|\\.)*)")?\s*\]')
ENTRY = re.compile(
    r"""\s*([A-Za-z][\w-]*) [ \t]*
    (?: = ( (?: [^"\\\n\#;] | \\. | "(?:[^"\\\n]|\\.)*" )* ) )?
    (?=[\n\#;]|\Z)""",
    re.VERBOSE | re.DOTALL,
)
COMMENT = re.compile(r"\s*(?:[#;][^\n]*|\Z)")
PIECE = re.compile(r'\\(.)|(")|(\s)|(.)', re.DOTALL)
ESCAPES = {"\n": "", "n": "\n", "t": "\t", "b": "\b"}


def settings(text: str, path: str) -> Iterator[tuple[str, str]]:
    section, at = "", 0
    while at < len(text):
        if match := SECTION.match(text, at):
            section = match[1].lower()
            if match[2] is not None:
                section += "." + re.sub(r"\\(.)", r"\1", match[2])
        elif match := ENTRY.match(text, at):
            yield f"{section}.{match[1]}", "true" if match[2] is None else unquoted(match[2])
        elif not (match := COMMENT.match(text, at)):
            line = text.count("\n", 0, len(text) - len(text[at:].lstrip())) + 1
            raise ValueError(f"{path}, line {line}: expected [section] or name = value")
        at = match.end()


def unquoted(value: str) -> str:
    """Outside quotes, a run of spaces counts as one, and as none at either end."""
    pieces: list[str] = []
    quoted = gap = False
    for escaped, quote, space, other in PIECE.findall(value):
        if space and not quoted:
            gap = bool(pieces)
            continue
        if gap:
            pieces.append(" ")
        gap = False
        quoted ^= bool(quote)
        pieces.append(ESCAPES.get(escaped, escaped) or space or other)
    return "".join(pieces)
