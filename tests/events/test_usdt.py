"""Static probes: their semaphores, their arguments and their sites."""

from pathlib import Path

import pytest

from support import build, json_lines, of_type, ptrace_live, run, samples
from support.postgres import Postgres
from support.probes import FAR, arguments, column, hits, refusal

FORMS = [-7, 250, -5, 12, -300, 13, 77, 2]


def check_forms(program):
    forms, *twice = hits(program, "-e", "usdt:@:shop:forms,usdt:@:twice")
    assert list(forms["fields"].values()) == FORMS
    assert column(twice, "arg0") == [-1, 2 << 40]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_arguments_have_their_size_and_sign_at_every_site():
    check_forms(build("shop", "-O2"))


@pytest.mark.parametrize(
    "command", ["cc -O0", "cc -O2 -fno-pie -no-pie", "cc -O2 -masm=intel", "clang -O2"]
)
def test_in_every_form(command):
    compiler, *flags = command.split()
    check_forms(build("shop", *flags, compiler=compiler))


@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "clang --target=aarch64-linux-gnu"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_forms_of_arm64_are_all_understood(compiler, level):
    (header,) = Path("/usr/include").glob("*-linux-gnu/sys/sdt.h")
    compiler, *flags = compiler.split()
    program = build("shop", level, *flags, f"-idirafter{header.parents[1]}", compiler=compiler)
    listed = ptrace_live("list", f"usdt:{program}:*")
    assert [len(line["arguments"]) for line in json_lines(listed.output)] == [8, 3, 1]
    assert "left out" not in listed.stderr
    (place,) = json_lines(ptrace_live("list", f"uprobe:{program}:place").output)
    readable = {it["name"] for it in place["arguments"] if it.get("readable", True)}
    assert readable >= {"order", "count", "note", "eighth"} and "weight" not in readable


@pytest.mark.live
@pytest.mark.versioned
def test_a_semaphore_is_raised_for_the_trace_alone(spawn, trace):
    program = build("shop", "-O2")
    target, earlier = spawn(program), spawn(program)
    for process in target, earlier:
        process.expect(lambda process=process: "ready" in process.stdout, "its start")
    sold = (
        "-e",
        "usdt:shop:shop:sold",
        "--fetch",
        "note=arg1:string,order->id,by_type=arg0->change",
    )
    trace("--pid", earlier.pid, *sold).stop()
    earlier.close_stdin()
    earlier.wait()
    tracer = trace("--pid", target.pid, *sold)
    target.close_stdin()
    target.wait()
    found = samples(tracer.finish())
    assert (column(found, "arg2"), column(found, "id")) == ([-1, 0, 1, 2], [100, 101, 102, 103])
    assert (column(found, "note")[0], column(found, "by_type")) == (FAR, [0, -1, -2, -3])
    assert "watched 0" in earlier.stdout and "watched 0" not in target.stdout


def test_they_are_listed_and_a_wrong_name_gets_the_nearest():
    program = build("shop", "-O2")
    forms, _, twice = json_lines(ptrace_live("list", f"usdt:{program}:*").output)
    types = [argument["type"] for argument in forms["arguments"]]
    assert types == ["s32", "u8", "s32", "s64", "s16", "s64", "s32", "s64"]
    assert (twice["name"], twice["sites"], twice["semaphore"]) == (
        f"usdt:{program}:shop:twice",
        2,
        True,
    )
    assert "did you mean shop:sold?" in refusal(program, "-e", "usdt:@:shop:slod")


def test_damaged_notes_are_named_and_never_probed(tmp_path):
    program, notes = build("shop", "-O2"), tmp_path / "notes"
    run("objcopy", f"--dump-section=.note.stapsdt={notes}", program, tmp_path / "copy")
    whole = notes.read_bytes()
    for damaged in whole[:50], whole[:20] + bytes([whole[20] ^ 1]) + whole[21:]:
        notes.write_bytes(damaged)
        run("objcopy", f"--update-section=.note.stapsdt={notes}", program, tmp_path / "copy")
        assert "damaged" in refusal(tmp_path / "copy", "-e", "usdt:@:*")


def test_an_argument_that_names_a_stripped_variable_is_left_out(tmp_path):
    run("strip", "-o", tmp_path / "shop", build("shop", "-O2"))
    ran = ptrace_live(*arguments(tmp_path / "shop", ("-e", "usdt:@:forms")))
    (fields,) = (line["fields"] for line in samples(json_lines(ran.output)))
    assert "arg2" not in fields and fields["arg7"] == 2 and "arg2 of shop:forms" in ran.stderr


def test_slow_queries_of_postgresql(trace, cleanup):
    server = Postgres(cleanup)
    probe = "usdt:postgres:postgresql:query__"
    pair = ("-e", f"{probe}start", "--fetch", "query=arg0:string", "--until", f"{probe}done")
    tracer = trace("--tree", server.pid, *pair, "--min-duration", "200ms")
    server.query("select 1", "select pg_sleep(0.3)", "select 2")
    (slow,) = of_type(tracer.stop(), "span")
    assert slow["fields"]["query"] == "select pg_sleep(0.3)" and slow["duration"] >= 3e8
