"""`trace` and strace tell the same of the same program."""

import re
import shutil

import pytest

from support import build
from support.calls import by_strace, by_trace

# They give a task's id, or the flags that strace names.
VARYING = {"getpid", "getppid", "gettid", "set_tid_address", "clone", "clone3", "vfork", "wait4"}
# strace shows what these fill in or send, which we do only with --buffers, if at all.
WITH_DATA = re.compile(
    r"p?(read|write)(64|v)?|send(to|msg)|recv(from|msg)|getrandom|getcwd|uname|ioctl|execve"
)
# Where the headers have two names for a number, or strace has none for it.
OTHER_NAMES = {"RLIM_INFINITY"}


def strings(call):
    quoted = re.sub(r'(inet_addr\(|AF_INET6, |sun_path=)"[^"]*"', "", call.arguments)
    return re.findall(r'"((?:[^"\\]|\\.)*)"', quoted)


def descriptors(call):
    """Each that is a file, with its number. Pipes and sockets differ from run to run."""
    text = f"{call.arguments} {call.result}".replace(">(deleted)", " (deleted)>")
    return re.findall(r"(?<![\w=\[])(\d+)<((?:/|anon_inode)[^>]*)>", text)


def our_addresses(call):
    bare = re.sub(r"<(TCP|UDP|UNIX).*?(?<!-)>", "", call.arguments)
    return re.findall(r"[\d.]{7,}:\d+|\[[\da-f:]+\]:\d+|\bplug\b", bare)


def their_addresses(call):
    ipv4 = re.findall(r'sin_port=htons\((\d+)\), sin_addr=inet_addr\("(.*?)"', call.arguments)
    ipv6 = re.findall(r'sin6_port=htons\((\d+)\).*?AF_INET6, "(.*?)"', call.arguments)
    named = [f"{host}:{port}" for port, host in ipv4] + [f"[{host}]:{port}" for port, host in ipv6]
    return named + re.findall(r'sun_path="(plug)"', call.arguments)


def constants(call):
    bare = re.sub(r'"(?:[^"\\]|\\.)*"|<.*?(?<!-)>|\[[a-z].*\]', "", call.arguments)
    return set(
        re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b|\b(?:E?POLL|SIG|FION|SIOC)[A-Z0-9]+", bare)
    )


def result(call):
    error = re.match(r"-1 E.*", call.result)
    word = re.match(r"[\w?-]+", call.result)[0]
    return (
        error[0]
        if error
        else word
        if word == "?"
        else int(word, 8 if re.match(r"0\d", word) else 0)
    )


def differences(ours, theirs):
    pairs = {
        "results": (result, result) if ours.name not in VARYING | {"rt_sigreturn"} else None,
        "strings": (strings, strings) if not WITH_DATA.fullmatch(ours.name) else None,
        "descriptors": (descriptors, descriptors),
        "addresses": (our_addresses, their_addresses),
    }
    found = [what for what, pair in pairs.items() if pair and pair[0](ours) != pair[1](theirs)]
    # strace drops the prefix in a set of signals.
    unknown = {name for name in constants(ours) if name.removeprefix("SIG") not in theirs.arguments}
    return found + sorted(unknown - OTHER_NAMES)


def compare(ours, theirs):
    names = [[[call.name for call in thread] for thread in side] for side in (ours, theirs)]
    assert names[0] == names[1]
    pairs = [pair for threads in zip(ours, theirs) for pair in zip(*threads)]
    wrong = [f"{found}\n{a}\n{b}" for a, b in pairs if (found := differences(a, b))]
    assert not wrong, "\n".join(wrong)
    return pairs


def test_more_than_a_hundred_different_calls(tmp_path):
    folder, sides = tmp_path / "folder", []
    for tool in by_trace, by_strace:
        folder.mkdir()
        sides.append(tool(tmp_path, build("many_calls"), folder))
        shutil.rmtree(folder)
    pairs = compare(*sides)
    assert len({ours.name for ours, _ in pairs}) > 120
    assert sum(len(our_addresses(ours)) for ours, _ in pairs) > 15
    assert len(set().union(*(constants(ours) for ours, _ in pairs))) > 90


@pytest.mark.parametrize(
    "command",
    [
        "cat /etc/passwd /etc/group",
        "ls /usr/include/linux",
        "find /usr/include/net /usr/include/arpa -size +1",
        "tar -cf /dev/zero -C /usr/include --numeric-owner netinet",
        "env gzip -c /etc/passwd",
    ],
)
def test_everyday_programs(tmp_path, command):
    pairs = compare(*(tool(tmp_path, *command.split()) for tool in (by_trace, by_strace)))
    assert len(pairs) > 30
