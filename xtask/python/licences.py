"""Prints the licences of all that is linked into what we ship."""

import importlib.util
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
TARGETS = ["x86_64-unknown-linux-musl", "aarch64-unknown-linux-musl", "x86_64-unknown-linux-gnu"]
IN_ZIG = {"musl (MIT)": "libc/musl/COPYRIGHT", "libunwind (LLVM)": "libunwind/LICENSE.TXT"}


def cargo(folder: str, *args: str) -> str:
    return subprocess.check_output(["cargo", *args, "--locked"], cwd=folder, text=True)


def crates(folder: str, *choice: str) -> dict[str, Path]:
    """Each crate's title, and its source."""
    tree = cargo(folder, "tree", "--edges=normal,no-proc-macro", "--prefix=none", *choice)
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    return {
        f"{it['name']} {it['version']} ({it['license']})": Path(it["manifest_path"]).parent
        for it in json.loads(cargo(folder, "metadata", "--format-version=1"))["packages"]
        if it["source"] and (it["name"], f"v{it['version']}") in used
    }


def main() -> None:
    targets = [f"--target={target}" for target in TARGETS]
    found = crates(".", "-p", "ptrace-live", "-p", "ptrace-live-py", *targets)
    found |= crates("tracer-ebpf")
    users = defaultdict(list)
    for title, source in sorted(found.items()):
        # A crate that wraps a C library has that one's licence in a folder.
        for path in sorted([*source.glob("*"), *source.glob("*/*")]):
            if path.is_file() and NOTICE.match(path.name) and path.suffix != ".rs":
                users[path.read_text(errors="replace").strip()].append(title)
    zig = importlib.util.find_spec("ziglang")
    assert zig and zig.origin, "ziglang is not installed"
    for title, name in IN_ZIG.items():
        users[(Path(zig.origin).parent / "lib" / name).read_text().strip()].append(title)

    print("ptrace-live includes these works. Of several licences joined by OR, any one applies.\n")
    print("Rust's standard library (MIT OR Apache-2.0)", *IN_ZIG, *sorted(found), sep="\n")
    for text, titles in users.items():
        print("", "=" * 78, *dict.fromkeys(titles), "-" * 78, text, sep="\n")


if __name__ == "__main__":
    main()
