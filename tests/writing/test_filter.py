"""`filter`: a smaller perf.data that still resolves, and tells of no other process."""

import re
import shutil
import stat

import pytest

from support import LSEEK, build, numbers, of_type, perf, ptrace_live, samples
from support.recordings import perf_lines, script, tasks_in

FORMS = {"file": [], "zstd": ["-z"]}


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """perf's recording of a parent and two children, each with a name and a binary of its own."""
    # perf also stores the source lines of loaded eBPF programs, so these are no words of ours.
    folder = tmp_path_factory.mktemp("family")
    for name in ("mother", "darling", "stranger"):
        shutil.copy(build("driven"), folder / name)
    path = folder / "all.data"
    steps = (
        f"fork exec {folder}/stranger seek 2000 5 spin 20\n"
        f"fork exec {folder}/darling seek 1000 5 spin 20 thread name helper seek 1001 3\n"
        "seek 3000 2\n"
    )
    events = ["-e", LSEEK, "-e", "cpu-clock", "--sample-cpu", "--no-bpf-event"]
    perf("record", "-N", "-g", *events, "-o", path, folder / "mother", input=steps.encode())
    pids = {line["comm"]: line["pid"] for line in samples(script(path))}
    return path, pids


@pytest.mark.parametrize("form", FORMS)
def test_one_process_resolves_as_before_and_no_other_is_left(family, tmp_path, form):
    path, pids = family
    small, darling = tmp_path / "small.data", pids["darling"]
    ptrace_live("filter", "-i", path, "-o", small, "--pid", darling, *FORMS[form])

    lines = script(small, "-g")
    assert lines == script(path, "-g", "--pid", darling)
    assert numbers(lines, 1000) == [0, 1, 2, 3, 4]
    # Until its exec returns, its frames are in its parent's maps, which only perf still applies.
    later = ["--time", "{}.{:09},".format(*divmod(samples(lines, LSEEK)[0]["time"], 10**9))]
    assert perf_lines(small, *later) == perf_lines(path, "--pid", darling, *later)
    assert tasks_in(small) == {darling}
    assert b"stranger" not in small.read_bytes()
    assert "stranger" not in perf("buildid-list", "-i", small).stdout
    assert re.search(r"[0-9a-f]{40} .*/darling", perf("buildid-list", "-i", small).stdout)


def test_a_parent_keeps_its_forks_but_nothing_of_its_children(family, tmp_path):
    path, pids = family
    small = tmp_path / "small.data"
    ptrace_live("filter", "-i", path, "-o", small, "--pid", pids["mother"])
    forks = of_type(script(small, "--task-events"), "fork")
    assert [fork["pid"] for fork in forks] == [pids["stranger"], pids["darling"]]
    assert not re.search(b"stranger|darling", small.read_bytes())


def test_every_kind_of_selection_gives_what_script_gives(family, tmp_path):
    path, pids = family
    small = tmp_path / "small.data"
    for selection in (
        ["--comms", "helper"],
        ["--pid", pids["mother"], "--follow"],
        ["--time", "50%/2"],
        ["-C", samples(script(path))[0]["cpu"]],
        ["-e", LSEEK, "--where", "fd == 2000 && offset > 2"],
    ):
        ptrace_live("filter", "-i", path, "-o", small, *selection)
        expected = script(path, "-g", "--task-events", *selection)
        assert samples(expected)
        assert script(small, "-g", "--task-events") == expected, selection


def test_from_a_pipe_to_a_pipe(family, tmp_path):
    path, _ = family
    first = ptrace_live("filter", "-i", "-", "-o", "-", "-z", input=path.read_bytes())
    second = ptrace_live("filter", "-i", "-", "-o", "/dev/stdout", input=first.output)
    assert script("-", "-g", input=second.output) == script(path, "-g")
    fields = ["-F", "comm,tid,time,event,ip,sym,dso"]
    assert perf_lines("-", *fields, input=second.output) == perf_lines(path, *fields)


def test_the_output_is_private_and_spares_what_was_there(family, tmp_path):
    path, pids = family
    data, old = tmp_path / "perf.data", tmp_path / "perf.data.old"
    shutil.copy(path, data)
    data.chmod(0o644)
    ptrace_live("filter", "-o", data, "-e", "no:such", cwd=tmp_path, status=2)
    assert not old.exists()

    ptrace_live("filter", "-o", data, "--pid", pids["darling"], cwd=tmp_path)
    assert stat.S_IMODE(data.stat().st_mode) == 0o600
    assert tasks_in(data) == {pids["darling"]}
    assert "onto the input" in ptrace_live("filter", "-i", old, "-o", data, status=2).stderr
    assert old.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("output", "cause"),
    [("/dev/full", "No space left"), ("missing/x.data", "No such file"), (".", "is a directory")],
)
def test_a_write_error_names_its_cause(family, tmp_path, output, cause):
    result = ptrace_live("filter", "-i", family[0], "-o", output, cwd=tmp_path, status=1)
    assert cause in result.stderr


def test_every_corpus_file_reads_the_same_once_copied_or_narrowed(corpus, tmp_path):
    shown = ["--task-events", "--switch-events", "-g"]
    paths = sorted(corpus.glob("*.data"))
    assert paths
    for number, path in enumerate(paths):
        copy = tmp_path / path.name
        status = int(path.name == "lpd-sleep-compressed2-pipe.data")
        before = ptrace_live("script", "-i", path, *shown, status=status).output
        ptrace_live("filter", "-i", path, "-o", copy, *["-z"][: number % 2], status=status)
        assert ptrace_live("script", "-i", copy, *shown).output == before, path.name

        for pid in re.findall(rb'"type":"sample".*?"pid":(\d+)', before)[-1:]:
            narrow = ["--pid", int(pid)]
            ptrace_live("filter", "-i", path, "-o", copy, *narrow, status=status)
            expected = ptrace_live("script", "-i", path, "-g", *narrow, status=status).output
            assert ptrace_live("script", "-i", copy, "-g").output == expected, path.name


@pytest.mark.parametrize(
    "name",
    [
        "quipper-callgraph-3.8",
        "quipper-group-desc-4.14",
        "quipper-i686-3.4",
        "quipper-intel-pt-4.14",
        "quipper-weight-struct",
    ],
)
def test_perf_reads_a_copy_of_a_foreign_file_as_it_reads_the_file(corpus, tmp_path, name):
    path, copy = corpus / f"{name}.data", tmp_path / "copy.data"
    expected = perf("script", "-f", "-i", path).stdout
    ptrace_live("filter", "-i", path, "-o", copy)
    assert perf("script", "-i", copy).stdout == expected
    if "intel-pt" not in name:
        piped = ptrace_live("filter", "-i", path, "-o", "-").output
        assert perf("script", "-i", "-", input=piped).stdout == expected


@pytest.mark.parametrize("name", ["lpd-sleep", "lpd-sleep-compressed", "simpleperf-lbr"])
def test_perf_reads_the_copy_of_a_file_whose_attr_is_too_new_for_it(corpus, tmp_path, name):
    path, copy = corpus / f"{name}.data", tmp_path / "copy.data"
    ptrace_live("filter", "-i", path, "-o", copy)
    tids = perf("script", "-i", copy, "-F", "tid").stdout.split()
    assert list(map(int, tids)) == [line["tid"] for line in samples(script(path))]
