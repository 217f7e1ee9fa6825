"""Help, the advice for slips, completions and man pages."""

import re

import pytest

from support import ROOT, ptrace_live, run

COMMANDS = ["trace", "summarize", "top", "profile", "record", "script", "filter", "export"]
COMMANDS += ["stat", "list", "doctor"]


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


def test_help_and_no_arguments_lead_to_the_same_places():
    steps = ptrace_live(status=2).stderr.split("\n", 1)[1]
    assert " ".join(steps.split()) in " ".join(ptrace_live("--help").stdout.split())
    assert re.findall(r"(?m)^  ptrace-live (\w+)", steps)[:3] == ["trace", "summarize", "profile"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("trace ls -l", "ptrace-live trace -- ls -l"),
        ("ls", "ptrace-live trace -- ls"),
        ("record -g ./shop", "ptrace-live record -g -- ./shop"),
        ("-e syscalls:* --comms ls ls", "ptrace-live -e 'syscalls:*' --comms ls -- ls"),
        ("top 1234", "ptrace-live top -p 1234"),
        ("script file.data", "script -i file.data"),
        ("file.data", "ptrace-live script -i file.data"),
        ("report --stdio -i file.data", "ptrace-live profile -i file.data"),
        ("report", "ptrace-live profile -i perf.data"),
        ("sumarize -e cs", "did you mean summarize?"),
        ("profile file.data -o x.svg", "ptrace-live profile -i file.data -o x.svg"),
    ],
)
def test_a_slip_gets_the_line_that_was_meant(typed, meant):
    result = ptrace_live(*typed.split(), status=2, cwd=ROOT / "tests/fixtures/written")
    assert result.stderr.endswith(f" {meant}\n")
