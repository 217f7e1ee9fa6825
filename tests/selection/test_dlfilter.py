"""--dlfilter: one filter, told the same by ptrace-live as by perf."""

import pytest

from support import LSEEK, build, json_lines, perf, ptrace_live, samples
from support.recordings import script


@pytest.fixture(scope="module")
def library():
    return build("dlfilter", "-shared", "-fPIC")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("dlfilter") / "perf.data"
    events = ["-e", LSEEK, "-e", "page-faults/period=1/u", "-e", "cpu-clock/period=1000000/u"]
    steps = ["seek", 1000, 30, "fault", 30, "spin", 30, "fork", "name", "child", "seek", 1001, 30]
    perf("record", "-N", "--no-bpf-event", "-gd", "-o", path, *events, build("driven"), *steps)
    return path


def options(library, log, mode="thirds"):
    return ["--dlfilter", library, "--dlarg", log, "--dlarg", mode]


def logged(log):
    """What the filter was told of each sample, and then its totals."""
    # Where there is no source line, perf may give the name that addr2line makes up.
    rows = log.read_text().replace("line=??:0", "line=:0").splitlines()
    return [dict(item.split("=", 1) for item in row.split("\t")) for row in rows]


def times(lines):
    return [sample["time"] for sample in samples(lines)]


@pytest.mark.parametrize("selection", [[], ["--comms", "child"]])
def test_a_filter_is_told_and_keeps_what_it_does_under_perf(
    library, recording, tmp_path, selection
):
    logs = tmp_path / "ours", tmp_path / "perf"
    ours = ptrace_live("script", "-i", recording, *selection, *options(library, logs[0]))
    arguments = ["-i", recording, "-F", "time", "--ns", *selection, *options(library, logs[1])]
    kept = [
        int(time.strip(":").replace(".", "")) for time in perf("script", *arguments).stdout.split()
    ]
    assert len(kept) >= 10
    assert times(json_lines(ours.output)) == kept

    (*seen, totals), (*expected, expected_totals) = map(logged, logs)
    assert totals == expected_totals
    common = ["event", "attr", "time", "task", "ip", "addr", "others", "raw", "callchain", "comm"]
    for sample, reference in zip(seen, expected):
        # The C library has several names for a function, and perf picks among them its own way.
        # It also takes `_init` to reach into the stubs that follow it.
        place = reference["at_ip"]
        own = "/driven " in place and not place.startswith(("-", "_init+"))
        keys = reference.keys() - {"at_addr"} if own else common
        assert {key: sample[key] for key in keys} == {key: reference[key] for key in keys}
        assert bool(sample["at_addr"]) == bool(reference["at_addr"])
    if not selection:
        faults = [sample for sample in seen if sample["at_ip"].startswith("fault+")]
        assert faults and all(fault["code"] and "driven.c:" in fault["line"] for fault in faults)


def test_filter_writes_what_the_dlfilter_keeps(library, recording, tmp_path):
    arguments = ["-i", recording, *options(library, tmp_path / "log")]
    ptrace_live("filter", "-o", tmp_path / "small.data", *arguments)
    written = script(tmp_path / "small.data")
    assert times(written) == times(json_lines(ptrace_live("script", *arguments).output)) != []


def test_a_bare_name_is_a_file_in_this_directory(library, recording, tmp_path):
    arguments = ["-i", recording, *options(library.name, tmp_path / "log")]
    assert samples(json_lines(ptrace_live("script", *arguments, cwd=library.parent).output))
    assert "cannot load" in ptrace_live("script", *arguments, cwd=tmp_path, status=1).stderr


def test_a_failure_ends_the_run_and_keeps_what_came_before(library, recording, tmp_path):
    log = tmp_path / "log"
    failed = ptrace_live("script", "-i", recording, *options(library, log, "start"), status=1)
    assert "start returned -22" in failed.stderr and not failed.output

    failed = ptrace_live("script", "-i", recording, *options(library, log, "sample"), status=1)
    assert "filter_event returned -5" in failed.stderr
    assert len(samples(json_lines(failed.output))) == 3
    assert logged(log)[-1]["late"] == "5"


def test_what_is_no_filter_is_refused(recording):
    other = build("driven", "-shared", "-fPIC")
    refusal = ptrace_live("script", "-i", recording, "--dlfilter", other, status=1)
    assert "neither filter_event nor filter_event_early" in refusal.stderr
    refusal = ptrace_live("script", "-i", recording, "--dlfilter", recording, status=1)
    assert "cannot load" in refusal.stderr and "ELF" in refusal.stderr
    ptrace_live("script", "-i", recording, "--dlarg", "x", status=2)
