"""Compiles the C workloads, once for each source text and set of flags."""

import hashlib
import os
import tempfile
from pathlib import Path

from .environment import IN_GUEST, ROOT
from .process import run

SOURCES = ROOT / "tests/workloads"


def build(name: str, *flags: str) -> Path:
    """The program made from workloads/NAME.c (or NAME.cc). Its file is called NAME.

    `flags` follow the defaults, so they override them. The file is shared between tests:
    copy it before changing or deleting it.
    """
    source, compiler = SOURCES / f"{name}.c", "cc"
    if not source.exists():
        source, compiler = SOURCES / f"{name}.cc", "c++"
    command = [compiler, "-O1", "-g", "-fno-omit-frame-pointer", "-pthread", source.name, *flags]
    texts = [path.read_bytes() for path in [source, *sorted(SOURCES.glob("*.h"))]]
    key = hashlib.sha256(repr((command, texts)).encode()).hexdigest()[:16]

    program = ROOT / "target/workloads" / key / name
    if IN_GUEST and not program.exists():
        # The checkout is read-only there.
        program = Path(tempfile.gettempdir(), "workloads", key, name)
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        unfinished = program.with_name(f"{name}.{os.getpid()}")
        run(*command, f"-ffile-prefix-map={SOURCES}=.", "-o", unfinished, cwd=SOURCES)
        unfinished.replace(program)
    return program
