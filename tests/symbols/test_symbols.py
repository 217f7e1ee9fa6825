"""Symbols and call chains of files from `perf record`, with `perf script` as the second opinion."""

import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from support import LSEEK, build, json_lines, perf, ptrace_live, run, samples
from support.chains import PLAIN, marked, names, program

NO_FRAME_POINTERS = ("-O2", "-fomit-frame-pointer")
NO_BUILD_ID = "-Wl,--build-id=none"


class Session:
    """Records into a folder that is also the home of perf's build-id cache."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "perf.data"
        self.options = {"env": {"HOME": folder}, "cwd": folder}

    def record(self, *command, event=LSEEK, options=("-g",), cache=False, pipe=False):
        flags = [
            "-e",
            event,
            "--no-bpf-event",
            *options,
            *([] if cache else ["--no-buildid-cache"]),
        ]
        output = "-" if pipe else self.path
        result = perf("record", "-o", output, *flags, "--", *command, **self.options)
        if pipe:
            self.path.write_bytes(result.output)
        return self

    def script(self, *args):
        result = ptrace_live("script", "-g", *args, **self.options)
        self.warnings = result.stderr
        return json_lines(result.output)

    def chain(self, *args, number=0, count=None):
        [call] = marked(self.script(*args), number)
        return names(call, count)

    def perfs_frames(self):
        """For each sample, the (symbol+offset, dso) of each frame."""
        text = perf(
            "script", "-i", "perf.data", "-F", "ip,sym,symoff,dso", "--no-inline", **self.options
        ).stdout
        frames = (re.findall(r"(?m)^\s+\w+ (.+) \((.+)\)$", block) for block in text.split("\n\n"))
        return [found for found in frames if found]

    def replace(self, old, new):
        data = self.path.read_bytes()
        assert old in data
        self.path.write_bytes(data.replace(old, new))


@pytest.fixture
def session(tmp_path):
    return Session(tmp_path)


def shown(frame):
    name = f"{frame['symbol']}+{frame['sym_offset']:#x}" if "symbol" in frame else "[unknown]"
    return name, frame.get("dso", "[unknown]")


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[1]


def kernel_build_id():
    return Path("/sys/kernel/notes").read_bytes().split(b"\3\0\0\0GNU\0")[1][:20]


@pytest.mark.parametrize("flags", [("-pie", "-fpie"), ("-no-pie", "-fno-pie"), ("-static",)])
def test_programs_of_each_kind(session, flags):
    lines = session.record(build("chain", *flags)).script()
    [call] = marked(lines)
    assert (names(call), call["symbol"], session.warnings) == (PLAIN, "inner", "")
    assert [shown(frame) for frame in call["callchain"][:4]] == session.perfs_frames()[0][:4]


def test_a_shared_object(session):
    library = program(session.folder, "-shared", "-fPIC", "-DLIBRARY", name="librelay.so")
    linked = session.folder / "linked"
    source = Path(__file__).parents[1] / "workloads/chain.c"
    run("cc", "-DLINKED", source, library, "-o", linked)
    [call] = marked(session.record(linked).script())
    assert names(call) == PLAIN
    assert call["callchain"][1]["dso"] == str(library)


def test_a_call_that_ends_its_function_is_in_that_function(session):
    chain = session.record(build("chain")).chain(number=3)
    assert chain == ["inner", "leave", "last", "main"]


def test_kernel_frames_are_perfs(session):
    lines = samples(session.record("sleep", "0.01", event="sched:sched_switch").script())
    theirs = session.perfs_frames()
    assert len(lines) == len(theirs) > 0
    for line, frames in zip(lines, theirs, strict=True):
        kernel = [frame for frame in frames if frame[1] == "[kernel.kallsyms]"]
        assert [shown(frame) for frame in line["callchain"][: len(kernel)]] == kernel
    assert any("do_nanosleep" in str(line["callchain"]) for line in lines)


def test_the_vdso_and_plt_stubs(session):
    session.record(build("chain"), "clock", event="cpu-clock:u", options=("-F", 20000), cache=True)
    text = perf("script", "-i", "perf.data", "-F", "ip,sym,dso", **session.options).stdout
    # perf needs its cached copy of the vdso, and we do not.
    shutil.rmtree(session.folder / ".debug")
    lines = samples(session.script())
    theirs = [line.split()[1] for line in text.splitlines()]
    # The vdso is stripped, and only its entry points have names.
    entries = [(a, b) for a, b in zip(lines, theirs, strict=True) if a.get("dso") == "[vdso]"]
    assert len(entries) > 100
    assert all(line.get("symbol", "[unknown]") == name for line, name in entries)

    stubs = run("objdump", "-d", "-j", ".plt", build("chain", "-no-pie")).stdout
    address = int(re.search(r"(\w+) <clock_gettime@plt>:", stubs)[1], 16)
    session.record(build("chain", "-no-pie"), "clock", event=f"mem:{address:#x}:x", options=())
    assert {line["symbol"] for line in samples(session.script())} == {"clock_gettime@plt"}


def test_cpp_and_rust_names(session):
    chain = session.record(build("mangled"), options=("--call-graph", "dwarf")).chain()
    assert chain[1:] == ["shop::Cart<long>::operator+=", "shop::fill", "main"]

    source = session.folder / "shop.rs"
    source.write_text(
        'unsafe extern "C" { fn lseek(fd: i32, offset: i64, whence: i32) -> i64; }\n'
        "mod cart { pub fn add() { unsafe { super::lseek(1000, 0, 0) }; } }\n"
        "fn main() { cart::add() }\n"
    )
    for flags in [(), ("-Csymbol-mangling-version=v0",)]:
        run("rustc", source, *flags, "-o", source.with_suffix(""))
        session.record(source.with_suffix(""), options=("--call-graph", "dwarf"))
        assert session.chain()[1:3] == ["shop::cart::add", "shop::main"]


@pytest.mark.parametrize(
    "flags", [(), ("-static",), ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")]
)
def test_unwinding_without_frame_pointers(session, flags):
    session.record(build("chain", *NO_FRAME_POINTERS, *flags), options=("--call-graph", "dwarf"))
    lines = session.script()
    [call] = marked(lines)
    assert names(call) == PLAIN
    assert names(marked(lines, 3)[0]) == ["inner", "leave", "last", "main"]
    through_signal = names(marked(lines, 1)[0])
    assert through_signal[:2] + through_signal[-2:] == ["inner", "handler", "signalled", "main"]
    if not flags:
        ours = [frame.get("symbol", "[unknown]") for frame in call["callchain"]]
        theirs = [name.split("+")[0] for name, _ in session.perfs_frames()[0]]
        assert (ours[:4], ours[-1], len(ours)) == (theirs[:4], theirs[-1], len(theirs))


def test_unwinding_stops_where_the_copy_of_the_stack_does(session):
    session.record(build("chain", *NO_FRAME_POINTERS), options=("--call-graph", "dwarf,64"))
    assert session.chain() in (["inner"], ["inner", "relay"])


@pytest.mark.parametrize("flags", [(), (NO_BUILD_ID,)])
def test_a_debug_file_beside_a_stripped_binary(session, flags):
    binary, debug = program(session.folder, *flags), session.folder / ".debug/chain.debug"
    debug.parent.mkdir()
    run("objcopy", "--only-keep-debug", binary, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", binary)
    assert session.record(binary).chain() == PLAIN

    run("objcopy", "--only-keep-debug", build("chain", *flags, "-DOUTER=other"), debug)
    assert session.chain(count=4) == [None] * 4
    assert re.search(r"have no symbol; .*chain, which is stripped", session.warnings)


def test_a_debug_file_by_build_id(session):
    binary = program(session.folder)
    name = build_id(binary)
    debug = session.folder / f"root/usr/lib/debug/.build-id/{name[:2]}/{name[2:]}.debug"
    debug.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", binary, debug)
    run("strip", binary)
    # Under this root there is the debug file, and then also the binary.
    assert session.record(binary).chain("--symfs", "root") == PLAIN
    copy = session.folder / "root" / binary.relative_to("/")
    copy.parent.mkdir(parents=True)
    binary.rename(copy)
    assert session.chain("--symfs", "root") == PLAIN
    assert session.chain(count=4) == [None] * 4
    assert "--symfs" in session.warnings


@pytest.mark.parametrize("options", [("-g",), ("-g", "--buildid-mmap")])
def test_another_build_gives_no_symbol_and_one_warning(session, options):
    binary = program(session.folder)
    session.record("sh", "-c", f"{binary}; {binary}", options=options)
    shutil.copy(build("chain", "-DOUTER=other"), binary)
    assert [names(call, 4) for call in marked(session.script())] == [[None] * 4] * 2
    assert len(re.findall(f"no symbols from {binary}: its build id", session.warnings)) == 1


def test_a_binary_that_is_replaced_while_perf_records(session):
    program(session.folder)
    program(session.folder, "-DOUTER=other", name="new")
    session.record("sh", "-c", "./chain; mv new chain; ./chain", cache=True)
    chains = [names(call, 4) for call in marked(session.script())]
    assert chains == [[None] * 4, ["inner", "relay", "other", "main"]]
    assert "was replaced" in session.warnings


def test_perfs_cache_has_what_was_replaced(session):
    binary = program(session.folder)
    session.record(binary, cache=True)
    binary.unlink()
    shutil.copy(build("chain", "-DOUTER=other"), binary)
    assert (session.chain(), session.warnings) == (PLAIN, "")


@pytest.mark.parametrize("change", [Path.rename, shutil.copyfile])
def test_without_build_ids_the_inode_decides(session, change):
    binary = program(session.folder)
    assert session.record(binary, pipe=True).chain() == PLAIN
    change(program(session.folder, "-DOUTER=other", name="new"), binary)
    assert session.chain(count=4) == [None] * 4
    assert "was replaced" in session.warnings


def test_another_hosts_paths_prove_nothing(session):
    binary = program(session.folder, NO_BUILD_ID)
    session.record(binary)
    program(session.folder, NO_BUILD_ID, name="copy").rename(binary)
    host = socket.gethostname().encode()
    session.replace(b"\x40\0\0\0" + host + b"\0", b"\x40\0\0\0" + b"?" * len(host) + b"\0")
    assert session.chain(count=4) == [None] * 4
    assert "nothing shows that it is the traced binary" in session.warnings
    assert session.chain("--symfs", "/") == PLAIN


def test_what_is_at_a_binarys_path_may_be_anything(session):
    binary = program(session.folder)
    whole = binary.read_bytes()
    session.record(binary, options=("--call-graph", "dwarf"))
    for size in range(0, len(whole), 1777):
        binary.write_bytes(whole[:size])
        assert set(session.chain(count=4)) <= {None, *PLAIN}
    binary.unlink()
    os.mkfifo(binary)
    assert session.chain() == [None]


def test_generated_code(session, cleanup):
    command = f"echo j | {build('chain')} wait"
    [call] = marked(session.record("sh", "-c", command).script(), 2)
    listing = Path(f"/tmp/perf-{call['pid']}.map")
    cleanup.callback(listing.unlink)
    assert names(call) == ["inner", 'jit "code" 0', "generated", "main"]
    assert call["callchain"][1]["dso"] == str(listing)


def test_another_kernel_needs_its_own_symbols(session):
    session.record("sleep", "0.01", event="sched:sched_switch")
    expected = [line["symbol"] for line in samples(session.script())]
    session.replace(kernel_build_id(), b"\1" * 20)
    assert not any("symbol" in line for line in samples(session.script()))
    assert session.warnings.count("no kernel symbols: the recording is of another kernel") == 1

    # The same kernel, as it would be placed in another boot.
    rows = (row.split(" ", 1) for row in Path("/proc/kallsyms").read_text().splitlines())
    moved = "".join(f"{int(at, 16) - (2 << 20):016x} {rest}\n" for at, rest in rows if at[0] == "f")
    (session.folder / "kallsyms").write_text(moved)
    assert [
        line["symbol"] for line in samples(session.script("--kallsyms", "kallsyms"))
    ] == expected

    cached = session.folder / f".debug/.build-id/01/{'01' * 19}/kallsyms"
    cached.parent.mkdir(parents=True)
    cached.write_text(moved)
    assert [line["symbol"] for line in samples(session.script())] == expected


def test_a_kernel_image(session):
    session.record("sleep", "0.01", event="sched:sched_switch")
    line = samples(session.script())[0]
    text = int(re.search(r"(\w+) T _text\n", Path("/proc/kallsyms").read_text())[1], 16)
    offset = int(line["ip"], 16) - text - 2
    source = session.folder / "image.s"
    source.write_text(f".globl _text\n_text: .skip {offset}\nhere: .skip 8\n.size here, 8\n")

    def image(identity):
        flags = ["-nostdlib", "-static", "-Wl,-e,_text", f"-Wl,--build-id=0x{identity.hex()}"]
        run("cc", *flags, source, "-o", session.folder / "vmlinux")
        return samples(session.script("--vmlinux", "vmlinux"))[0]

    assert shown(image(kernel_build_id())) == ("here+0x2", "[kernel.kallsyms]")
    assert "symbol" not in image(b"\1" * 20)
    assert "another build id" in session.warnings


def test_options_that_name_the_wrong_thing(session):
    session.record(build("chain"))
    (session.folder / "hidden").write_text("0000000000000000 T _text\n")
    for flag, value, message in [
        ("--kallsyms", "nowhere", "cannot read --kallsyms nowhere"),
        ("--kallsyms", "hidden", "no kernel addresses"),
        ("--vmlinux", "hidden", "not an ELF file"),
        ("--symfs", "hidden", "not a directory"),
    ]:
        assert (
            message in ptrace_live("script", "-g", flag, value, status=1, **session.options).stderr
        )


def test_no_file_of_another_machine_gets_a_name_from_this_one(corpus, tmp_path):
    for path in corpus.glob("*.data"):
        result = ptrace_live("script", "-i", path, "-g", status=None, env={"HOME": tmp_path})
        assert b'"symbol"' not in result.output, path
