"""Fixtures that every end-to-end test may use, and the choice of tests for this machine."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import IN_GUEST, PARANOID, TIMEOUT, PerfRecord, Process, Tracer, Workload, build  # noqa: E402
from support.build import GUEST_WORKLOADS  # noqa: E402
from support.environment import IS_FOREIGN, kernel_at_least, prepare_process  # noqa: E402

# The fixtures that are paths outside the checkout, and the variables that name them.
# docs/development.md says what each is.
OUTSIDE = {
    "corpus": "PTRACE_LIVE_CORPUS",
    "reference": "PTRACE_LIVE_REFERENCE",
    "newer_perf": "PTRACE_LIVE_NEWER_PERF",
    "python_3_12": "PTRACE_LIVE_PYTHON_3_12",
    "static_binary": "PTRACE_LIVE_STATIC",
    "dist": "PTRACE_LIVE_DIST",
    "old_system": "PTRACE_LIVE_OLD_SYSTEM",
}
USES_MODULE = re.compile(r"(?m)^(import perf|from support.python )")
LEFT_OUT = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--prepare-guest",
        action="store_true",
        help="with --collect-only: list the tests of a guest, and build their main workloads",
    )


def pytest_configure(config):
    config.stash[LEFT_OUT] = {}
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests trace the kernel: run them with `cargo xtask test`")
    prepare_process()
    if config.option.prepare_guest:
        for name, flags in GUEST_WORKLOADS.items():
            build(name, *flags)


def is_for_guest(config):
    return IN_GUEST or config.option.prepare_guest


def pytest_ignore_collect(collection_path, config):
    """A guest imports only files with tests for it: some wheels need a CPU that it lacks."""
    if is_for_guest(config) and collection_path.match("test_*.py"):
        text = collection_path.read_text()
        if not re.search(r"mark\.(live|guest)", text):
            return True
        if IS_FOREIGN and (collection_path.parent.name == "python" or USES_MODULE.search(text)):
            config.stash[LEFT_OUT].setdefault("their files need the Python module", []).extend(
                re.findall(r"mark\.(?:live|guest)", text)
            )
            return True
    return None


def reason_to_leave_out(item):
    only_guest = item.get_closest_marker("guest")
    in_guest = is_for_guest(item.config)
    if only_guest and not in_guest:
        return "they need a guest: run `cargo xtask vm`"
    if in_guest and not only_guest and not item.get_closest_marker("live"):
        return "they do not depend on the kernel, and run on the host"
    since = item.get_closest_marker("since")
    if since and not kernel_at_least(*since.args):
        return "they need Linux {}.{}".format(*since.args)
    if IS_FOREIGN and item.get_closest_marker("native"):
        return "they need what only the host's architecture has"
    for fixture, variable in OUTSIDE.items():
        if fixture in item.fixturenames and not os.environ.get(variable):
            return f"they need `{fixture}`: set {variable}"
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    kept = []
    for item in items:
        reason = reason_to_leave_out(item)
        if reason:
            config.stash[LEFT_OUT].setdefault(reason, []).append(item)
            config.hook.pytest_deselected(items=[item])
        else:
            kept.append(item)
    items[:] = kept


def pytest_terminal_summary(terminalreporter, config):
    for reason, items in config.stash[LEFT_OUT].items():
        terminalreporter.write_line(f"NOT RUN: {len(items)} tests, as {reason}", yellow=True)


@pytest.fixture(autouse=True)
def _time_limit():
    """Fails a test that hangs outside the helpers, which have shorter limits of their own."""

    def expire(_signal, _frame):
        pytest.fail("the test did not end in time")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.alarm(5 * TIMEOUT)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


def outside(name):
    @pytest.fixture(scope="session", name=name)
    def fixture():
        return Path(os.environ[OUTSIDE[name]]).resolve(strict=True)

    return fixture


globals().update({name: outside(name) for name in OUTSIDE})


@pytest.fixture(params=["bpf", "perf"])
def engine(request):
    """Runs the test once for each value of `--engine`."""
    return request.param


@pytest.fixture
def cleanup():
    """An ExitStack that closes when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def paranoid_2(cleanup):
    """Debian's kernels start at 3, where they want CAP_SYS_ADMIN. Only a guest's is ours to set."""
    if IN_GUEST:
        cleanup.callback(PARANOID.write_text, PARANOID.read_text())
        PARANOID.write_text("2")


def starter(kind):
    """A fixture that starts any number of `kind`, and ends them with the test."""

    @pytest.fixture
    def fixture(cleanup):
        return lambda *args, **options: cleanup.enter_context(kind(*args, **options))

    return fixture


spawn = starter(Process)
trace = starter(Tracer)
workload = starter(Workload)
# perf now and then writes a sample twice if it drains a ring that is being written. With this much
# room it drains only as it stops. A later -m wins.
perf_record = starter(lambda path, *args, **options: PerfRecord(path, "-m", "4M", *args, **options))
