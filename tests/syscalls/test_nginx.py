"""What people ask strace, asked of a real nginx on loopback."""

import os
import re
import socket
import urllib.request
from pathlib import Path

import pytest

from support import ptrace_live, wait_until
from support.calls import TRACE, bodies

CONFIGURATION = """daemon off; user root; pid pid; error_log stderr;
events {{}}
http {{
    access_log {log};
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; root .; }}
}}"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def command(tmp_path, listener):
    port = listener.getsockname()[1]

    def configure(log="off"):
        (tmp_path / "conf").write_text(CONFIGURATION.format(log=log, port=port))
        return [os.environ["PTRACE_LIVE_NGINX"], "-p", tmp_path, "-e", "stderr", "-c", "conf"]

    return configure


@pytest.fixture
def server(spawn, command, listener):
    """Its master, its worker and its port, once it is idle."""
    port = listener.getsockname()[1]
    listener.close()
    master = spawn(*command())
    children = Path(f"/proc/{master.pid}/task/{master.pid}/children")
    worker = int(master.expect(children.read_text, "a worker"))
    for pid, place in (worker, "ep_?poll|epoll_wait"), (master.pid, "sigsuspend"):
        wchan = Path(f"/proc/{pid}/wchan")
        wait_until(lambda: re.search(place, wchan.read_text()), place)  # noqa: B023
    return master.pid, worker, port


def test_why_it_fails_to_start(command, listener, tmp_path):
    def failures(*words):
        return bodies(ptrace_live("trace", "--where", "ret < 0", "--", *words, status=1).stderr)

    *_, failure, end = failures(*command("logs/access.log"))
    assert failure.startswith(f'openat(AT_FDCWD, "{tmp_path}/logs/access.log", O_WRONLY|O_CREAT|')
    assert (
        failure.endswith("= -1 ENOENT (No such file or directory)")
        and end == "+++ exited with 1 +++"
    )
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    assert failures(*command())[-2].endswith(
        f"<TCP>, {address}, 16) = -1 EADDRINUSE (Address already in use)"
    )


def test_what_it_waits_in(server):
    master, worker, _ = server
    text = ptrace_live("trace", "--tree", master, "-d", "100ms").stderr
    assert re.search(rf"nginx/{master}  rt_sigsuspend\(\[\], 8\)  <unfinished, already", text)
    assert re.search(
        rf"nginx/{worker}  epoll_p?wait\(\d+<anon_inode:\[eventpoll\]>, .*already", text
    )


def test_which_calls_take_its_time(server, trace, tmp_path):
    master, _, port = server
    (tmp_path / "page").write_text("hello")
    tracer = trace(*TRACE, "-s", "--tree", master)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(20):
        assert direct.open(f"http://127.0.0.1:{port}/page").read() == b"hello"
    rows = {row["by"]["syscall"]: row for row in tracer.stop()}
    assert (rows["accept4"]["count"], rows["openat"]["count"], rows["openat"]["errors"]) == (
        20,
        20,
        0,
    )
    assert all(row["p50"] <= row["p99"] <= row["max"] <= row["sum"] for row in rows.values())
