"""Calls the functions of a handler-style script, as `perf script -s` does."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import re
import struct
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _perf
from ._constants import RECORD_MISC_SWITCH_OUT, RECORD_THROTTLE, SAMPLE_READ
from ._describe import branch_flags, data_source, registers
from ._perf import context_switch_event, evsel, sample_event

Names = dict[str, Any]
Handle = Callable[[sample_event], object]

FIXED_NAMES = {
    "trace_begin",
    "trace_end",
    "trace_unhandled",
    "process_event",
    "context_switch",
    "throttle",
    "unthrottle",
    "auxtrace_error",
}
SWITCH_OUT_PREEMPT = 1 << 14
# The keys under which `trace_unhandled` gets what `_handler_arguments` starts with.
COMMON = ("common_cpu", "common_s", "common_ns", "common_pid", "common_comm", "common_callchain")
CALLCHAIN = COMMON.index("common_callchain")
# Places after the last field, for the parameters that are not fields.
NOTHING, DICTIONARY = -2, -1
RENAMED = {"nr": "__syscall_nr"}
# perf's code and text for the errors of an instruction trace. Any other is a mismatch.
TRACE_ERRORS = {
    "missing_binary": (5, "Failed to get instruction"),
    "overflow": (7, "Overflow packet"),
    "lost": (8, "Lost trace data"),
}
TRACE_ERROR_TYPE, MISMATCH = 1, 6
NO_TIME = (1 << 64) - 1
# perf's `struct perf_sample` of 2012. Its three pointers are null here.
OLD_SAMPLE = struct.Struct("=QiiQQQQQII24x")


class Refused(Exception):
    """The recording or the selection is at fault, not the script."""

    def __init__(self, error: OSError | ValueError) -> None:
        super().__init__(getattr(error, "strerror", None) or str(error))
        self.status = 1 if isinstance(error, OSError) else 2


class Context:
    """The `context` of handlers, and the state behind perf_trace_context, Core and Util."""

    def __init__(self) -> None:
        self.sample: sample_event | None = None
        # The counter that the sample stands for, if it has read any, and what that has added.
        self.delta: tuple[int, int] | None = None
        self.session: _perf.session | None = None
        self.machine = 0
        self.itrace: str | None = None
        self.started = False
        # By handler name and field.
        self.flags: dict[tuple[str, str], dict[int, str]] = {}
        self.delimiters: dict[tuple[str, str], str] = {}
        self.symbols: dict[tuple[str, str], dict[int, str]] = {}


context = Context()
_data_source = functools.lru_cache(maxsize=1024)(data_source)
_branch_flags = functools.cache(branch_flags)


def is_handler(name: str) -> bool:
    return name in FIXED_NAMES or "__" in name.strip("_")


def has_any(names: Names) -> bool:
    return any(callable(value) and is_handler(name) for name, value in names.items())


def function(names: Names, name: str) -> Callable[..., object] | None:
    found = names.get(name)
    return found if callable(found) else None


def parameters(handler: Callable[..., object]) -> list[str] | None:
    """The names of its positional parameters; None if it takes any number."""
    try:
        declared = inspect.signature(handler).parameters.values()
    except ValueError:
        return None
    if any(one.kind is one.VAR_POSITIONAL for one in declared):
        return None
    return [one.name for one in declared if one.kind <= one.POSITIONAL_OR_KEYWORD]


def dictionary(sample: sample_event) -> Names:
    found = _perf._handler_dictionary(sample, context.delta)
    found["iregs"], found["uregs"] = (
        registers(context.machine, one) for one in found.pop("registers")
    )
    numbers = found["sample"]
    numbers["datasrc"], numbers["datasrc_decode"] = _data_source(numbers["datasrc"])
    if "flags" in numbers:
        numbers["flags"], numbers["flags_disp"] = _branch_flags(numbers["flags"])
    return found


def places(declared: Sequence[str], fields: Sequence[str]) -> list[int]:
    """For each parameter after name and context, its place among `_handler_arguments`.

    Fields come and go between kernels, so a parameter gets the field of its name. One with another
    name gets the field at its position, unless another parameter names that field.
    """
    common = len(COMMON)
    if (
        len(declared) > CALLCHAIN
        and RENAMED.get(declared[CALLCHAIN], declared[CALLCHAIN]) in fields
    ):
        common = CALLCHAIN  # It was written before handlers had a call chain.
    own = [name if name in fields else RENAMED.get(name, name) for name in declared[common:]]
    found = list(range(min(common, len(declared))))
    for position, name in enumerate(own):
        is_last = position == len(own) - 1
        if name in fields:
            found.append(len(COMMON) + fields.index(name))
        elif is_last and (name.endswith("_dict") or position == len(fields)):
            found.append(DICTIONARY)
        elif position < len(fields) and fields[position] not in own:
            found.append(len(COMMON) + position)
        else:
            found.append(NOTHING)
    return found


def field_handler(name: str, handler: Callable[..., object], fields: list[str]) -> Handle:
    arguments = _perf._handler_arguments
    declared = parameters(handler)
    if declared is None:
        return lambda sample: handler(name, context, *arguments(sample))
    wanted = places(declared[2:], fields)
    for parameter, place in zip(declared[2:], wanted):
        if place == NOTHING:
            print(
                f"ptrace-live: {name} gets None for {parameter}: the event has no such field",
                file=sys.stderr,
            )
    head = (name, context)[: len(declared)]
    if len(wanted) > 1 and min(wanted) >= 0:
        pick = operator.itemgetter(*wanted)
        return lambda sample: handler(name, context, *pick(arguments(sample)))

    def handle(sample: sample_event) -> None:
        values = (*arguments(sample), None, dictionary(sample) if DICTIONARY in wanted else None)
        handler(*head, *[values[place] for place in wanted])

    return handle


def unhandled_handler(name: str, handler: Callable[..., object], fields: list[str]) -> Handle:
    keys = (*COMMON, *fields)
    with_dictionary = len(parameters(handler) or ()) > 3

    def handle(sample: sample_event) -> None:
        rest = (dictionary(sample),) if with_dictionary else ()
        handler(name, context, dict(zip(keys, _perf._handler_arguments(sample))), *rest)

    return handle


def sample_handler(handler: Callable[..., object]) -> Handle:
    if len(parameters(handler) or ()) != 3:
        return lambda sample: handler(dictionary(sample))

    def handle(sample: sample_event) -> None:
        found = _perf._handler_dictionary(sample, context.delta)
        raw = sample.raw_buf
        packed = OLD_SAMPLE.pack(
            sample.sample_ip,
            sample.sample_pid,
            sample.sample_tid,
            sample.sample_time,
            sample.sample_addr,
            sample.sample_id,
            sample.sample_stream_id,
            found["sample"]["period"],
            sample.sample_cpu,
            len(raw),
        )
        handler(found["attr"], packed, raw)

    return handle


def define(
    names: Names, place: tuple[str, str], delimiter: str | None, entries: list[tuple[int, str]]
) -> None:
    """Tells a script that has its own `define_flag_value` and the like. Core knows already."""

    def call(name: str, *arguments: object) -> None:
        if (handler := function(names, name)) and getattr(handler, "__module__", "") != "Core":
            handler(*place, *arguments)

    kind, rest = ("symbolic", ()) if delimiter is None else ("flag", (delimiter,))
    call(f"define_{kind}_field", *rest)
    for value, text in entries:
        call(f"define_{kind}_value", value, text)


def handler_for(names: Names, event: evsel) -> Handle:
    layout = _perf._handler_format(event)
    if layout is None:
        if handler := function(names, "process_event"):
            return sample_handler(handler)
        return lambda _: None
    system, tracepoint, fields, tables = layout
    name = f"{system}__{tracepoint}"
    for field, delimiter, entries in tables:
        table = context.symbols if delimiter is None else context.flags
        table[name, field] = {**dict(entries), **table.get((name, field), {})}
        context.delimiters.setdefault((name, field), delimiter or "")
        define(names, (name, field), delimiter, entries)
    if handler := function(names, name):
        return field_handler(name, handler, fields)
    if handler := function(names, "trace_unhandled"):
        return unhandled_handler(name, handler, fields)
    return lambda _: None


def counter_handler(names: Names, leader: Handle) -> Handle:
    """A sample that reads counters (`:S`) is a sample of each one that has moved."""
    handler = function(names, "process_event")
    member = sample_handler(handler) if handler else lambda _: None

    def handle(sample: sample_event) -> None:
        deltas = context.session._deltas() if context.session else None
        if deltas is None:
            leader(sample)
        for place, delta in enumerate(deltas or ()):
            if delta[1]:
                context.delta = delta
                (member if place else leader)(sample)
        context.delta = None

    return handle


def call_with_what_fits(handler: Callable[..., object]) -> Callable[..., object]:
    """perf has added arguments to these handlers over the years."""
    declared = parameters(handler)
    count = None if declared is None else len(declared)
    return lambda *arguments: handler(*arguments[:count])


def signed(cpu: int) -> int:
    return cpu if cpu < 1 << 31 else -1


def callbacks(names: Names) -> Names:
    """The keywords of a session that calls the handlers among `names`."""
    handlers: dict[evsel, Handle] = {}

    def on_sample(sample: sample_event) -> None:
        context.sample = sample
        event = sample.evsel
        handle = handlers.get(event)
        if handle is None:
            handle = handler_for(names, event)
            if event.sample_type & SAMPLE_READ:
                handle = counter_handler(names, handle)
            handlers[event] = handle
        handle(sample)

    def on_stat(record: Any, name: str | None) -> None:
        # Like perf, it holds an interval's counts back until the record that has their time.
        if name is not None:
            counts.append((re.sub(r"\W", "_", name), record))
            return
        for counter, count in counts:
            if handler := function(names, f"stat__{counter}"):
                threads = context.session._counted_threads() if context.session else []
                thread = threads[count.thread] if count.thread < len(threads) else -1
                # The file has running totals, and handlers get each interval's delta.
                key, now = (count.id, count.cpu, count.thread), (count.val, count.ena, count.run)
                deltas = map(operator.sub, now, so_far.get(key, (0, 0, 0)))
                so_far[key] = now
                handler(signed(count.cpu), thread, record.time, *deltas)
        counts.clear()
        if handler := function(names, "stat__interval"):
            handler(record.time)

    def on_switch(record: context_switch_event) -> None:
        other = (record.next_prev_pid, record.next_prev_tid)
        guest = record.machine_pid
        fitted["context_switch"](
            record.sample_time,
            signed(record.sample_cpu),
            record.sample_pid,
            record.sample_tid,
            *(-1 if task is None else task for task in other),
            guest or -1,
            bool(record.misc & RECORD_MISC_SWITCH_OUT),
            bool(record.misc & SWITCH_OUT_PREEMPT),
            guest,
            record.vcpu,
        )

    def on_throttle(record: _perf.throttle_event) -> None:
        if handler := fitted.get("throttle" if record.type == RECORD_THROTTLE else "unthrottle"):
            handler(
                record.time,
                record.id,
                record.stream_id,
                signed(record.sample_cpu),
                record.sample_pid,
                record.sample_tid,
            )

    def on_trace_error(error: _perf.auxtrace_error_event) -> None:
        if handler := fitted.get("auxtrace_error"):
            code, text = TRACE_ERRORS.get(error.reason, (MISMATCH, error.message))
            task = (signed(error.sample_cpu), error.sample_pid, error.sample_tid)
            time = 0 if error.sample_time == NO_TIME else error.sample_time
            # The last three are the CPU's mode and a guest's ids, which perf too leaves at 0.
            handler(TRACE_ERROR_TYPE, code, *task, error.ip, time, text, 0, 0, 0)

    so_far: dict[tuple[int, int, int], tuple[int, int, int]] = {}
    counts: list[tuple[str, _perf.stat_event]] = []
    fitted = {
        name: call_with_what_fits(handler)
        for name in ("context_switch", "throttle", "unthrottle", "auxtrace_error")
        if (handler := function(names, name))
    }
    decodes = function(names, "process_event") or "auxtrace_error" in fitted
    return {
        "sample": on_sample,
        "stat": on_stat,
        "context_switch": on_switch if "context_switch" in fitted else None,
        "throttle": on_throttle,
        "auxtrace_error": on_trace_error if decodes else None,
    }


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    """Marks the errors that the native code raises itself, which have no frame of a handler."""
    try:
        yield
    except (OSError, ValueError) as error:
        if any(
            frame.f_globals is not globals() for frame, _ in traceback.walk_tb(error.__traceback__)
        ):
            raise
        raise Refused(error) from None


def run(names: Names) -> None:
    """Reads the recording. `trace_end` is called after Ctrl-C and after damage to the file too."""
    with refusals():
        data = _perf.data()
    names.setdefault("perf_script_context", context)
    if begin := function(names, "trace_begin"):
        begin()
    context.started = True
    with refusals():
        session = _perf.session(data, itrace=context.itrace, **callbacks(names))
    context.session, context.machine = session, session.e_machine
    damage = None
    try:
        with session, refusals(), contextlib.suppress(KeyboardInterrupt):
            session.process_events()
    except Refused as refused:
        damage = refused
    if end := function(names, "trace_end"):
        end()
    if damage:
        raise damage
