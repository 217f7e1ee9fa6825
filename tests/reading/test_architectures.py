"""Recordings of x86-64 and of arm64, each read on the host and in the guests of both."""

import re

import pytest

from support import ROOT, ptrace_live
from support.calls import bodies
from support.profiles import HOT, heaviest, profile
from support.recordings import script

pytestmark = [
    pytest.mark.live,
    pytest.mark.brief,
    pytest.mark.parametrize("arch", ["x86_64", "aarch64"]),
]


def recording(arch, kind):
    return ROOT / f"tests/fixtures/written/{arch}-{kind}.data"


def test_flags_and_structs_are_those_of_the_recorded_machine(arch):
    """O_DIRECTORY, `stat` and `epoll_event` all differ between the two."""
    result = ptrace_live("trace", "-i", recording(arch, "calls"))
    calls = [re.sub(r"\d+<anon_inode:\[(\w+)\]>", r"\1", it) for it in bodies(result.stderr)]
    how = "{flags=O_RDONLY|O_DIRECTORY, mode=000, resolve=RESOLVE_BENEATH}"
    assert calls[:4] == [
        "fstat(3</opt/calls/a>, {st_mode=S_IFREG|0640, st_size=9}) = 0",
        f'openat2(AT_FDCWD, "d", {how}, 24) = 4</opt/calls/d>',
        "epoll_ctl(eventpoll, EPOLL_CTL_ADD, eventfd, {events=EPOLLIN|EPOLLET, data=7}) = 0",
        "epoll_pwait(eventpoll, [{events=EPOLLIN, data=7}], 4, 0, NULL, 0) = 1",
    ]
    assert "<TCP>, 127.0.0.1:4001, 16) = -1 ECONNREFUSED" in calls[4]


def test_calls_have_the_recorded_machines_numbers(arch):
    lines = script(recording(arch, "numbers"))
    numbers = {line["decoded"]["syscall"]: line["fields"]["id"] for line in lines}
    expected = {"x86_64": [257, 3, 9], "aarch64": [56, 57, 222]}[arch]
    assert [numbers[name] for name in ("openat", "close", "mmap")] == expected
    assert len(numbers) > 130


def test_dwarf_stacks_keep_their_frames(arch):
    assert heaviest(profile("-i", recording(arch, "stacks")))[:5] == HOT
