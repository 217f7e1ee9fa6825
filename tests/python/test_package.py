"""The installed package: its command, stubs and docstrings, and perf's configuration."""

import inspect
import signal
import sys
from pathlib import Path

import perf
import pytest

import support
from support import LSEEK, numbers, ptrace_live, run
from support.python import made_up_header, packed, script, write

COMMAND = Path(sys.executable).with_name("ptrace-live")


def test_the_console_command_is_the_same_program(tmp_path):
    assert run(COMMAND, "--help").stdout == ptrace_live("--help").stdout
    assert "--nonsense" in run(COMMAND, "--nonsense", status=2).stderr
    source = write(tmp_path / "s.py", "import sys\ndef trace_end(): print(sys.executable)")
    stream = made_up_header(perf.SAMPLE_TID) + packed(9, "II", 5, 6)
    done = run(COMMAND, "script", "-i", "-", source, input=stream, env={"PATH": "/nothing"})
    assert Path(done.stdout.strip()).parent == COMMAND.parent


def test_the_console_command_traces_and_stops_on_ctrl_c(workload, spawn):
    target = workload()
    tracer = spawn(COMMAND, "-p", target.pid, "-e", LSEEK)
    tracer.expect(lambda: "tracing" in tracer.stderr, "its start")
    target.do("seek 1000 3")
    tracer.signal(signal.SIGINT)
    tracer.wait()
    assert numbers(support.json_lines(tracer.output), 1000) == [0, 1, 2]


def test_without_the_module_the_command_names_the_pip_install(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    python, source = tmp_path / "bin/python", write(tmp_path / "s.py", "")
    refused = script(source, env={"PTRACE_LIVE_PYTHON": str(python), "PYTHONPATH": ""}, status=1)
    assert f"{python} -m pip install" in refused.stderr and "Traceback" not in refused.stderr
    assert (
        "install Python 3"
        in script(source, env={"PTRACE_LIVE_PYTHON": "/nothing"}, status=1).stderr
    )


def test_the_stubs_match_the_module(tmp_path):
    run(sys.executable, "-m", "mypy.stubtest", "perf", cwd=tmp_path)


def test_every_public_class_function_and_method_has_a_docstring():
    public = {
        name: value for name, value in vars(perf).items() if callable(value) and name[0] != "_"
    }
    for name, owner in list(public.items()):
        methods = inspect.getmembers(owner, inspect.ismethoddescriptor)
        public.update((f"{name}.{method}", value) for method, value in methods if method[0] != "_")
    assert "session.process_events" in public
    assert [name for name, value in public.items() if not value.__doc__] == []


CONFIG = """\
# a comment
[Call-Graph]
\trecord-mode = fp ; another
\trecord-mode =   dwarf  # the last one counts
[colors] top = "red,  #1" \\
  and\\tmore
[tui "sub"]
\treport = off
"""


@pytest.mark.parametrize("name", ["call-graph.record-mode", "colors.top", "tui.sub.report"])
def test_config_get_reads_what_perf_reads(tmp_path, monkeypatch, name):
    path = tmp_path / "config"
    path.write_text(CONFIG)
    monkeypatch.setenv("PERF_CONFIG", str(path))
    wanted = support.perf("config", "--list").stdout.splitlines()
    assert f"{name}={perf.config_get(name)}" in wanted
    path.write_bytes(b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").strip().encode())
    assert f"{name}={perf.config_get(name)}" in wanted


def test_config_get_looks_at_home_and_names_a_bad_line(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert perf.config_get("a.b") is None
    path = write(tmp_path / ".perfconfig", "[a]\nb = 1\n")
    assert (perf.config_get("a.b"), perf.config_get("a.c")) == ("1", None)
    write(path, '[a]\n\nb = "open\n')
    with pytest.raises(ValueError, match=r"\.perfconfig, line 3"):
        perf.config_get("a.b")
    monkeypatch.setenv("PERF_CONFIG_NOGLOBAL", "1")
    assert perf.config_get("a.b") is None
