"""Tells from a script's source whether it takes `-i FILE` for its recording.

perf hands its `-i` to every standalone script. One that has no such option would refuse it, or
take it for something else.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from pathlib import Path

DECLARATIONS = {"add_argument", "add_option", "option", "Option"}
GETOPTS = {"getopt", "gnu_getopt"}
# In the other names of an `-i` that is about the recording, and not an interval or the like.
OF_A_RECORDING = re.compile(r"input|file|data|path|record|trace|^-*in$", re.IGNORECASE)


def name_of(node: ast.AST) -> str:
    """The last part of a dotted name."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def strings(*nodes: ast.AST) -> list[str]:
    found = (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [part.value for part in found if isinstance(part.value, str)]


def declares_it(call: ast.Call) -> bool:
    """For a call of argparse, optparse or click."""
    names = strings(*call.args)
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    if "-i" not in names or "is_flag" in given:
        return False
    if "action" in given and strings(given["action"]) not in (["store"], ["append"]):
        return False
    if "type" in given and {name_of(given["type"]), *strings(given["type"])} & {"int", "float"}:
        return False
    names.remove("-i")
    names += strings(*(given[key] for key in ("dest", "metavar", "default") if key in given))
    return not names or any(map(OF_A_RECORDING.search, names))


def getopt_has_it(call: ast.Call) -> bool:
    short, long = strings(*call.args[1:2]), strings(*call.args[2:])
    alike = [name for name in long if name.startswith("i")]
    return "i:" in "".join(short) and (not alike or any(map(OF_A_RECORDING.search, alike)))


def takes_it(tree: ast.Module) -> bool:
    nodes = list(ast.walk(tree))
    # The option of a subcommand cannot come first.
    subcommands = {
        name_of(target)
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
        for target in node.targets
        if name_of(node.value.func) == "add_parser"
    }
    for node in nodes:
        if isinstance(node, ast.Call):
            called, owner = name_of(node.func), name_of(getattr(node.func, "value", node))
            if called in DECLARATIONS and owner not in subcommands and declares_it(node):
                return True
            if called in GETOPTS and getopt_has_it(node):
                return True
            if called == "index" and strings(*node.args) == ["-i"]:
                return True
        elif isinstance(node, ast.Compare) and {"-i", "--input"} <= set(strings(node)):
            return True
    return False


def own_modules(tree: ast.Module, folder: Path) -> Iterator[ast.Module]:
    """Those that the script imports from its own folder."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
    for name in sorted(names):
        try:
            yield ast.parse((folder / f"{name.replace('.', '/')}.py").read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue  # If it matters, the import will say so.


def is_taken(tree: ast.Module, folder: Path) -> bool:
    return takes_it(tree) or any(map(takes_it, own_modules(tree, folder)))
