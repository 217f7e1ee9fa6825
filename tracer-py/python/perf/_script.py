"""Runs the script of `ptrace-live script SCRIPT.py`, whichever of perf's two styles it has."""

from __future__ import annotations

import ast
import os
import sys
import types
from pathlib import Path
from typing import NoReturn

from . import _handlers, _input_option
from ._perf import _has_own_source

HELPERS = os.path.join(os.path.dirname(__file__), "_classic")
# Where distributions put perf's own helpers, such as SchedGui, which we do not replace.
PERF_EXEC_PATHS = ("/usr/lib/perf-core", "/usr/libexec/perf-core")
SOURCES = {"session", "live", "evlist", "parse_events", "parse_metrics"}
DATABASE_MODE = "perf_db_export_mode"


def fail(message: object, status: int = 1) -> NoReturn:
    print(f"ptrace-live: {message}", file=sys.stderr)
    sys.exit(status)


def refuse_database_mode(path: str) -> NoReturn:
    fail(
        f"{path} sets {DATABASE_MODE}, and database export is not supported; "
        "`ptrace-live export --format parquet` writes tables"
    )


def sets_database_mode(tree: ast.Module) -> bool:
    """Known before it runs, as such a script starts by making its database."""
    return any(
        isinstance(statement, ast.Assign)
        and isinstance(statement.value, ast.Constant)
        and statement.value.value
        and any(getattr(target, "id", None) == DATABASE_MODE for target in statement.targets)
        for statement in tree.body
    )


def is_standalone(tree: ast.Module) -> bool:
    """Whether it gets its own samples. Its functions may have the names of handlers even so."""
    nodes = list(ast.walk(tree))
    modules = {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.Import)
        for alias in node.names
        if alias.name == "perf"
    }
    return any(
        (
            isinstance(node, ast.Attribute)
            and node.attr in SOURCES
            and getattr(node.value, "id", None) in modules
        )
        or (
            isinstance(node, ast.ImportFrom)
            and node.module == "perf"
            and any(alias.name in SOURCES for alias in node.names)
        )
        for node in nodes
    )


def hand_on_input(tree: ast.Module, folder: str) -> None:
    """Puts the command's `-i FILE` first among the arguments of a script that takes it."""
    recording = os.environ.get("PTRACE_LIVE_INPUT_ARGUMENT")
    if not recording or "-i" in sys.argv[1:]:
        return
    functions = (node.name for node in tree.body if isinstance(node, ast.FunctionDef))
    if any(map(_handlers.is_handler, functions)) and not is_standalone(tree):
        return
    if _input_option.is_taken(tree, Path(folder)):
        sys.argv[1:1] = ["-i", recording]


def run(path: str) -> None:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        fail(f"cannot read the script {path}: {error.strerror}")
    tree = ast.parse(source, path)
    if sets_database_mode(tree):
        refuse_database_mode(path)

    installed = filter(os.path.isdir, PERF_EXEC_PATHS)
    os.environ.setdefault("PERF_EXEC_PATH", next(installed, HELPERS))
    folder = os.path.dirname(os.path.realpath(path))
    sys.path[:0] = [folder, HELPERS]
    hand_on_input(tree, folder)
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    script.__file__ = os.path.abspath(path)
    names = vars(script)
    exec(compile(tree, path, "exec", dont_inherit=True), names)

    if names.get(DATABASE_MODE):
        refuse_database_mode(path)
    if not _has_own_source() and not is_standalone(tree) and _handlers.has_any(names):
        try:
            _handlers.run(names)
        except _handlers.Refused as refused:
            fail(refused, refused.status)


def main() -> None:
    del sys.argv[0]
    try:
        run(sys.argv[0])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        # The frames that lead to the script are of no use to its author.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
