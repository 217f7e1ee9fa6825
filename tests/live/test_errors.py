"""Each failure to trace names its cause and its remedy; what can still work does."""

import re
from pathlib import Path

import pytest

from support import LSEEK, json_lines, kernel_at_least, numbers, ptrace_live, run
from support.mounts import TRACEFS

NO_SUCH_PID = 2**22 + 1


def only(*capabilities):
    """A prefix that keeps the user, and so access to files, but no other capability."""
    kept = "".join(f",+{name}" for name in capabilities)
    return ["setpriv", "--inh-caps=-all", f"--bounding-set=-all{kept}"]


def refusal(*arguments, status=1, **options):
    done = ptrace_live(*arguments, status=status, **options)
    assert done.stdout == ""
    assert not re.search(r"(?m)^tracing", done.stderr)
    return done.stderr


@pytest.mark.parametrize("flag", ["--pid", "--tid"])
def test_no_such_task(engine, flag):
    message = refusal("--engine", engine, flag, NO_SUCH_PID, "-e", LSEEK)
    assert re.search(f"no (such )?(process|thread).*{NO_SUCH_PID}", message)


def test_a_thread_given_as_a_process(workload):
    target = workload()
    (thread,) = target.do("park 1")
    message = refusal("--pid", thread, "-e", LSEEK)
    assert "--tid" in message
    assert str(target.pid) in message


def test_no_such_cpu(workload):
    assert re.search("CPU 4000", refusal("--pid", workload().pid, "-C", 4000, "-e", LSEEK))


@pytest.mark.parametrize("program", ["/no/such/program", "no-such-program"])
def test_no_such_command(engine, program):
    done = ptrace_live("--engine", engine, "-e", LSEEK, "--", program, status=1)
    assert done.stdout == ""
    assert re.fullmatch(f"ptrace-live: .*{program}.*No such file.*\n", done.stderr)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("irq:softirq_entyr", "irq:softirq_entry"),
        ("softirq_entry", "irq:softirq_entry"),
        ("page-fault", "page-faults"),
    ],
)
def test_a_misspelt_event_gets_the_nearest_names(typed, meant):
    done = ptrace_live("-e", typed, "--", "echo", "it ran", status=None)
    assert done.returncode in (1, 2)
    assert meant in done.stderr
    assert "it ran" not in done.stderr


def test_no_event_shows_examples():
    assert len(re.findall(r"(?m)^ +ptrace-live ", refusal(status=2))) == 5


@pytest.mark.parametrize(
    "arguments",
    [
        "--engine dtrace",
        "--pid abc",
        "--pid 99999999999",
        "--cpu 3-1",
        "--duration soon",
        "--mmap-pages 0",
        "--mmap-pages 12Q",
        "--freq 0",
        "--freq 99 -c 5",
        "--max-events many",
        "--time 1,2",
        "--format xml",
    ],
)
def test_bad_usage_names_the_flag(arguments):
    words = arguments.split()
    assert words[0] in refusal("-e", LSEEK, *words, "--", "true", status=2)


@pytest.mark.guest
@pytest.mark.native
def test_no_pmu():
    message = refusal("-e", "cycles", "--", "true")
    assert "PMU" in message
    assert "cpu-clock" in message


@pytest.mark.guest
def test_not_permitted(workload):
    """Debian's kernels allow nothing to a user without capabilities."""
    message = refusal("--pid", workload().pid, "-e", LSEEK, prefix=only())
    assert "CAP_PERFMON" in message
    assert "perf_event_paranoid" in message


def test_without_ebpf_auto_falls_back_and_a_forced_engine_fails(workload, trace):
    target = workload()
    arguments, prefix = ["--pid", target.pid, "-e", LSEEK], only("perfmon", "ipc_lock")
    assert "CAP_BPF" in refusal("--engine", "bpf", *arguments, prefix=prefix)

    tracer = trace(*arguments, prefix=prefix)
    assert re.search("perf.*CAP_BPF|CAP_BPF.*perf", tracer.banner)
    target.do("seek 1000 3")
    assert numbers(tracer.stop(), 1000) == [0, 1, 2]


def test_without_btf_auto_falls_back(workload, trace):
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf; exec "$@"', "-"]
    target = workload()
    tracer = trace("--pid", target.pid, "-e", LSEEK, prefix=hide)
    assert "BTF" in tracer.banner
    target.do("seek 1000 3")
    assert numbers(tracer.stop(), 1000) == [0, 1, 2]


@pytest.mark.guest
def test_little_lockable_memory(workload, trace, paranoid_2, engine):
    target = workload()
    arguments = ["--engine", engine, "--pid", target.pid, "-e", LSEEK]
    prefix = ["prlimit", "--memlock=65536", *only("perfmon", "bpf")]
    limit = "ulimit -l|perf_event_mlock_kb"
    assert re.search(limit, refusal(*arguments, "-m", "64M", prefix=prefix))
    if engine == "bpf" and not kernel_at_least(5, 11):
        # eBPF's own maps are then locked memory too.
        assert re.search(limit, refusal(*arguments, prefix=prefix))
        return

    tracer = trace(*arguments, prefix=prefix)
    target.do("seek 1000 3")
    assert numbers(tracer.stop(), 1000) == [0, 1, 2]
    assert re.search(limit, tracer.stderr)


@pytest.mark.live
@pytest.mark.parametrize("elsewhere", [False, True], ids=["not mounted", "mounted elsewhere"])
def test_tracefs_is_found_or_mounted_privately(workload, trace, tmp_path, elsewhere):
    target = workload(prefix=["unshare", "--mount"])
    inside = ["nsenter", "--mount", "--target", target.pid]
    run(*inside, "umount", "--all", "--lazy", "--types", "tracefs,debugfs")
    assert not Path(f"/proc/{target.pid}/root{TRACEFS}/events").exists()
    if elsewhere:
        (tmp_path / "trace fs").mkdir()
        run(*inside, "mount", "-t", "tracefs", "none", tmp_path / "trace fs")
    mounts = Path(f"/proc/{target.pid}/mountinfo")
    before = mounts.read_text()

    tracer = trace("--pid", target.pid, "-e", LSEEK, prefix=inside)
    target.do("seek 1000 3")
    assert mounts.read_text() == before
    assert numbers(tracer.stop(), 1000) == [0, 1, 2]


def checks(**options):
    return {line["name"]: line for line in json_lines(ptrace_live("doctor", **options).output)}


@pytest.mark.live
@pytest.mark.versioned
def test_doctor_finds_that_root_can_trace():
    found = checks()
    assert all(found[name]["ok"] for name in ("tracefs", "perf_engine", "bpf_engine"))
    assert found["kprobes"]["ok"] == Path("/sys/bus/event_source/devices/kprobe").exists()


def test_doctor_names_what_is_missing():
    found = checks(prefix=only("perfmon"))
    assert (found["perf_engine"]["ok"], found["bpf_engine"]["ok"]) == (True, False)
    assert "CAP_BPF" in found["bpf_engine"]["message"]


@pytest.mark.live
@pytest.mark.brief
def test_doctor_names_what_an_older_kernel_lacks():
    checks = {line["name"]: line for line in json_lines(ptrace_live("doctor").output)}
    needs = {"bpf_sums": 12, "bpf_globs": 12, "bpf_sweeps": 13, "blocked_stacks": 15}
    for name, minor in needs.items():
        assert checks[name]["ok"] == kernel_at_least(5, minor), checks[name]
        assert checks[name]["ok"] or f"5.{minor}" in checks[name]["message"]
