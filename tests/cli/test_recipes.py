"""Runs each command of docs/recipes.md on workloads/service.c, whose answers are known."""

import re
import shlex
import tempfile
from pathlib import Path

import pytest

from support import IN_GUEST, ROOT, build, ptrace_live, wait_until
from support.postgres import Postgres

PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = {
    question: (command.replace("\\\n", ""), shown)
    for question, command, shown in re.findall(
        r"(?ms)^### ([^\n]+).*?^```console\n# ptrace-live (.*?[^\\])\n(.*?)^```", PAGE
    )
}
FILE = "Which file does this kernel function get?"
FLAME = "Where does its CPU time go, as a flame graph?"
SQL = "Which SQL queries are slow?"

# What the output must have, on the page too. A count is whatever the time allows.
ANSWERS = {
    "Why does this program fail to start?": r'openat\(AT_FDCWD, "missing.conf", .* ENOENT',
    "What is this hung process waiting in?": r"read\(\d+</\S+/orders.fifo>.*<unfinished",
    "Which system calls take its time, and how slow are the slowest?": (
        r"clock_nanosleep +\d+ +0 +[\d.]+ m?s +[\d.]+ ms"
    ),
    "Which files are opened, and by whom?": r"(?=.*service +prices.txt)(?=.*true +/etc/ld.so)",
    "Which commands are run, with what arguments?": r'"/bin/true", \[true --report daily\]',
    "Which files get the most bytes read or written?": (
        r"share\nwrite +/\S+/orders.log [^\n]* 4.00 KiB.*\nread +/\S+/prices.txt"
    ),
    "How large are its reads?": r"\n +64 B +\d+ +\S+\n +512 B +\d+ +\S+\n",
    "Who connects where?": r"service +127.0.0.1:PORT +\d+",
    "How long do TCP connections last?": r"127.0.0.1 +PORT +\d+ +[\d.]+ m?s +[3-9]\d\.\d ms",
    "Which functions are hot right now?": r"count[^\n]*\nprice_all +/\S+/service ",
    FLAME: r"\d+ samples, 0 lost",
    "Where do its threads block, and for how long?": (
        r"(?=.*read [^\n]*\n +await_orders)(?=.*usleep\n +ask_database\n +main)"
    ),
    "How long do its threads wait for a CPU?": r"span:run-queue +[1-9][\d,]+ +[\d.]+ [µm]?s",
    "How slow is the disk?": r"\n\d+,\d+ +\d+ +[\d.]+ [µm]?s",
    "How much time does each kind of softirq take?": r"\nNET_RX +\d+ +[\d.]+ [µm]s",
    "Which stacks cause its page faults?": r"count[^\n]*\nload_catalog +\d[^\n]*\n +main",
    "How long does this function take?": r"uspan:service:handle +\d+ +[\d.]+ m?s +[2-9]\.\d+ ms",
    "Which of these functions are called most?": r"parse_header +\d+ +7\d\.\d%.*parse_body",
    "Which values does this argument have?": r"\n1 +\d+ +[5-7]\d\.\d%[^\n]*\n7 +\d+",
    FILE: r"count[^\n]*\nprices.txt +\d+",
    SQL: r"select pg_sleep\(0.3\) +1 +[\d.]+ m?s",
    "Which stacks allocate and never free?": (
        r"^(?!.*forget.*forget).*\nmalloc +(\d+) +[\d,]+00 +100 [^\n]*\n +remember\n +main"
    ),
}


@pytest.fixture
def service(spawn, cleanup):
    """Its folder is in the checkout, which is on a disk, where a temporary one may not be."""
    parent = None if IN_GUEST else ROOT / "target"
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent)))
    (folder / "service").symlink_to(build("service"))
    process = spawn("./service", "/dev/null", cwd=folder)
    process.port, process.folder = process.expect(lambda: process.stdout.strip(), "a port"), folder
    wait_until((folder / "orders.log").exists, "its first round")
    return process


def arguments(question, pid):
    return shlex.split(RECIPES[question][0].replace("4242", str(pid)))


def check(question, output, port):
    assert re.search(ANSWERS[question].replace("PORT", port), output, re.S), output


def test_the_page_shows_each_answer():
    assert RECIPES.keys() == ANSWERS.keys() and PAGE.count("# ptrace-live ") == len(RECIPES)
    for question, (_, shown) in RECIPES.items():
        check(question, shown, r"\d+")


@pytest.mark.parametrize(
    "question",
    [
        pytest.param(question, marks=[pytest.mark.guest] * (question == FILE))
        for question in RECIPES
        if question != SQL
    ],
)
def test_a_recipe(question, service):
    words = arguments(question, service.pid)
    result = ptrace_live(*words, cwd=service.folder, status=int("missing.conf" in words))
    check(question, result.stdout + result.stderr, service.port)
    if question == FLAME:
        picture = (service.folder / "cpu.svg").read_text()
        assert float(re.search(r"<title>price_all \(\d+ samples, ([\d.]+)%", picture)[1]) > 50


def test_slow_queries(trace, cleanup):
    server = Postgres(cleanup)
    tracer = trace(*arguments(SQL, server.pid))
    server.query("select pg_sleep(0.3)")
    tracer.interrupt()
    check(SQL, tracer.stdout, "")
