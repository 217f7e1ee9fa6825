"""perf needs tracefs at its usual place, and a test run must leave the host's mounts alone."""

import ctypes
import os

TRACEFS = "/sys/kernel/tracing"

_CLONE_NEWNS = 0x20000
_MS_REC = 0x4000
_MS_PRIVATE = 0x40000


def mount_tracefs_privately() -> None:
    """Moves this process to a mount namespace of its own, in which tracefs is mounted."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(status: int, what: str) -> None:
        if status != 0:
            raise OSError(ctypes.get_errno(), f"cannot {what}")

    check(libc.unshare(_CLONE_NEWNS), "make a mount namespace")
    private = ctypes.c_ulong(_MS_REC | _MS_PRIVATE)
    check(libc.mount(None, b"/", None, private, None), "make the mounts private")
    if not os.path.ismount(TRACEFS):
        status = libc.mount(b"tracefs", TRACEFS.encode(), b"tracefs", ctypes.c_ulong(0), None)
        check(status, "mount tracefs")
