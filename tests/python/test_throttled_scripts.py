"""Throttling in `perf.live`."""

import perf


def test_throttling_is_a_lost_event(workload):
    target = workload()
    hot = "sched:sched_stat_runtime/period=1000/"
    with perf.live(hot, pid=target.pid, lost_events=True) as trace:
        target.do("spin 100")
        trace.stop()
        gaps = [record for record in trace if record.type == perf.RECORD_LOST]
    assert {(gap.reason, gap.lost) for gap in gaps} == {("throttled", None)}
    assert len(gaps) == trace.totals.uncounted_gaps
