"""What a uprobe is named by, and what it knows of the call."""

import re
import shutil

import pytest

from support import build, json_lines, kernel_at_least, of_type, probes, ptrace_live, run, samples


def hits(event, program, *flags, **options):
    return samples(json_lines(ptrace_live("-e", event, *flags, "--", program, **options).output))


def check_chains(program, kind="uprobe"):
    found = hits(f"{kind}:{program}:shop::Cart::add", program, "-g")
    chains = [[frame.get("symbol") for frame in hit["callchain"]] for hit in found]
    outer = ["shop::Cart::add", "caller", "grand", "main"]
    assert sorted(chain[: chain.index("main") + 1] for chain in chains) == [
        outer,
        outer[:1] + outer,
    ]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize("kind", ["uprobe", "uretprobe"])
def test_a_chain_has_the_direct_caller_once(kind):
    check_chains(build("callers", "-O0"), kind)


@pytest.mark.parametrize("flags", ["-O0 -fcf-protection=full", "-O2"])
def test_so_it_has_with_other_prologues(flags):
    check_chains(build("callers", *flags.split()))


def test_a_name_from_a_debug_file(tmp_path):
    program = shutil.copy(build("callers", "-O0"), tmp_path)
    run("objcopy", "--only-keep-debug", program, f"{program}.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", program)
    (hit,) = hits(f"uprobe:{program}:caller", program)
    assert hit["fields"]["arg0"] == 1


def test_a_wrong_name_gets_the_nearest_readable_one():
    event = f"uprobe:{build('callers', '-O0')}:shop::Cart::ad"
    assert "shop::Cart::add" in ptrace_live("-e", event, "--", "true", status=None).stderr


def test_an_address_inside_an_instruction_is_refused():
    program = build("callers", "-O0")
    listing = run("objdump", "--disassemble=grand", "--no-show-raw-insn", program).stdout
    _, second, third, *_ = (int(it, 16) for it in re.findall(r"(?m)^ +([\da-f]+):", listing))
    assert len(hits(f"uprobe:{program}:{third:#x}", program)) == 1
    refused = ptrace_live("-e", f"uprobe:{program}:{third - 1:#x}", "--", program, status=None)
    assert refused.returncode and f"inside the instruction at {second:#x}" in refused.stderr


def test_the_arguments_of_go():
    program = build("goroutines")
    found = hits(f"uprobe:{program}:main.work", program, input=b"\n", status=7)
    assert sorted(hit["fields"]["arg0"] for hit in found) == list(range(20))


def test_a_glob_gives_a_thousand_events_and_their_spans():
    spans = probes.hits(build("shop", "-O2"), "-e", "uspan:@:many_*", mode="many")
    assert [span["event"].rsplit("_", 1)[1] for span in spans] == [f"{n:03}" for n in range(1000)]
    assert probes.column(spans, "ret") == [2 * (1000 + n) for n in range(1000)]


@pytest.mark.live
@pytest.mark.versioned
def test_a_kernel_that_is_slow_to_remove_probes_says_so():
    flags = probes.arguments(build("shop", "-O2"), ("-e", "uprobe:@:many_0[01]?"), "many")
    ran = ptrace_live(*flags)
    assert len(samples(json_lines(ran.output))) == 20
    assert ("removing 20 probes at the end will take" in ran.stderr) != kernel_at_least(6, 10)


def test_static_functions_of_one_name_are_all_probed(tmp_path):
    (tmp_path / "a.c").write_text("static void f(int n) {} void g(void); int main() { f(1); g(); }")
    (tmp_path / "b.c").write_text("static void f(char *s, long n) {} void g(void) { f(0, 2); }")
    run("cc", "-g", "a.c", "b.c", cwd=tmp_path)
    assert probes.column(probes.hits(tmp_path / "a.out", "-e", "uspan:@:f", "--args"), "n") == [
        1,
        2,
    ]
    lines = json_lines(ptrace_live("list", f"uprobe:{tmp_path}/a.out:[fg]").output)
    types = [[argument["type"] for argument in line["arguments"]] for line in lines]
    assert types == [["int"], ["char *", "long int"], []]


@pytest.mark.live
def test_an_ifunc_stands_for_its_implementation(spawn, trace):
    program, fetch = build("shop", "-O2"), ("--fetch", "arg0:string", "--where", "arg0 == measured")
    events = ("-e", "uprobe:shop:chosen", "-e", "uprobe:libc:strlen", *fetch)
    assert probes.column(probes.hits(program, *events, mode="calls"), "arg0") == ["measured", 2]
    target = spawn(program, "calls", env={"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-AVX512VL"})
    target.expect(lambda: "ready" in target.stdout, "its start")
    tracer = trace("--pid", target.pid, *events)
    target.close_stdin()
    assert probes.column(samples(tracer.finish()), "arg0") == ["measured", 2]


def test_a_path_means_the_file_that_the_target_has_there(spawn, trace, tmp_path):
    (tmp_path / "app").touch()
    script = 'mount --bind "$0" "$1" && exec "$1"'
    target = spawn("unshare", "--mount", "sh", "-c", script, build("shop", "-O2"), tmp_path / "app")
    target.expect(lambda: "ready" in target.stdout, "its start")
    tracer = trace("--pid", target.pid, "-e", f"uprobe:{tmp_path}/app:place", "--args")
    target.close_stdin()
    assert probes.column(samples(tracer.finish()), "count") == [-1, 0, 1, 2]


@pytest.mark.live
@pytest.mark.versioned
def test_a_probe_outlives_the_first_thread(spawn, trace):
    target = spawn(build("shop", "-O2"), "headless")
    target.expect(lambda: "ready" in target.stdout, "its start")
    tracer = trace("--pid", target.pid, "-e", "uprobe:shop:place")
    target.close_stdin()
    lines = tracer.finish()
    assert len(samples(lines)) == 4 and not of_type(lines, "lost")
