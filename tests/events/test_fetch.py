"""`--fetch` and `--args` give the values that the program has."""

import re
import shutil
import stat

import pytest

from support import build, json_lines, perf, ptrace_live, run, samples
from support.environment import HAS_FENTRY
from support.probes import FAR, arguments, column, hits, refusal
from support.recordings import script
from support.summaries import IN_KERNEL, JSON, KERNEL_ADDS, counts, rows

PLACE = ("-e", "uprobe:@:place")
NOTES = [FAR, "", 'a "b"\n', "x" * 1024 + "..."]
CITIES = ["Oslo", "Lima", "Oslo", None]
MEMBERS = {
    "order->id": [100, 101, 102, 103],
    "order->customer->city": CITIES,
    "order->customer->code": ["NOR!", "PE", "NOR!", None],
    "order->sizes[1][2]": [0, -1, -2, -3],
    "order->urgent": [0, 1, 0, 1],
    "order->change": [0, -1, -2, -3],
    "order->tag": [200] * 4,
    "order->tag:s8": [-56] * 4,
    "order->price:x64": ["0x3fe0000000000000"] * 4,
    "at.z": [0, 7, 14, 21],
    "arg0->id:u8": [100, 101, 102, 103],
    "+0(arg0)": [100, 101, 102, 103],
    "+0(+0(+8(arg0))):string": CITIES,
    "((struct customer *)+8(arg0))->city[1]": [ord("s"), ord("i"), ord("s"), None],
}


@pytest.fixture
def shop():
    return build("shop", "-O2")


def check_shop(program):
    fetches = ",".join(f"f{at}={text}" for at, text in enumerate(MEMBERS))
    found = hits(program, *PLACE, "--args", "--fetch", fetches)
    assert {text: column(found, f"f{at}") for at, text in enumerate(MEMBERS)} == MEMBERS
    assert (column(found, "count"), column(found, "note")) == ([-1, 0, 1, 2], NOTES)
    assert (column(found, "gift"), column(found, "weight")) == ([0, 1, 0, 1], [None] * 4)
    assert (column(found, "seventh"), column(found, "eighth")) == ([-9] * 4, [-9 << 33] * 4)


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_members_and_arguments(shop):
    check_shop(shop)
    assert column(hits(shop, *PLACE, "--fetch", "at.y"), "y") == [0, -1, -2, -3]


@pytest.mark.parametrize(
    "command",
    ["cc -O0", "cc -O2 -gdwarf-4 -gz -no-pie", "clang -O0 -fomit-frame-pointer", "clang -O2"],
)
def test_whatever_compiled_them(command):
    compiler, *flags = command.split()
    check_shop(build("shop", *flags, compiler=compiler))


def test_from_a_debug_file_and_from_split_dwarf(shop, tmp_path):
    program = shutil.copy(shop, tmp_path / "stripped")
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", program, f"{program}.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", program)
    check_shop(program)
    (tmp_path / "a.c").write_text("int f(short n) { return n; } int main() { return f(-4) + 4; }")
    run("cc", "-gsplit-dwarf", "-g", "a.c", cwd=tmp_path)
    assert column(hits(tmp_path / "a.out", "-e", "uprobe:@:f", "--args"), "n") == [-4]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_cpp(level):
    cart = build("cart", level, "-std=c++17")
    added = hits(cart, "-e", "uprobe:@:shop::Cart::add", "--fetch", "count,this->owner,this->items")
    assert column(added, "count") == [5, -5 << 33] and column(added, "items") == [3, 3]
    assert column(added, "owner") == ["an owner whose name is long"] * 2
    (greeted,) = hits(cart, "-e", "uprobe:@:shop::Cart::greet", "--args")
    assert (greeted["fields"]["who"], greeted["fields"]["how"]) == ("Ada", "hello")
    assert column(hits(cart, "-e", "uprobe:@:shop::pair", "--args"), "first") == [5, -5]
    assert column(hits(cart, "-e", "uprobe:@:shop::pair<long, long>", "--args"), "first") == [-5]


@pytest.mark.parametrize("flags", [["-g"], ["-g", "-Copt-level=0"]])
def test_rust(flags):
    store = build("store", *flags)
    members = "order.id,order.city,second=order.pair.1"
    (span,) = hits(store, "-e", "uspan:@:store::place", "--args", "--fetch", members)
    expected = {"id": 7, "city": "Oslo", "second": -2, "note": "hello", "count": -3, "ret": 7}
    assert span["fields"].items() >= expected.items()
    assert column(hits(store, "-e", "uprobe:@:store::show", "--args"), "value") == [4, -5]


def test_go():
    market, place = build("market"), "uspan:@:main.(*Order).Place"
    (span,) = hits(market, "-e", place, "--args", "--fetch", "order.id,order.city,pair[1]")
    expected = {"id": 7, "city": "Oslo", "note": "hello", "count": -3, "pair": 9, "last": 65000}
    assert span["fields"].items() >= {**expected, "ret": "he", "r1": 4}.items()
    assert column(hits(market, "-e", "uprobe:@:main.Pick", "--fetch", "count"), "count") == [6]
    stripped = build("market", "-ldflags=-s -w")
    (span,) = hits(stripped, "-e", place, "--fetch", "note=arg2:string,ret:string")
    assert (span["fields"]["note"], span["fields"]["ret"]) == ("hello", "he")


@pytest.mark.live
@pytest.mark.versioned
def test_they_are_tested_and_added_up_in_the_kernel(shop):
    fetch = (*PLACE, "--fetch", "order->id,order->customer->city,initial=order->customer->code[0]")
    assert column(hits(shop, *fetch, "--where", "city ~ 'O*o' && id > 100"), "id") == [102]
    assert column(hits(shop, *fetch, "--where", "initial != 78"), "id") == [101]
    ran = ptrace_live(*JSON, *arguments(shop, (*fetch, "--by", "city", "--value", "id")))
    groups = rows(json_lines(ran.output))
    assert {row["by"].get("city"): row["sum"] for row in groups} == {
        "Oslo": 202,
        "Lima": 101,
        None: 103,
    }
    assert (IN_KERNEL in ran.stderr) == KERNEL_ADDS


def test_a_number_that_is_left_out_is_no_zero(shop):
    fetch = (*PLACE, "--fetch", "third=order->customer->code[2]")
    ran = ptrace_live(*JSON, *arguments(shop, (*fetch, "--by", "third")))
    by_key = {row["by"].get("third"): row["count"] for row in rows(json_lines(ran.output))}
    assert by_key == {ord("R"): 2, 0: 1, None: 1}
    ran = ptrace_live(*JSON, *arguments(shop, (*fetch, "--by", "comm", "--value", "third")))
    (row,) = [line for line in json_lines(ran.output) if line["type"] == "group"]
    assert counts([row]) == {"shop": 4} and sum(it["count"] for it in row["histogram"]) == 3


@pytest.mark.live
@pytest.mark.versioned
def test_spans_have_them_from_both_halves(shop):
    spans = hits(
        shop, "-e", "uspan:@:place", "--fetch", "note,result=ret", "--where", "result < 0", "-g"
    )
    assert (column(spans, "note"), column(spans, "result")) == (NOTES[:3], [-3, -2, -1])
    assert {span["callchain"][1]["symbol"] for span in spans} == {"orders"}
    spans = hits(shop, "-e", "uspan:@:label", "--fetch", "order->id,ret")
    assert list(zip(column(spans, "id"), column(spans, "ret"))) == list(enumerate(CITIES, 100))
    pairs = hits(
        shop,
        *PLACE,
        "--fetch",
        "order->id",
        "--until",
        "uprobe:@:label",
        "--fetch",
        "order->id,order->change",
        "--on",
        "id",
    )
    assert column(pairs, "end_change") == [0, -1, -2, -3]


def test_recordings_and_perf_and_text_show_them(shop, tmp_path):
    path, fetch = (
        tmp_path / "perf.data",
        (*PLACE, "--fetch", "order,order->change,order->customer->city"),
    )
    ptrace_live("record", "-o", path, *arguments(shop, fetch))
    assert column(samples(script(path)), "city") == CITIES
    assert column(samples(script(path, "--where", "city == Lima")), "change") == [-1]
    shown = perf("script", "-i", path, "-F", "trace").stdout
    assert re.findall(r"order=0x7\w+ change=(\S+) city=(\w*)", shown) == [
        (str(-n), city or "") for n, city in enumerate(CITIES)
    ]
    text = ptrace_live("script", "-i", path, "--format", "text").stdout
    assert re.search(r"place: order=0x7\w+ change=-1 city=Lima\n.*\n.*change=-3\n", text)
    text = ptrace_live("--format", "text", *arguments(shop, PLACE)).stdout
    assert re.search(r"arg0=0x7\w+ arg1=2 ", text)
    assert "running program" in ptrace_live("script", "-i", path, "--args", status=2).stderr


@pytest.mark.live
@pytest.mark.versioned
def test_the_pointers_of_system_calls_and_tracepoints(shop):
    sleep = ("-e", "syscalls:sys_enter_clock_nanosleep", "--fetch", "rqtp->tv_nsec")
    status = ("-e", "syscalls:newfstatat", "--fetch", "statbuf->st_mode", "--where", "dfd == 0")
    timer = ("-e", "timer:hrtimer_start", "--fetch", "((struct hrtimer *)hrtimer)->_softexpires")
    ran = ptrace_live(*arguments(shop, (*sleep, *status, *timer), "calls"))
    found = [line for line in json_lines(ran.output) if "fields" in line]
    assert 1234 in column(found, "tv_nsec")
    modes = [mode for mode in column(found, "st_mode") if mode is not None]
    assert modes and all(stat.S_ISFIFO(mode) for mode in modes)
    timers = samples(found, "timer:hrtimer_start")
    assert timers and column(timers, "_softexpires") == column(timers, "softexpires")


@pytest.mark.guest
@pytest.mark.versioned
@pytest.mark.parametrize("flags", [[], ["-g"]], ids=["fentry", "kprobe"])
@pytest.mark.brief
def test_a_member_of_a_kernel_struct(tmp_path, flags):
    (tmp_path / "a name").write_text("12345")
    fetch = ("--fetch", "file->f_path.dentry->d_name.name:string,file->f_inode->i_size")
    wanted = ("--where", "name == 'a name'", *flags, "--", "cat", tmp_path / "a name")
    ran = ptrace_live("-e", "kspan:vfs_read", "--args", *fetch, *wanted)
    spans = [line for line in json_lines(ran.output) if line["type"] == "span"]
    assert (column(spans, "i_size"), column(spans, "ret")) == ([5, 5], [5, 0])
    assert column(spans, "count") == column(spans, "arg2")
    assert ("through fentry" in ran.stderr) == (HAS_FENTRY and not flags)


@pytest.mark.parametrize(
    ("fetch", "message"),
    [
        ("ordr", "did you mean order?"),
        ("order->custmer", "order has no member custmer; did you mean customer?"),
        ("((struct ordre *)arg0)->id", "no type ordre; did you mean order?"),
        ("count:strng", "did you mean string?"),
        ("count->x", "int has no members"),
        ("order->sizes[2][0]", "has no such element"),
        ("order->price", "floating-point"),
        ("at", "it has x, y, z"),
        ("weight:x64", "where eBPF cannot read"),
        ("order->id,at.x,id=count", "a field id already"),
    ],
)
def test_what_cannot_be_fetched_is_refused(shop, fetch, message):
    assert message in refusal(shop, *PLACE, "--fetch", fetch)


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_an_argument_that_the_compiler_removed_is_never_guessed(compiler):
    program = build("shop", "-O2", compiler=compiler)
    assert "removed" in refusal(program, "-e", "uprobe:@:ignores", "--fetch", "unused")
    ran = ptrace_live(*arguments(program, ("-e", "uprobe:@:ignores", "--args")))
    found = samples(json_lines(ran.output))
    assert (column(found, "used"), column(found, "unused")) == ([0, 1, 2, 3], [None] * 4)
    assert "left out" in ran.stderr and "unused" in ran.stderr


def test_missing_or_damaged_dwarf_is_named(shop, tmp_path):
    (tmp_path / "junk").write_bytes(b"\x40\0\0\0\x09\0" + bytes(range(200)))
    run("objcopy", f"--update-section=.debug_info={tmp_path}/junk", shop, tmp_path / "damaged")
    assert "DWARF is damaged" in refusal(tmp_path / "damaged", *PLACE, "--args")
    run("objcopy", "--strip-debug", shop, tmp_path / "bare")
    assert "no DWARF" in refusal(tmp_path / "bare", *PLACE, "--fetch", "order->id")
    assert column(hits(tmp_path / "bare", *PLACE, "--fetch", "arg2:string"), "arg2") == NOTES
