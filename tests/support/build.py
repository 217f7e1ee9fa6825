"""Compiles the workloads, once for each source text and set of flags."""

import hashlib
import os
import platform
import tempfile
from pathlib import Path

from .environment import ARCH, IN_GUEST, IS_FOREIGN, ROOT
from .process import run

SOURCES = ROOT / "tests/workloads"

# These are built on the host beforehand, with these flags, as compiling in a guest is slow.
GUEST_WORKLOADS: dict[str, list[str]] = {
    "callers": ["-O0"],
    "driven": [],
    "goroutines": [],
    "hot": ["-O2", "-fomit-frame-pointer"],
    "leaks": [],
    "odd_calls": [],
    "probed": [],
    "returns": ["-O2"],
    "service": [],
    "shop": ["-O2"],
    "unwinds": ["-O2"],
}
if not IS_FOREIGN:
    GUEST_WORKLOADS["panics"] = []
if ARCH == "x86_64":
    GUEST_WORKLOADS["i386_calls"] = ["-m32", "-nostdlib", "-static"]

_C_FLAGS = ["-O1", "-g", "-fno-omit-frame-pointer", "-pthread"]
_COMPILERS = {
    ".c": ["cc", *_C_FLAGS],
    ".cc": ["c++", *_C_FLAGS],
    ".go": ["env", f"GOCACHE={ROOT}/target/workloads/go-cache", "go", "build"],
    ".rs": [os.environ.get("RUSTC", "rustc"), "--edition=2024", "-O"],
}
if platform.machine() != ARCH:
    _COMPILERS[".c"][0], _COMPILERS[".cc"][0] = (f"{ARCH}-linux-gnu-{it}" for it in ("gcc", "g++"))
    _COMPILERS[".go"].insert(1, "GOARCH=arm64")
    for suffix in (".c", ".cc"):
        # <sys/sdt.h> serves every architecture.
        _COMPILERS[suffix] += ["-idirafter", f"/usr/include/{platform.machine()}-linux-gnu"]


def build(name: str, *flags: str, compiler: str = "") -> Path:
    """The program made from workloads/NAME.c (or .cc, .go or .rs). Its file is called NAME.

    `flags` follow the defaults, so they override them. The file is shared between tests:
    copy it before changing or deleting it.
    """
    (source,) = (path for path in SOURCES.glob(f"{name}.*") if path.suffix in _COMPILERS)
    words = [*flags, source.name] if source.suffix == ".go" else [source.name, *flags]
    texts = [path.read_bytes() for path in [source, *sorted(SOURCES.glob("*.h"))]]
    key = hashlib.sha256(repr((_C_FLAGS, ARCH, compiler, words, texts)).encode()).hexdigest()[:16]

    program = ROOT / "target/workloads" / key / name
    if IN_GUEST and not program.exists():
        # The checkout is read-only there.
        program = Path(tempfile.gettempdir(), "workloads", key, name)
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        unfinished = program.with_name(f"{name}.{os.getpid()}")
        if source.suffix in (".c", ".cc"):
            words.append(f"-ffile-prefix-map={SOURCES}=.")
        usual, *defaults = _COMPILERS[source.suffix]
        run(compiler or usual, *defaults, "-o", unfinished, *words, cwd=SOURCES)
        unfinished.replace(program)
    return program
