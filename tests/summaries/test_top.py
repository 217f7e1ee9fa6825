"""`top`, driven in a terminal."""

import re
import signal

import pytest

from support import LSEEK, build, json_lines, ptrace_live, word
from support.summaries import counts, rows
from support.terminal import Terminal

DOWN, TAB, ENTER, ESCAPE = "\x1b[B", "\t", "\r", "\x1b"
BY_FD = ("-e", LSEEK, "--by", "fd", "--value", "offset", "-I", "100ms")


@pytest.fixture
def top(cleanup):
    return lambda *args, **options: cleanup.enter_context(Terminal("top", *args, **options))


def test_it_shows_functions_system_calls_and_threads(top, workload):
    target = workload()
    target.do("background name " + word("busy\x1b[2J") + " spin 20 seek 1000 50")
    terminal = top("--pid", target.pid, "-I", "200ms")
    terminal.see(r"(?s)functions.*spin.*system calls.*lseek.*threads.*busy\\x1b")
    for alone in "functions", "system calls", "threads":
        terminal.press(TAB)
        terminal.see(rf"^.*\n.*\n\n{alone}:(?!(?s:.*)sorted by(?s:.*)sorted by)")
    terminal.press(TAB)
    terminal.see(r"(?s)functions.*threads")
    terminal.press("q")
    assert re.search(r"(?s)tracing.*lseek.*\d+ samples, 0 lost", terminal.finish())


def test_keys_sort_pause_and_open_a_histogram(top, workload):
    target = workload()
    terminal = top("--pid", target.pid, *BY_FD)
    terminal.see("the last")
    terminal.press("t")
    target.do("seek 1000 100 mark 1001 9000")
    terminal.see(r"sorted by sum\n.*\n1001 +1 +9,000 .*\n1000 +100 +4,950 ")
    terminal.press("<")
    terminal.see(r"sorted by count\n.*\n1000 .*\n1001 ")

    terminal.press("p")
    terminal.see("paused")
    target.do("mark 1002 1 sleep 400")
    terminal.press(ENTER)
    terminal.see(r"(?s)fd 1000\n.*histogram of offset.*32 \.\. +64 +32 +█")
    terminal.press(ENTER)
    assert "1002" not in terminal.see(r"(?s)sorted by count.*1001.*q quit").group()
    terminal.press("p")
    terminal.see(r"\n1002 +1 ")
    terminal.press(DOWN + ENTER)
    terminal.see(r"fd 1001\n")
    terminal.press(ESCAPE)
    terminal.see("sorted by")
    terminal.press("\x03")
    assert re.search(r"\n1000 +100 +4,950 ", terminal.finish())


def test_it_fits_a_terminal_that_changes_its_size(top, workload):
    target = workload()
    terminal = top("--pid", target.pid, *BY_FD)
    terminal.see("the last")
    terminal.press("t")
    target.do("threads 40 seek 1000 100")
    terminal.see(r"40 rows.*\n.* p90 ")
    for columns, height in (1, 1), (200, 3):
        terminal.resize(columns, height)
        target.do("sleep 120")
        terminal.read()
    terminal.resize(30, 12)
    terminal.see(r"fd +count +sum +p99 +max\n1000 ")
    terminal.press("\x1b[F")
    terminal.see(r"\n1039 .*\nq quit")
    terminal.press("q")
    terminal.finish()


@pytest.mark.parametrize("end", ["SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "target"])
def test_the_terminal_is_restored_however_it_ends(top, workload, end):
    target = workload()
    terminal = top("--pid", target.pid, *BY_FD)
    terminal.see("q quit")
    target.do("seek 1000 7")
    if end == "target":
        target.finish()
    else:
        terminal.signal(getattr(signal, end))
    assert "7 samples, 0 lost" in terminal.finish()


def test_it_ends_when_its_terminal_is_gone(top, workload):
    terminal = top("--pid", workload().pid, *BY_FD)
    terminal.see("q quit")
    terminal.hang_up()
    terminal.wait()


def test_an_error_leaves_the_terminal_alone(top):
    assert "did you mean" in top("-e", LSEEK, "--by", "ofset", "--", "true").finish(2)


def test_a_recording_stays_until_the_user_quits(top, tmp_path):
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", "cpu-clock", "--", build("driven"), "spin", 100)
    terminal = top("-i", path)
    terminal.see(r"(?s)functions.*spin.*threads.*driven")
    terminal.press("q")
    terminal.finish()


def test_summarize_fits_its_text_to_the_terminal(cleanup):
    flags = ["-e", "syscalls:openat", "--by", "path", "--", build("driven")]
    path = "/no/" + "long/" * 30 + "end"
    text = cleanup.enter_context(Terminal("summarize", *flags, "open", path, columns=60)).finish()
    assert re.search(r"(?m)^…[a-z/]*long/end +1 .*s$", text)


def test_without_a_terminal_it_prints_each_interval():
    command = ("-I", "100ms", "--", build("driven"), "repeat", 3, "seek", 1000, 5, "spin", 100)
    text = ptrace_live("top", *command).stdout
    assert text.count("── ") >= 3 and "\x1b" not in text
    assert all(title in text for title in ("functions:", "system calls:", "threads:"))
    found = rows(json_lines(ptrace_live("top", "--format", "json", *command).output))
    assert counts([row for row in found if row["table"] == "system calls"])["lseek"] == 15
