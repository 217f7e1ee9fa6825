"""perf's configuration files."""

from __future__ import annotations

import os
from collections.abc import Iterator

MAX_SIZE = 1 << 20


def config_get(name: str, /) -> str | None:
    """The value of a setting of `perf config`, such as "call-graph.record-mode", or None.

    It is read from /etc/perfconfig and then ~/.perfconfig, or else only from $PERF_CONFIG.
    """
    # Its regular expressions would take most of the time of `import perf`.
    from ._config_syntax import settings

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
