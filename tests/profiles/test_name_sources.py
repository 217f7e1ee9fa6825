"""Each place that names come from in production."""

import functools
import http.server
import re
import shutil
import socket
import struct
import threading
from pathlib import Path

import pytest

from support import ROOT, json_lines, ptrace_live, run, samples
from support.intel_pt import record
from support.profiles import HOT, OPTIMISED, heaviest, hot, profile
from support.recordings import script

KERNEL, USER = 1, 2
UNINLINED = ["inner", "outer", "main"]


def compile_hot(folder, *flags):
    run("cc", "-g", *OPTIMISED, *flags, ROOT / "tests/workloads/hot.c", "-o", "hot", cwd=folder)
    return folder / "hot"


def test_mini_debug_info(tmp_path):
    shutil.copy(hot(), tmp_path)
    steps = "objcopy --only-keep-debug hot mini && strip -g mini && xz mini && strip hot"
    run("sh", "-c", f"{steps} && objcopy --add-section .gnu_debugdata=mini.xz hot", cwd=tmp_path)
    assert heaviest(profile("--", tmp_path / "hot"))[:3] == UNINLINED


@pytest.mark.parametrize("packing", ["zlib", "zstd"])
def test_a_compressed_debug_frame(tmp_path, packing):
    binary = compile_hot(tmp_path, "-fno-asynchronous-unwind-tables")
    run("objcopy", f"--compress-debug-sections={packing}", binary)
    assert re.search(r"\.debug_frame .* C ", run("readelf", "-SW", binary).stdout)
    assert heaviest(profile("--", binary))[:5] == HOT


@pytest.mark.parametrize("packed", [False, True], ids=["dwo", "dwp"])
def test_split_dwarf(tmp_path, packed):
    binary = compile_hot(tmp_path, "-gsplit-dwarf", "-gdwarf-4" if packed else "-gdwarf-5")
    (part,) = tmp_path.glob("*.dwo")
    if packed:
        run("dwp", "-e", "hot", cwd=tmp_path)
        part.unlink()
    assert heaviest(profile("--", binary))[:5] == HOT


@pytest.mark.parametrize(
    "flags",
    [
        "-fuse-ld=bfd",
        "-fuse-ld=bfd -Wl,-z,now,-z,ibtplt",
        "-fuse-ld=gold",
        "-fuse-ld=lld",
        "-fuse-ld=lld -Wl,-z,force-ibt",
        "-fuse-ld=mold",
    ],
)
def test_the_stubs_of_each_linker(flags, tmp_path):
    binary = hot("-fno-builtin", *flags.split())
    listing = run("objdump", "-dF", "--disassemble=main", binary).stdout
    called = [2**32 + int(at, 16) for at in re.findall(r"call .*File Offset: (0x\w+)", listing)]
    path = made_up(tmp_path / "perf.data", bytes(binary), USER, 2**32, called)
    symbols = {line.get("symbol") for line in samples(script(path, "--symbols", "--symfs", "/"))}
    assert {"labs@plt", "clock@plt", "strcmp@plt", "outer"} <= symbols and None not in symbols


def made_up(path, name, mode, start, ips):
    """A recording with one map, and a sample at each address."""
    attr = struct.pack("<IIQQQ64x", 1, 96, 0, 1, 3)
    pid = -1 if mode == KERNEL else 7
    mapping = struct.pack("<iiQQQ", pid, pid, start, 1 << 20, 0) + name + b"\0"
    records = [record(64, attr + struct.pack("<Q", 1)), record(1, mapping, mode)]
    records += [record(9, struct.pack("<QII", ip, 7, 7), mode) for ip in ips]
    path.write_bytes(b"PERFILE2" + struct.pack("<Q", 16) + b"".join(records))
    return path


@pytest.mark.parametrize("packer", [None, "xz", "zstd", "gzip"])
def test_a_kernel_modules_file(tmp_path, packer):
    module, start = tmp_path / "shop.ko", 0xFFFF_FFFF_C000_0000
    run("cc", "-O1", "-c", ROOT / "tests/workloads/hot.c", "-o", module)
    table = dict(
        line.split()[::-2] for line in run("nm", "--defined-only", module).stdout.splitlines()
    )
    if packer:
        run(packer, module)
        (module,) = tmp_path.glob("shop.ko.*")
    ips = [start + int(table[name], 16) + 1 for name in UNINLINED]
    path = made_up(tmp_path / "perf.data", f"/{module.name}".encode(), KERNEL, start, ips)
    lines = samples(script(path, "--symbols", "--symfs", tmp_path))
    assert [(line["symbol"], line["sym_offset"]) for line in lines] == [(n, 1) for n in UNINLINED]


@pytest.mark.parametrize("recorded", [False, True], ids=["live", "recorded"])
def test_a_jitdump_names_an_address_by_the_time(tmp_path, recorded):
    arguments = ["-e", "cpu-clock:u", "-F", 999, "--", hot(), "jitdump"]
    if recorded:
        ptrace_live("record", *arguments, cwd=tmp_path)
        next(tmp_path.glob("jit-*.dump")).unlink()
        lines = script(tmp_path / "perf.data", "--symbols")
    else:
        lines = json_lines(ptrace_live("--symbols", *arguments, cwd=tmp_path).output)
    found = [line["symbol"] for line in samples(lines) if "jit-" in line.get("dso", "")]
    assert found == sorted(found) and set(found) == {"first", "second"}


@pytest.fixture
def debuginfod(tmp_path, cleanup):
    """A server on loopback with the debug file of a stripped `hot`, and a way to profile that."""
    binary = Path(shutil.copy(hot(), tmp_path))
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", binary).stdout)[1]
    served = tmp_path / f"served/buildid/{build_id}/debuginfo"
    served.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", binary, served)
    run("strip", binary)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "served")
    server = cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    cleanup.callback(server.shutdown)

    def run_profile(*others):
        urls = " ".join([*others, f"http://127.0.0.1:{server.server_port}/"])
        env = {"DEBUGINFOD_URLS": urls, "DEBUGINFOD_CACHE_PATH": tmp_path / "cache"}
        env |= {"DEBUGINFOD_TIMEOUT": 2, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        server.asked = []
        result = ptrace_live("profile", "--format=json", "--", binary, env=env)
        return heaviest(json_lines(result.output))[:5], result.stderr

    server.file, server.profile = served, run_profile
    return server


def test_debuginfod_is_asked_once(debuginfod):
    for times in (1, 0):
        assert debuginfod.profile()[0] == HOT
        assert sum(debuginfod.file.parent.name in path for path in debuginfod.asked) == times


def test_debuginfod_is_not_believed_about_another_build(debuginfod, tmp_path):
    shutil.copy(hot("-O1"), debuginfod.file)
    stack, stderr = debuginfod.profile()
    assert stack[0] == "[hot]" and "another build id" in stderr
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_silent_debuginfod_is_given_up(debuginfod):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stack, stderr = debuginfod.profile(f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert stack == HOT and stderr.count("timeout") == 1
