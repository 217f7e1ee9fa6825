"""What the tests of symbols share: workloads/chain.c, and its call chains by name."""

import shutil

from . import LSEEK, build, samples

PLAIN = ["inner", "relay", "outer", "main"]


def program(folder, *flags, name="chain"):
    """A copy of the workload that a test may change."""
    return folder / shutil.copy(build("chain", *flags), folder / name)


def marked(lines, number=0):
    """The samples of lseek(1000, number)."""
    calls = samples(lines, LSEEK)
    return [c for c in calls if (c["fields"]["fd"], c["fields"]["offset"]) == (1000, number)]


def names(sample, count=None):
    """The symbols of a sample's frames in user space, up to main; None for one that has none."""
    frames = [frame for frame in sample["callchain"] if int(frame["ip"], 16) < 1 << 63]
    found = [frame.get("symbol") for frame in frames][:count]
    return found[: found.index("main") + 1] if "main" in found else found
