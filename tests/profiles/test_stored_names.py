"""Recordings that read the same without their binaries."""

import shutil
from pathlib import Path

import pytest

from support import BINARY, LSEEK, ROOT, build, json_lines, perf, ptrace_live, run, samples
from support.chains import PLAIN, marked, names, program
from support.profiles import HOT, heaviest, hot, profile
from support.recordings import script

DWARF = ["-e", "cpu-clock", "-F", 499, "--call-graph", "dwarf"]
EVERYTHING = ["-g", "--inline", "--lines"]


@pytest.fixture
def bare(tmp_path_factory):
    """Reads a recording in a mount namespace that has only ptrace-live and its libraries, which
    are under other names. It has no /proc either."""
    root = tmp_path_factory.mktemp("root")
    libraries = [word for word in run("ldd", BINARY).stdout.split() if word.startswith("/")]
    (root / "own").mkdir()
    for path in libraries:
        shutil.copy(path, root / "own")
    (root / "own/ptrace-live").touch()
    loader = next(Path(path).name for path in libraries if "/ld-" in path)
    steps = f'mount --bind {BINARY} {root}/own/ptrace-live && exec chroot {root} "$@"'
    inside = [f"/own/{loader}", "--library-path", "/own", "/own/ptrace-live"]

    def read(path, command, *flags):
        shutil.copy(path, root / "perf.data")
        prefix = ["unshare", "--mount", "sh", "-c", steps, "sh", *inside]
        return json_lines(run(*prefix, command, "-i", "/perf.data", *flags).output)

    return read


@pytest.mark.parametrize("how", ["file", "zstd", "pipe", "flight", "filtered", "filtered pipe"])
def test_a_recording_reads_the_same_where_none_of_its_binaries_are(bare, tmp_path, how):
    path = tmp_path / "perf.data"
    flags = {"zstd": ["-z"], "flight": ["--last", "60s"]}.get(how, [])
    if how == "pipe":
        path.write_bytes(ptrace_live("record", "-o", "-", *DWARF, "--", hot()).output)
    else:
        ptrace_live("record", "-o", path, *flags, *DWARF, "--", hot())
    if how == "filtered":
        ptrace_live("filter", "-i", path, "-o", path, "--comms", "hot")
    elif how == "filtered pipe":
        path.write_bytes(ptrace_live("filter", "-i", path, "-o", "-").output)
    assert samples(bare(path, "script", *EVERYTHING)) == samples(script(path, *EVERYTHING))
    assert heaviest(bare(path, "profile", "--format=json"))[:5] == HOT
    theirs = perf("script", "-i", path, "-F", "ip,sym", "--no-inline").stdout
    assert theirs.count(" outer\n") > len(samples(script(path))) // 2


def test_the_stored_frames_are_those_that_the_binaries_give(bare, tmp_path):
    plain, path = tmp_path / "plain.data", tmp_path / "perf.data"
    command = ["-e", LSEEK, "--call-graph", "dwarf", "--", build("chain", "-O2")]
    ptrace_live("record", "-o", path, *command)
    ptrace_live("record", "-o", plain, "--no-names", *command)

    def frames(lines):
        keys = ("symbol", "sym_offset", "dso", "file", "line")
        return [[[*map(it.get, keys)] for it in line["callchain"]] for line in samples(lines)]

    assert frames(bare(path, "script", *EVERYTHING)) == frames(script(plain, *EVERYTHING))
    assert b"PTLN" not in plain.read_bytes() and b"PTLchain" not in plain.read_bytes()
    assert names(marked(bare(plain, "script", "-g"))[0]) == [None]


def test_after_a_rebuild(tmp_path):
    binary, path = program(tmp_path), tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", LSEEK, "-g", "--", binary)
    program(tmp_path, "-DOUTER=other")
    result = ptrace_live("script", "-g", "-i", path)
    assert [names(call) for call in marked(json_lines(result.output))] == [PLAIN]
    assert not result.stderr


def test_kernel_names_and_generated_code(bare, tmp_path):
    path = tmp_path / "perf.data"
    events = ["-e", f"{LSEEK},kmem:kmem_cache_alloc", "-g"]
    ptrace_live("record", "-o", path, *events, "--", build("chain"), "wait", input=b"j\n")
    Path(f"/tmp/perf-{samples(script(path))[0]['pid']}.map").unlink()
    lines = bare(path, "script", "-g")
    assert names(marked(lines, 2)[0])[:2] == ["inner", 'jit "code" 0']
    assert samples(lines) == samples(script(path, "-g"))
    assert all("symbol" in line for line in samples(lines, "kmem:kmem_cache_alloc"))


def test_filter_keeps_no_name_of_what_it_leaves_out(tmp_path):
    path, narrow = tmp_path / "perf.data", tmp_path / "narrow.data"
    secret = program(tmp_path, "-DOUTER=top_secret", name="other")
    both = ["sh", "-c", f"{secret}; {build('chain')}"]
    ptrace_live("record", "-o", path, "-e", LSEEK, "-g", "--", *both)
    ptrace_live("filter", "-i", path, "-o", narrow, "--comms", "chain")
    ptrace_live(
        "record", "-o", tmp_path / "own.data", "-e", LSEEK, "-g", "--comms=chain", "--", *both
    )

    def stored(path):
        data = path.read_bytes()
        at = data.index(b"PTLN") + 4
        return run(
            "zstd", "-d", input=data[at + 4 :][: int.from_bytes(data[at : at + 4], "little")]
        )

    assert b"top_secret" in stored(path).output
    for texts in (stored(narrow).output, stored(tmp_path / "own.data").output):
        assert b"outer" in texts and b"top_secret" not in texts


def test_damaged_names_are_reported_and_cost_no_sample(tmp_path):
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", LSEEK, "-g", "--", build("chain"))
    data = bytearray(path.read_bytes())
    at = data.index(b"PTLN") + 8
    data[at : at + 4] = b"none"
    path.write_bytes(data)
    result = ptrace_live("script", "-g", "-i", path)
    assert [names(call) for call in marked(json_lines(result.output))] == [PLAIN]
    assert "names that the recording holds are damaged" in result.stderr


@pytest.mark.parametrize("name", ["names", "names-pipe"])
def test_files_of_format_version_2_still_read(name):
    groups = profile("-i", ROOT / f"tests/fixtures/written/{name}.data")
    assert heaviest(groups)[:5] == HOT
    assert groups[0]["frames"][0]["file"].endswith("hot.c")
