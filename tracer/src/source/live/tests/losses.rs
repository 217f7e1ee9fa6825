//! Each loss is reported once, in its place.

use super::Seen::{Fork, Lost, Sample};
use super::*;
use crate::model::record::LossReason::{CpuOffline, RingFull, SideBand};
use crate::source::live::losses::Losses;
use crate::stream::Totals;

#[test]
fn lost_samples_stand_at_the_end_of_their_gap() {
    let mut trace = Trace::new();
    trace.sample(0, 10);
    trace.lost(FIRST, 0, 30, 5);
    trace.sample(0, 30);
    trace.lost(FIRST, 0, 50, 2);
    trace.sample(0, 50);
    trace.sample(1, 20);
    let gaps = [Lost(30, RingFull, Some(5)), Lost(50, RingFull, Some(2))];
    assert_eq!(trace.read(), [Sample(10), Sample(20), gaps[0], Sample(30), gaps[1], Sample(50)]);
}

#[test]
fn lost_task_records_stand_at_the_start_of_theirs() {
    let mut trace = Trace::new();
    trace.fork(1, 2, 10);
    trace.lost(TASKS, 0, 30, 4);
    trace.fork(1, 3, 30);
    trace.sample(0, 20);
    assert!(!trace.drain.may_miss_children());
    assert_eq!(trace.read(), [Fork(10), Lost(10, SideBand, Some(4)), Sample(20), Fork(30)]);
    assert!(trace.drain.may_miss_children());
}

#[test]
fn a_loss_that_no_record_follows_is_found_and_not_repeated() {
    let mut trace = Trace::new();
    let count = page() / 48;
    (1..=count).for_each(|time| trace.sample(0, time));
    trace.count_lost(9);
    let mut seen = trace.read();
    // With the next record, the kernel tells of the same loss and of one more sample.
    trace.lost(FIRST, 0, count + 1, 10);
    trace.sample(0, count + 1);
    trace.count_lost(10);
    seen.extend(trace.stop());

    let lost =
        seen.iter().filter_map(|it| if let Lost(_, RingFull, lost) = it { *lost } else { None });
    let mut lost: Vec<u64> = lost.collect();
    lost.sort_unstable();
    assert_eq!((lost, seen.len() as u64), (vec![1, 9], count + 3));
}

#[test]
fn the_last_loss_is_asked_for_at_the_stop() {
    let mut trace = Trace::new();
    trace.sample(0, 10);
    assert_eq!(trace.read(), [Sample(10)]);
    trace.count_lost(3);
    assert!(matches!(trace.stop()[..], [Lost(_, RingFull, Some(3))]));

    let mut totals = Totals::default();
    trace.count_lost(3);
    trace.drain.report(&mut totals);
    assert_eq!(totals.lost_by_event, Some(vec![3, 0]));
}

#[test]
fn a_cpu_that_returns_had_a_gap_only_in_its_own_events() {
    let trace = Trace::new();
    let plan = &trace.drain.setup().plan;
    let gaps = |reach, ring, cpus: &[u32]| {
        let members = vec![(0, EventSpec::default())];
        let (mut losses, mut out) = (Losses::new(plan), Batch::default());
        losses.cpu_returned(&[Group { members, reach, ring, cpus: cpus.into() }], 1, 5, &mut out);
        let reason = |at| match out.record(at, &plan.header).body() {
            Body::Lost(Loss { count: None, reason }) => reason,
            _ => panic!("not a gap of unknown size"),
        };
        ((0..out.len()).map(reason).collect(), losses.stale_tasks)
    };
    assert_eq!(gaps(Reach::Cpus, RingKind::Native, &[]), (vec![CpuOffline], false));
    assert_eq!(gaps(Reach::Cpus, RingKind::SideBand, &[]), (vec![SideBand], true));
    assert_eq!(gaps(Reach::Cpus, RingKind::Native, &[0]), (vec![], false));
    assert_eq!(gaps(Reach::Threads, RingKind::Native, &[]), (vec![], false));
}
