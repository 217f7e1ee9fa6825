"""A user without privilege, at perf_event_paranoid 2."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support import BINARY, IN_GUEST, PARANOID, build, json_lines, of_type, run, samples
from support.profiles import HOT, heaviest, hot

pytestmark = pytest.mark.live if PARANOID.read_text() == "2\n" else pytest.mark.guest


@pytest.fixture
def nobody(cleanup, paranoid_2):
    """Runs ptrace-live as nobody, in a folder that has `driven` and `hot`."""
    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    os.chown(folder, 65534, 65534)
    for program in (BINARY, build("driven"), hot()):
        shutil.copy(program, folder)
    # Before Linux 5.16 the usual limit leaves little for the rings.
    user = ["prlimit", f"--memlock={8 << 20}"] * IN_GUEST
    user += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    program = f"./{Path(BINARY).name}"
    return lambda *args, **options: run(*user, program, *args, cwd=folder, **options)


@pytest.mark.parametrize("recorded", [False, True], ids=["live", "record"])
@pytest.mark.parametrize("kind", ["fp", "dwarf"])
def test_call_chains(nobody, kind, recorded):
    arguments = ["-e", "faults", "-c", 1, "--call-graph", kind, "--", "./driven", "fault", 10]
    result = nobody(*["record"] * recorded, *arguments)
    assert "only user space" in result.stderr.splitlines()[0]
    lines = samples(json_lines((nobody("script", "-g") if recorded else result).output))
    chains = [[frame.get("symbol") for frame in line["callchain"]] for line in lines]
    assert sum(chain[:2] in (["fault", "run"], ["fault", "main"]) for chain in chains) >= 10


def test_profile(nobody):
    result = nobody("profile", "--format=json", "--", "./hot")
    assert heaviest(json_lines(result.output))[:5] == HOT


def test_top_does_without_system_calls(nobody):
    result = nobody("top", "--", "./driven", "spin", 200)
    assert "system calls are left out" in result.stderr
    assert "functions:" in result.stdout and "threads:" in result.stdout


def test_stat_counts_user_space_and_invents_no_zero(nobody):
    result = nobody("stat", "--", "./driven", "fault", 500, "sleep", 1)
    assert "only user space" in result.stderr.splitlines()[0]
    counts = {line["event"]: line for line in of_type(json_lines(result.output), "count")}
    assert counts["task-clock"]["value"] > 0
    assert counts["page-faults"]["value"] >= 500
    assert counts["context-switches"]["status"] == "unsupported"
    assert "CAP_PERFMON" in counts["context-switches"]["reason"]
    assert "CAP_PERFMON" in nobody("-e", "cs", "--", "true", status=1).stderr


def test_doctor_says_what_works(nobody):
    result = nobody("doctor", status=1)
    checks = {line["name"]: line for line in json_lines(result.output)}
    for name in ("perf_events", "call_chains", "counters"):
        assert checks[name]["ok"]
        assert "user space" in checks[name]["message"]
    assert "ptrace-live stat" in result.stderr
