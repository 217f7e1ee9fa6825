"""perf's configuration files, which are in git's syntax."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

MAX_SIZE = 1 << 20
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


def config_get(name: str, /) -> str | None:
    """The value of a setting of `perf config`, such as "call-graph.record-mode", or None.

    It is read from /etc/perfconfig and then ~/.perfconfig, or else only from $PERF_CONFIG.
    """
    found = None
    for path in paths():
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_SIZE + 1)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        if len(text) > MAX_SIZE:
            raise ValueError(f"{path} is larger than {MAX_SIZE} characters")
        found = dict(settings(text, path)).get(name, found)
    return found


def paths() -> Iterator[str]:
    def switched_off(variable: str) -> bool:
        return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")

    if "PERF_CONFIG" in os.environ:
        yield os.environ["PERF_CONFIG"]
        return
    if not switched_off("PERF_CONFIG_NOSYSTEM"):
        yield "/etc/perfconfig"
    if not switched_off("PERF_CONFIG_NOGLOBAL") and os.environ.get("HOME"):
        yield os.path.join(os.environ["HOME"], ".perfconfig")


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
