"""Completions and man pages."""

import re

import pytest

from support import ptrace_live, run

COMMANDS = ["record", "script", "filter", "export", "stat", "list", "doctor"]


def long_flags(*command):
    flags = re.findall(r"(?m)^ +(?:-\w, )?(--[\w-]+)", ptrace_live(*command, "--help").stdout)
    assert "--help" in flags
    return flags


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rec", "record"), ("--engine b", "bpf"), ("record --trig", "--trigger")],
)
def test_bash_completes(typed, offered):
    complete = f"""
        COMP_WORDS=(ptrace-live {typed}); COMP_CWORD={len(typed.split())}
        function=$(complete -p ptrace-live | grep -oP -- '-F \\K\\S+')
        $function ptrace-live "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    script = ptrace_live("completions", "bash").stdout + complete
    assert run("bash", input=script.encode()).stdout.split() == [offered]


def test_each_flag_is_in_its_commands_man_page(tmp_path):
    ptrace_live("man", "-o", tmp_path / "man1")
    pages = {(): ptrace_live("man").stdout}
    pages |= {(name,): (tmp_path / f"man1/ptrace-live-{name}.1").read_text() for name in COMMANDS}
    for command, page in pages.items():
        assert [flag for flag in long_flags(*command) if flag.replace("-", "\\-") not in page] == []
