"""`profile` gives whole, true stacks, in each language."""

import platform
import re
import shutil
import struct
from pathlib import Path

import pytest

from support import ROOT, build, json_lines, perf, ptrace_live, run, samples
from support.intel_pt import record
from support.profiles import HOT, has, heaviest, hot, profile, share
from support.recordings import script

WORKLOADS = ROOT / "tests/workloads"
CPP = ["shop::mix<long>", "shop::Cart::inner", "shop::Cart::middle", "shop::Cart::outer", "main"]
RUST, GO = ([f"{prefix}{name}" for name in HOT] for prefix in ("hot_rust::", "main."))
PROGRAMS = {
    "gcc": (hot, HOT, "_start"),
    "frame pointers": (lambda: hot("-fno-omit-frame-pointer"), HOT, "_start"),
    "clang": (lambda: hot(compiler="clang"), HOT, "_start"),
    "c++": (lambda: build("hot_cpp", "-O2", "-fomit-frame-pointer"), CPP, "_start"),
    "rust": (lambda: build("hot_rust", "-g"), RUST, "_start"),
    "go": (lambda: build("hot_go"), GO, "runtime.goexit"),
    "stripped go": (lambda: build("hot_go", "-ldflags=-s -w"), GO, "runtime.goexit"),
}


@pytest.mark.parametrize("language", PROGRAMS)
def test_known_chains_with_their_inlined_functions(language):
    make, chain, root = PROGRAMS[language]
    groups = profile("--", make())
    assert share(groups, chain) > 0.7
    stack = heaviest(groups)
    assert stack[:5] == chain and stack[-1].startswith(root)
    frames = next(group["frames"] for group in groups if group["by"]["stack"] == stack)
    assert [frame.get("inlined", False) for frame in frames[:4]] == [True, False, True, False]
    assert all(Path(frame["file"]).name.startswith("hot") for frame in frames[:5])


@pytest.mark.parametrize("language", ["gcc", "c++", "rust"])
def test_frames_are_those_of_addr2line(language):
    program = PROGRAMS[language][0]()
    flags = ["-e", "cpu-clock:u", "-F", 999, "--call-graph", "dwarf", "--inline", "--lines"]
    table = run("nm", "--demangle", "--defined-only", program).stdout
    starts = {name: int(at, 16) for at, name in re.findall(r"(?m)^(\w+) [tT] ([^(\n]+)", table)}
    sites = {}
    for line in samples(json_lines(ptrace_live(*flags, "--", program).output)):
        frames, is_leaf = [], True
        for frame in line["callchain"]:
            frames.append(frame)
            if not frame.get("inlined"):
                if re.search(r"(inner|outer|main)$", frame.get("symbol", "")) and "line" in frame:
                    at = starts.get(frame["symbol"]) if frame["dso"] == str(program) else None
                    sites[at and at + frame["sym_offset"] - (not is_leaf)] = frames
                frames, is_leaf = [], False
    sites.pop(None, None)
    assert len(sites) >= 3
    for address, frames in sites.items():
        lines = run("addr2line", "-Cfi", "-e", program, hex(address)).stdout.splitlines()
        places = [re.search(r"([^/]+):(\d+)", line).groups() for line in lines[1::2]]
        assert [(Path(frame["file"]).name, str(frame["line"])) for frame in frames] == places
        for frame, name in zip(frames, lines[::2], strict=True):
            assert frame["symbol"].split("::")[-1] in name


def test_inlined_frames_and_lines_come_only_on_request(tmp_path):
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", "cpu-clock:u", "--call-graph", "dwarf", "--", hot())

    def leaf(*flags):
        chains = [line["callchain"] for line in samples(script(path, "-g", *flags))]
        return next(chain[0] for chain in chains[len(chains) // 2 :] if len(chain) > 5)

    assert leaf()["symbol"] == "inner" and not {"inlined", "file", "line"} & leaf().keys()
    assert (leaf("--inline")["symbol"], leaf("--inline")["inlined"]) == ("mix", True)
    lines = (WORKLOADS / "hot.c").read_text().splitlines()
    assert "the hot line" in lines[leaf("--lines")["line"] - 1]
    text = ptrace_live("script", "-i", path, "-g", "--inline", "--lines", "--format=text").stdout
    assert re.search(r"mix.*inlined", text) and re.search(r"hot\.c:\d+", text)
    assert heaviest(profile("-i", path, "--no-inline"))[:3] == ["inner", "outer", "main"]


@pytest.mark.parametrize("flags", [[], ["-fno-omit-frame-pointer"]], ids=["dwarf", "pointers"])
def test_profile_copes_with_deep_stacks(flags):
    groups = profile("--", hot(*flags), "deep", 200)
    assert share(groups, ["outer", *["descend"] * 200, "main"]) > 0.7


def test_frame_pointers_go_on_where_the_copy_ends():
    command = [hot("-fno-omit-frame-pointer"), "deep", 100]
    stack = heaviest(profile("--call-graph", "dwarf,4096", "--", *command))
    assert has(stack, [*HOT[:4], *["descend"] * 100, "main"])


@pytest.mark.parametrize(
    ("how", "flags", "advice"),
    [("dwarf", [], "dwarf,65528"), ("fp", ["-fno-omit-frame-pointer"], "perf_event_max_stack")],
)
def test_a_cut_chain_is_marked_and_counted(how, flags, advice):
    command = ["-e", "cpu-clock:u", "--call-graph", how, "--", hot(*flags), "deep", 200]
    result = ptrace_live(*command)
    lines = samples(json_lines(result.output))
    deep = [line for line in lines if line.get("symbol") == "inner"]
    assert deep and all(line["callchain_cut"] for line in deep)
    told = re.findall(r"(\d+) of \d+ call chains were cut", result.stderr)
    assert sum(map(int, told)) == sum("callchain_cut" in line for line in lines)
    assert advice in result.stderr


def test_a_stack_past_every_limit_has_a_root_that_says_so():
    result = ptrace_live("profile", "--format=json", "--", hot(), "deep", 1000)
    assert heaviest(json_lines(result.output))[-2:] == ["descend", "[cut]"]
    assert "call chains were cut" in result.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its start is x86-64 code")
def test_a_start_that_has_no_unwinding_rules_is_no_cut(tmp_path):
    """As musl's has none."""
    (tmp_path / "bare.c").write_text("""
        void work(void) { for (volatile long round = 0; round < 100000000; round++); }
        __asm__(".globl _start; .type _start, @function; _start: xor %ebp, %ebp; call work;"
                "mov $60, %eax; xor %edi, %edi; syscall; .size _start, . - _start");
    """)
    run("cc", "-O2", "-fno-toplevel-reorder", "-nostdlib", "-static", "bare.c", cwd=tmp_path)
    assert heaviest(profile("--", tmp_path / "a.out")) == ["work", "_start"]


def runtime_profile(cleanup, *command, **options):
    """Its stacks and its stderr. A runtime leaves its map in /tmp."""
    tell = ["sh", "-c", 'echo $$ >&2; exec "$@"', "sh"]
    result = ptrace_live("profile", "--format=json", "--", *tell, *command, **options)
    pid = re.search(r"(?m)^\d+$", result.stderr)[0]
    cleanup.callback(Path(f"/tmp/perf-{pid}.map").unlink, missing_ok=True)
    return json_lines(result.output), result.stderr


def advised_flags(stderr, language):
    return re.findall(r"(?<= )-[^ ,]+", re.search(f"{language}'s frames.*", stderr)[0])


def test_java_gets_the_flags_that_name_its_frames(cleanup, tmp_path):
    run("javac", "-d", tmp_path, WORKLOADS / "Hot.java")
    rest = ["-XX:-Inline", "-cp", tmp_path, "Hot"]
    flags = advised_flags(runtime_profile(cleanup, "java", *rest)[1], "Java")
    groups, stderr = runtime_profile(cleanup, "java", *flags, *rest)
    stack = heaviest(groups)
    assert stack[:2] == ["long Hot.inner(long)", "long Hot.outer(long)"]
    assert "JavaMain" in stack and "[cut]" not in stack and "no names" not in stderr


def test_node_gets_the_flags_that_name_its_frames(cleanup, tmp_path):
    rest = ["--no-turbo-inlining", WORKLOADS / "hot_node.js"]
    flags = advised_flags(runtime_profile(cleanup, "node", *rest)[1], "JavaScript")
    groups, stderr = runtime_profile(cleanup, "node", *flags, *rest, cwd=tmp_path)
    stack = heaviest(groups)
    assert re.search(r"inner .*hot_node.js", stack[0]), stack
    assert re.search(r"outer .*hot_node.js", stack[1]), stack
    assert "node::Start" in stack and "no names" not in stderr


def test_nodes_own_jitdump_names_its_frames(cleanup, tmp_path):
    flags = ["--perf-prof", "--no-turbo-inlining", WORKLOADS / "hot_node.js"]
    groups, _ = runtime_profile(cleanup, "node", *flags, cwd=tmp_path)
    assert re.search(r"inner .*hot_node.js", heaviest(groups)[0])
    assert groups[0]["frames"][0]["dso"].endswith(".dump")


def test_python_through_its_trampolines(cleanup, python_3_12):
    source = WORKLOADS / "hot_python.py"
    assert "-X perf" in runtime_profile(cleanup, python_3_12, source)[1]
    groups, stderr = runtime_profile(cleanup, python_3_12, "-X", "perf", source)
    stack = heaviest(groups)
    own = [name.split(":")[2] for name in stack if name.startswith("py::")]
    assert own == ["inner", "outer", "<module>"]
    assert "Py_BytesMain" in stack and "-X perf" not in stderr


def test_deferred_chains_are_joined(tmp_path):
    kernel, user, deferred = (2**64 - number for number in (128, 512, 640))
    ip, tid, callchain, sample_id_all, defer = 1, 2, 32, 1 << 18, 1 << 38
    attr = struct.pack("<IIQQQ8xQ48x", 1, 96, 0, 1, ip | tid | callchain, sample_id_all | defer)

    def sample(task, at, cookie):
        chain = [kernel, 2**63 + at, deferred, cookie]
        return record(9, struct.pack("<QII5Q", chain[1], task, task, 4, *chain), 1)

    def rest(task, cookie, *frames):
        words = struct.pack(f"<QQ{len(frames)}Q", cookie, len(frames), *frames)
        return record(22, words + struct.pack("<II", task, task), 2)

    records = [record(64, attr + struct.pack("<Q", 1))]
    records += [sample(7, 1, 5), sample(8, 2, 5), sample(7, 3, 5), sample(9, 4, 6)]
    records += [rest(8, 5, 0x80), rest(7, 5, 0x70, 0x71)]
    path = tmp_path / "deferred.data"
    path.write_bytes(b"PERFILE2" + struct.pack("<Q", 16) + b"".join(records))
    lines = samples(script(path, "-g"))
    chains = [[int(frame["ip"], 16) % 2**63 for frame in line["callchain"]] for line in lines]
    assert chains == [[1, 0x70, 0x71], [2, 0x80], [3, 0x70, 0x71], [4]]
    assert ["callchain_cut" in line for line in lines] == [False, False, False, True]
    assert user not in (int(frame["ip"], 16) for line in lines for frame in line["callchain"])


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_off_cpu_stacks_weigh_their_time():
    groups = profile("--off-cpu", "--", hot(), "nap")
    naps = {
        name: sum(group["sum"] for group in groups if has(group["by"]["stack"], [name, "main"]))
        for name in ("long_nap", "short_nap")
    }
    assert naps["long_nap"] > 190e6 and naps["short_nap"] > 40e6
    assert any("do_nanosleep" in group["by"]["stack"] for group in groups)


@pytest.mark.live
@pytest.mark.brief
def test_a_running_process(spawn):
    process = spawn(hot(), 600_000)
    groups = profile("-p", process.pid, "-d", "1s")
    assert heaviest(groups)[:5] == HOT


def test_perfs_own_recording(tmp_path):
    path = tmp_path / "perf.data"
    perf("record", "-N", "-o", path, "-e", "cpu-clock", "--call-graph", "dwarf", "--", hot())
    assert heaviest(profile("-i", path))[:5] == HOT
    once, twice = (profile(*["-i", path] * times) for times in (1, 2))
    assert [2 * group["count"] for group in once] == [group["count"] for group in twice]


def test_a_container_has_the_same_names_live_and_from_a_recording(spawn, tmp_path):
    """Another build lies at the same path outside."""
    binary, path = tmp_path / "bin/hot", tmp_path / "perf.data"
    binary.parent.mkdir()
    shutil.copy(build("chain"), binary)
    steps = f"mount -t tmpfs none {binary.parent} && cp {hot()} {binary} && echo && exec $0 600000"
    process = spawn("unshare", "--mount", "sh", "-c", steps, binary)
    process.expect(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "hot\n", "its exec")
    target = ["-p", process.pid, "-d", "0.5s"]
    assert heaviest(profile(*target))[:5] == HOT
    ptrace_live("record", "-o", path, "--call-graph", "dwarf", *target)
    theirs = tmp_path / "theirs.data"
    flags = ["-N", "-o", theirs, "-e", "cpu-clock", "-F", 199, "--call-graph", "dwarf"]
    perf("record", *flags, "--buildid-mmap", "-p", process.pid, "--", "sleep", 0.5)
    assert heaviest(profile("-i", theirs))[:5] == HOT
    process.kill()
    assert heaviest(profile("-i", path))[:5] == HOT
