"""Lists as people type them, and the notes for a selection that leaves out more than it seems."""

import pytest

from support import LSEEK, build, json_lines, numbers, of_type, ptrace_live, samples
from support.recordings import script

EXIT = "syscalls:sys_exit_lseek"
FORMS = ["{},{}", "{}, {}", "{}\n{}\n", "{},{},", " {} ,\r\n{} "]
SPACED = [*FORMS, "{} {}", "{}\t{}"]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The tasks `aa`, `Web Content` and `cc ` mark 1, 2 and 3."""
    path = tmp_path_factory.mktemp("lists") / "perf.data"
    names = enumerate(["aa", "Web%20Content", "cc%20"], 1)
    steps = "; ".join(f"{build('driven')} name {name} mark 1000 {n}" for n, name in names)
    ptrace_live("record", "-o", path, "-e", f"{LSEEK},{EXIT}", "--", "sh", "-c", steps)
    return path


def marks(recording, *arguments):
    return numbers(samples(script(recording, *arguments), LSEEK), 1000)


@pytest.mark.parametrize("flag", ["--pid", "--tid"])
def test_ids(recording, flag):
    lines = samples(script(recording), LSEEK)
    pids = [line["pid"] for line in lines if line["fields"]["fd"] == 1000]
    for form in SPACED:
        assert marks(recording, flag, form.format(pids[0], pids[2])) == [1, 3], form


@pytest.mark.parametrize("flag", ["--comms", "-c"])
def test_a_comm_keeps_its_inner_spaces(recording, flag):
    for form in FORMS:
        assert marks(recording, flag, form.format("aa", "Web Content")) == [1, 2], form
    assert marks(recording, flag, "cc ") == [3]
    assert '"aa cc" as one name' in ptrace_live("script", "-i", recording, flag, "aa cc").stderr


def test_events_cpus_and_times(recording):
    everything = script(recording)
    for form in SPACED:
        assert script(recording, "-e", form.format(LSEEK, EXIT)) == everything, form
        assert script(recording, "-C", form.format(0, "1 - 4095")) == everything, form
        assert script(recording, "--time", form.format("50%/1", "50%-100%")) == everything, form
    # A stretch has a comma of its own, so another alone does not part two.
    for form in SPACED[1:3] + SPACED[-2:]:
        assert script(recording, "--time", form.format("0,1", "1,99999999")) == everything, form


def test_counters_terms_and_metrics():
    def listed(*arguments):
        return json_lines(ptrace_live("list", *arguments).output)

    for form in SPACED:
        assert [line["name"] for line in listed("-e", form.format("cs", "{faults}:u"))] == [
            "cs",
            "faults:u",
        ]
        [line] = listed("-e", f"cs/{form.format('period=7', 'name=mine')}/")
        assert (line["name"], line["attr"]["sample_period"]) == ("mine", 7)
        metrics = ["CPUs_utilized", "cs_per_second"]
        lines = of_type(listed("-M", form.format(*metrics)), "metric")
        assert [line["name"] for line in lines] == metrics


def test_what_pgrep_prints_is_traced(workload, trace):
    targets = [workload(), workload()]
    pids = "".join(f"{target.pid}\n" for target in targets)
    tracer = trace("-p", pids, "--uid", "root nobody,\n1", "-e", f"{LSEEK},")
    assert "uid 0,65534,1" in tracer.banner
    for number, target in enumerate(targets):
        target.do(f"mark 1000 {number}")
    assert numbers(tracer.stop(), 1000) == [0, 1]


@pytest.mark.parametrize("flag", ["-p", "-t", "-C", "--comms", "--uid", "-e"])
def test_an_empty_list_is_not_everything(recording, flag):
    for empty, cause in [("", "list is empty"), ("\n", "list is empty"), (",", "item is missing")]:
        for command in (["script", "-i", recording], ["-e", LSEEK], ["stat"]):
            tail = [] if "script" in command else ["--", "true"]
            assert cause in ptrace_live(*command, flag, empty, *tail, status=2).stderr


def test_an_event_that_a_filter_drops_is_named(recording):
    arguments = ["-e", f"{LSEEK},{EXIT}", "--where", "fd == 1000"]
    note = f"--where drops every sample of {EXIT} (there is no field fd)"
    assert note in ptrace_live("script", "-i", recording, *arguments).stderr
    assert note in ptrace_live(*arguments, "--", "true").stderr.splitlines()[0]
    # Another -e keeps it, and a span has the fields of both halves.
    for more in (["-e", EXIT], ["--spans"]):
        assert "drops" not in ptrace_live("script", "-i", recording, *arguments, *more).stderr
        assert "drops" not in ptrace_live(*arguments, *more, "--", "true").stderr
