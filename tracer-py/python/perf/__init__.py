"""Linux perf events from Python: a drop-in for the `perf` module of Linux's tools/perf.

Read a recording with `session`, trace the running machine with `live` or `trace`, add either up
with `summarize` or `profile`, or open events yourself with `parse_events`, `evsel` and `evlist`.
"""

from ._config import config_get as config_get
from ._constants import *  # noqa: F403
from ._perf import *  # noqa: F403
from ._perf import context_switch_event
from ._trace import trace as trace

switch_event = context_switch_event
