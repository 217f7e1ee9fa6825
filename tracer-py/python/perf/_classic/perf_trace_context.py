"""What a handler can ask about the sample that it was called for."""

from __future__ import annotations

import os as _os

from perf._handlers import Context as _Context
from perf._handlers import context as _context

perf_script_context = _context


def common_pc(context: _Context) -> int:
    """The preemption count, or -1 if the sample does not have it."""
    return getattr(context.sample, "common_preempt_count", -1)


def common_flags(context: _Context) -> int:
    """The interrupt flags, for `trace_flag_str`, or -1 if the sample does not have them."""
    return getattr(context.sample, "common_flags", -1)


def common_lock_depth(context: _Context) -> int:
    """The depth of the big kernel lock, or -1: kernels since 2.6.39 have none."""
    return getattr(context.sample, "common_lock_depth", -1)


def perf_sample_insn(context: _Context) -> bytes | None:
    """The bytes of the sampled instruction."""
    return context.sample.insn() if context.sample else None


def perf_sample_srccode(context: _Context) -> tuple[str | None, int, str | None]:
    """The file, line and text of the sampled instruction."""
    return (context.sample.srccode() if context.sample else None) or (None, 0, None)


def perf_sample_srcline(context: _Context) -> tuple[str | None, int]:
    """The file and line of the sampled instruction."""
    return perf_sample_srccode(context)[:2]


def perf_set_itrace_options(context: _Context, options: str) -> int:
    """Sets `--itrace`, up to the end of `trace_begin`. Returns 1 if the user has set it, else 0."""
    if context.started:
        return -1
    if _os.environ.get("PERF_ITRACE"):
        return 1
    context.itrace = options
    return 0
