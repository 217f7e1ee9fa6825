"""What a uprobe is named by, and what it knows of the call."""

import re
import shutil

import pytest

from support import build, json_lines, ptrace_live, run, samples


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
