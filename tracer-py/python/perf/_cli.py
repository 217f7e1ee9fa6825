"""The `ptrace-live` command, as pip installs it."""

import os
import signal
import sys

from ._perf import _run


def main() -> int:
    """Runs the same code as the native binary, with signals as that would find them."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if sys.argv[1:2] == ["script"]:
        os.environ.setdefault("PTRACE_LIVE_PYTHON", sys.executable)
    return _run(["ptrace-live", *sys.argv[1:]])
