"""The table, folded stacks, pprof and the flame graph."""

import html
import json
import os
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

from support import LSEEK, build, json_lines, ptrace_live, run, samples
from support.profiles import HOT, hot, profile
from support.recordings import script

ODD = '<b>&"]]>;\x1b'

# Runs in a page that holds the picture.
STEPS = """
const svg = document.querySelector("object").contentDocument, byId = (id) => svg.getElementById(id);
const frames = [...byId("frames").children], width = (it) => it.getBoundingClientRect().width;
const frame = (name) => frames.find((it) => it.firstChild.textContent.startsWith(`${name} (`));
const widths = () => ["long_nap", "short_nap"].map(frame).map(width);
const send = (target, type) => target.dispatchEvent(new Event(type, { bubbles: true }));
const seen = { whole: width(frame("all")), before: widths() };
send(frame("short_nap").children[1], "click");
seen.zoomed = widths();
send(byId("reset"), "click");
seen.reset = widths();
send(frame("long_nap").children[1], "mouseover");
seen.details = byId("details").textContent;
byId("search").value = "^long_";
send(byId("search"), "input");
seen.found = [...svg.querySelectorAll(".found title")].map((it) => it.textContent.split(" ")[0]);
seen.matched = byId("matched").textContent;
document.body.textContent = JSON.stringify(seen);
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("hot") / "perf.data"
    flags = ["-e", "cpu-clock", "-F", 999, "--call-graph", "dwarf"]
    ptrace_live("record", "-o", path, *flags, "--", hot())
    return path


def test_the_table_has_own_and_total_shares(recording):
    title, _, heading, *rows = ptrace_live(
        "profile", "-i", recording, "--limit=999"
    ).stdout.splitlines()
    assert title.endswith(f": {len(samples(script(recording)))} samples")
    assert heading.split() == ["own", "total", "function", "binary", "line"]
    assert re.match(r" *(100|9\d|8\d)\.\d% +[\d.]+%  mix \(inlined\) +hot +hot\.c:\d+$", rows[0])
    own, total = next(row for row in rows if " outer " in row).split()[:2]
    assert float(own[:-1]) < 5 and float(total[:-1]) > 80
    assert "more; --limit" in ptrace_live("profile", "-i", recording, "--limit", 2).stdout


def test_folded_stacks_add_up(recording, tmp_path):
    ptrace_live("profile", "-i", recording, "-o", tmp_path / "hot.folded")
    lines = dict(line.rsplit(" ", 1) for line in (tmp_path / "hot.folded").read_text().splitlines())
    assert sum(map(int, lines.values())) == len(samples(script(recording)))
    top = max(lines, key=lambda stack: int(lines[stack]))
    assert top.startswith("hot;_start;") and top.endswith(";".join(reversed(HOT)))
    assert "@" not in top


@pytest.mark.parametrize("command", [["profile"], ["export", "--inline", "--lines"]])
def test_go_tool_pprof_reads_ours(recording, tmp_path, command):
    path = tmp_path / "hot.pb.gz"
    ptrace_live(*command, "-i", recording, "--format", "pprof", "-o", path)
    pprof = ["go", "tool", "pprof", "-symbolize=none", "-sample_index=0"]
    top = run(*pprof, "-top", "-nodefraction=0", path, env={"HOME": tmp_path}).stdout
    assert f"of {len(samples(script(recording)))} total" in top
    assert re.search(r"cum%\n.* mix \(inline\)\n", top)
    traces = run(*pprof, "-traces", "-lines", path, env={"HOME": tmp_path}).stdout
    assert re.search(r".*\n.*".join(rf"{name} \S*hot.c:\d+" for name in HOT), traces)


def test_the_flame_graph_zooms_and_searches_in_chromium(tmp_path):
    ptrace_live("profile", "--off-cpu", "-o", tmp_path / "nap.svg", "--", hot(), "nap")
    page = tmp_path / "page.html"
    page.write_text(
        '<body><object data="nap.svg" style="width: 1000px"></object>'
        f"<script>onload = () => {{ {STEPS} }}</script>"
    )
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files"""
    sandbox = ["--no-sandbox"] * (os.geteuid() == 0)
    shown = run("chromium", *flags.split(), *sandbox, f"--user-data-dir={tmp_path}/user", page)
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.S)[1]))
    assert all(0 < width < seen["whole"] for width in seen["before"])
    assert seen["zoomed"] == [0, pytest.approx(seen["whole"], abs=2)]
    assert seen["reset"] == seen["before"]
    assert re.match(r"long_nap \([\d.]+ ms, [\d.]+%, .*hot\.c", seen["details"])
    assert seen["found"] == ["long_nap"]
    matched = float(re.search(r"[\d.]+", seen["matched"])[0])
    assert matched == pytest.approx(100 * seen["before"][0] / seen["whole"], abs=1)


def test_names_stay_text(tmp_path):
    program = shutil.copy(hot(), tmp_path / ODD)
    run("objcopy", f"--redefine-sym=outer={ODD}<script>x</script>", "--strip-debug", program)
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "--call-graph", "dwarf", "--", program, 100)
    forms = {
        form: ptrace_live("profile", "-i", path, "--format", form).stdout
        for form in ("text", "folded", "flamegraph")
    }
    assert not any("\x1b" in text for text in forms.values())
    assert ptrace_live("profile", "-i", path, "--format", "svg").stdout == forms["flamegraph"]
    picture = ElementTree.fromstring(forms["flamegraph"])
    tags = [element.tag.split("}")[1] for element in picture.iter()]
    assert tags.count("script") == 1 and "b" not in tags
    assert any('<b>&"]]>;\\u{1b}<script>x' in text for text in picture.itertext())
    assert "http" not in re.sub(r'xmlns="[^"]*"', "", forms["flamegraph"])
    assert any(f"{ODD}<script>x</script>" in line["by"]["stack"] for line in profile("-i", path))


def test_a_summary_by_stack_takes_the_same_forms(tmp_path):
    flags = ["summarize", "-e", LSEEK, "--where", "offset == 0", "--by", "comm,ustack"]
    folded = ptrace_live(*flags, "--format=folded", "--", build("chain")).stdout
    assert re.search(r"(?m)^chain;.*main;outer;relay;inner 1$", folded)
    ptrace_live(*flags, "-o", tmp_path / "x.svg", "--", build("chain"))
    assert "<title>relay (1 " in (tmp_path / "x.svg").read_text()


def test_plain_names_are_for_the_new_commands(tmp_path):
    path = tmp_path / "perf.data"
    events = ["-e", "uprobe:libc:free", "--call-graph", "dwarf"]
    ptrace_live("record", "-o", path, *events, "--", "ls", "/")
    stacks = [group["by"]["stack"] for group in profile("-i", path)]
    assert {stack[0] for stack in stacks} <= {"free", "__libc_free"} and stacks
    assert not any("@GLIBC" in name for stack in stacks for name in stack)


def test_record_takes_perfs_default_event(tmp_path):
    ptrace_live("record", "-g", "--", hot("-fno-omit-frame-pointer"), 100, cwd=tmp_path)
    lines = samples(script(tmp_path / "perf.data", "-g"))
    assert lines and all(re.search("cycles|cpu-clock", line["event"]) for line in lines)


def test_with_no_target_it_shows_examples():
    assert "profile -p 1234" in ptrace_live("profile", status=2).stderr


def test_from_python(recording, tmp_path):
    source = f"""
import json, perf
print(json.dumps(perf.profile(input={str(recording)!r})))
perf.profile(command=[{str(hot())!r}, "100"], output="hot.svg")
"""
    result = run(sys.executable, "-c", source, cwd=tmp_path)
    assert json.loads(result.stdout) == profile("-i", recording)
    assert "<title>mix (" in (tmp_path / "hot.svg").read_text()


def test_a_recording_without_chains_gives_its_leaves(tmp_path):
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", "cpu-clock:u", "--", hot(), 100)
    assert json_lines(ptrace_live("profile", "-i", path, "--format=json").output)[0]["by"] == {
        "comm": "hot",
        "stack": ["mix", "inner"],
    }
