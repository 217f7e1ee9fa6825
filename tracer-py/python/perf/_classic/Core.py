"""Names for the numbers in tracepoints' fields, and small containers, for handler-style scripts."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from perf._handlers import context as _context

_TRACE_FLAGS = {
    0: "NONE",
    1: "IRQS_OFF",
    2: "IRQS_NOSUPPORT",
    4: "NEED_RESCHED",
    8: "HARDIRQ",
    16: "SOFTIRQ",
}
_TASK_STATES = {0: "R", 1: "S", 2: "D", 64: "DEAD"}


def autodict() -> defaultdict[Any, Any]:
    """A dictionary in which a missing key is another such dictionary."""
    return defaultdict(autodict)


def define_flag_field(event_name: str, field_name: str, delim: str) -> None:
    _context.delimiters[event_name, field_name] = delim


def define_flag_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    _context.flags.setdefault((event_name, field_name), {})[value] = field_str


def define_symbolic_field(event_name: str, field_name: str) -> None:
    _context.symbols.setdefault((event_name, field_name), {})


def define_symbolic_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    _context.symbols.setdefault((event_name, field_name), {})[value] = field_str


def _set_flags(names: dict[int, str], value: int) -> list[str]:
    if value == 0:
        return [names[0]] if 0 in names else []
    found = []
    for mask in sorted(filter(None, names)):
        if value & mask == mask:
            found.append(names[mask])
            value ^= mask
    return found


def flag_str(event_name: str, field_name: str, value: int) -> str:
    """The flags that are set in a field, by the event's print format."""
    key = (event_name, field_name)
    delimiter = _context.delimiters.get(key)
    return (f" {delimiter} " if delimiter else "").join(
        _set_flags(_context.flags.get(key, {}), value)
    )


def symbol_str(event_name: str, field_name: str, value: int) -> str:
    """The name of a field's value, by the event's print format; "" if it has none."""
    names = _context.symbols.get((event_name, field_name), {})
    return names.get(value) or names.get(value % (1 << 64), "")


def trace_flag_str(value: int) -> str:
    """The names of the bits of `common_flags`; "" if that is not known."""
    return " | ".join(_set_flags(_TRACE_FLAGS, value)) if value >= 0 else ""


def taskState(state: int) -> str:
    return _TASK_STATES.get(state, "Unknown")


class EventHeaders:
    """The arguments that every handler gets."""

    def __init__(
        self,
        common_cpu: int,
        common_secs: int,
        common_nsecs: int,
        common_pid: int,
        common_comm: str,
        common_callchain: list[Any],
    ) -> None:
        self.cpu, self.pid, self.comm = common_cpu, common_pid, common_comm
        self.secs, self.nsecs = common_secs, common_nsecs
        self.callchain = common_callchain

    def ts(self) -> int:
        """The time in nanoseconds."""
        return self.secs * 1_000_000_000 + self.nsecs

    def ts_format(self) -> str:
        """The time in seconds, to the microsecond."""
        return f"{self.secs}.{self.nsecs // 1000:06}"
