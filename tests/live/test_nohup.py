"""A SIGHUP that is ignored on entry stays ignored, by the tracer and by its command."""

import signal
from pathlib import Path

import pytest

from support import LSEEK

COMMANDS = {
    "trace": [],
    "record": ["record"],
    "flight recorder": ["record", "--last", "1h"],
    "stat": ["stat"],
}


def ignores_hangup(pid):
    mask = Path(f"/proc/{pid}/status").read_text().split("SigIgn:")[1].split()[0]
    return bool(int(mask, 16) >> (signal.SIGHUP - 1) & 1)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_hangup_under_nohup_ends_nothing(trace, tmp_path, name):
    command = ["sh", "-c", "kill -HUP $$ $PPID; touch survived; read line; exit 7"]
    tracer = trace(*COMMANDS[name], "-e", LSEEK, "--", *command, prefix=["nohup"], cwd=tmp_path)
    tracer.expect((tmp_path / "survived").exists, "the hangup")
    assert ignores_hangup(tracer.pid)
    tracer.send(b"\n")
    tracer.wait(7)
