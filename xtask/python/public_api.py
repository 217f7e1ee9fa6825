"""Holds the crate's public items to tracer/public-api.txt, or with --write lists them there.

It reads rustdoc's JSON, and fails too if a public item names a type that users cannot.
"""

from __future__ import annotations

import difflib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LISTING = ROOT / "tracer/public-api.txt"
STANDARD = {"std", "core", "alloc"}
# The other auto traits are unstable, or follow from details that are no promise.
AUTO_TRAITS = {"Send", "Sync"}

Item = dict[str, Any]


def document() -> Item:
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        # Only rustdoc may see the variable: build scripts would run again for it.
        rustdoc = Path(folder, "rustdoc")
        rustdoc.write_text('#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n')
        rustdoc.chmod(0o755)
        command = "cargo rustdoc --locked --lib --package ptrace-live -- -D warnings"
        as_json = ["-Zunstable-options", "--output-format=json"]
        environment = {**os.environ, "RUSTDOC": str(rustdoc)}
        subprocess.run([*command.split(), *as_json], cwd=ROOT, env=environment, check=True)
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    crate: Item = json.loads((target / "doc/ptrace_live.json").read_text())
    return crate


def declaration(item: Item) -> str:
    """Its source, up to its body."""
    span = item["span"]
    (first, start), (last, end) = span["begin"], span["end"]
    lines = (ROOT / span["filename"]).read_text().splitlines()[first - 1 : last]
    lines[-1] = lines[-1][: end - 1]
    lines[0] = lines[0][start - 1 :]
    text = " ".join(re.split(r"[{;]|\(pub\(", " ".join(lines))[0].split())
    text = re.sub(r"\bmut self\b(?<!&mut self)|^pub ", lambda it: it[0][4:], text)
    return text.replace("( ", "(").replace(", )", ")")


def paths_in(value: Any) -> Iterator[Item]:
    """Each type or trait that some part of an item names."""
    if isinstance(value, dict) and "path" in value and "id" in value:
        yield value
    if isinstance(value, (dict, list)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from paths_in(part)


def members(crate: Item, item: Item, name: str) -> Iterator[tuple[str, Item]]:
    """A line for the item, and for each of its fields, variants, methods and traits."""
    ((kind, inner),) = item["inner"].items()
    if kind == "impl":
        trait = inner["trait"] and inner["trait"]["path"].split("::")[-1]
        if inner["blanket_impl"] or inner["is_negative"] or trait == "StructuralPartialEq":
            return
        if trait and (not inner["is_synthetic"] or trait in AUTO_TRAITS):
            yield f"{name}: impl {trait}", {"inner": inner["trait"]}
    else:
        name = f"{name}::{item['name']}".removeprefix("::")
        text = kind if kind in ("struct", "enum", "variant") else declaration(item)
        yield f"{name}: {'non_exhaustive ' * ('non_exhaustive' in item['attrs'])}{text}", item
    ids = [it for key in ("variants", "items", "impls") for it in inner.get(key, [])]
    shape = inner.get("kind")
    for fields in shape.values() if isinstance(shape, dict) else []:
        ids += fields["fields"] if isinstance(fields, dict) else fields
    for member in filter(None, (crate["index"].get(str(it)) for it in ids)):
        if kind != "impl" or not inner["trait"] or "assoc_type" in member["inner"]:
            yield from members(crate, member, name)


def main() -> int:
    crate = document()
    index = crate["index"]
    roots = [index[str(it)] for it in index[str(crate["root"])]["inner"]["module"]["items"]]
    roots = [index[str(it["inner"]["use"]["id"])] if "use" in it["inner"] else it for it in roots]
    found = [pair for root in roots for pair in members(crate, root, "")]

    public = {root["id"] for root in roots}
    faults = [
        f"{line}\n    names {path['path']}, which is not public"
        for line, item in found
        for path in paths_in(item["inner"])
        if path["id"] not in public
        and crate["paths"].get(str(path["id"]), {"path": [""]})["path"][0] not in STANDARD
    ]
    lines = sorted({line for line, _ in found})
    if sys.argv[1:] == ["--write"]:
        LISTING.write_text("".join(f"{line}\n" for line in lines))
    changes = list(difflib.unified_diff(LISTING.read_text().splitlines(), lines, n=0, lineterm=""))
    if changes:
        faults += [*changes, "if that is meant: python3 xtask/python/public_api.py --write"]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
