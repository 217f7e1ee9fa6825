//! Time order. In tests, little is held in memory, so these files get their runs parked.

use std::io::Write;

use proptest::prelude::*;

use super::made::*;
use super::seeded;
use crate::model::perfdata::tool;
use crate::model::record::attr::flag;
use crate::model::record::kind;
use crate::source::perfdata::{Input, Reader};
use crate::stream::{Batch, Flow, Source};

/// As perf drains them: in each round, each CPU's samples since the last. Times tie often.
fn drained(rounds: u64, cpus: u64, marked: bool) -> (Made, Vec<(u64, usize, u64)>) {
    let (mut records, mut samples) = (Vec::new(), Vec::new());
    let each = 1500 / rounds / cpus;
    for number in 0..rounds {
        for cpu in 0..cpus {
            for step in 0..each {
                let time = 1 + (number * each + step + cpu * each / cpus) / 3;
                let (event, mark) = ((step % 2) as usize, samples.len() as u64);
                records.push(sample_at(event, time, mark, 70));
                samples.push((time, event, mark));
            }
        }
        records.extend(marked.then(round));
    }
    samples.sort_by_key(|&(time, ..)| time);
    (Made::of(records), samples)
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn every_form_gives_a_stable_sort(
        rounds in prop_oneof![1..3_u64, 3..60_u64],
        cpus in 1..6_u64,
        marked: bool,
        big: bool,
        compression in prop::option::of(prop_oneof![Just(tool::COMPRESSED), Just(tool::COMPRESSED2)]),
    ) {
        let (made, expected) = drained(rounds, cpus, marked);
        let made = Made { big, compression, ..made };
        let (file, pipe, directory) = (made.file(), made.pipe(), tempfile::tempdir().unwrap());
        made.directory(directory.path(), 3);
        for outcome in [
            Outcome::of_file(&file),
            Outcome::of_pipe(&file),
            Outcome::of_file(&pipe),
            Outcome::of_pipe(&pipe),
            Outcome::of(Input::Path(directory.path().into())),
        ] {
            prop_assert_eq!((outcome.message(), outcome.late), (String::new(), 0));
            prop_assert!(outcome.samples() == expected);
        }
    }
}

#[test]
fn a_broken_promise_is_mended_nearby_and_counted_far_away() {
    for (between, late) in [(10, 0), (1000, 1)] {
        let newer = (0..between).flat_map(|step| [sample_at(0, 10 + step, 0, 70), round()]);
        let outcome =
            Outcome::of_file(&Made::of(newer.chain([sample_at(0, 5, 0, 0)]).collect()).file());
        assert_eq!((outcome.late, outcome.samples().len() as u64), (late, between + 1));
        assert_eq!(outcome.samples().is_sorted(), late == 0);
    }
}

#[test]
fn a_record_with_no_time_stays_after_the_one_before_it() {
    let comm = record(kind::COMM, &[U32(7), U32(8), Bytes(b"renamed\0".into())]);
    let mut made = Made::of(vec![sample_at(0, 5, 0, 0), comm, sample_at(0, 6, 0, 0)]);
    made.attrs.iter_mut().for_each(|attr| attr.set(flag::SAMPLE_ID_ALL, false));
    let records = Outcome::of_file(&made.file()).records;
    let order: Vec<_> =
        records.iter().map(|(time, _, bytes)| (*time, u32::from(bytes[0]))).collect();
    assert_eq!(order, [(5, kind::SAMPLE), (5, kind::COMM), (6, kind::SAMPLE)]);
}

#[test]
fn an_open_pipe_gives_what_its_rounds_have_settled() {
    let made = Made::of(vec![sample_at(0, 1, 0, 0), round(), sample_at(0, 2, 0, 0), round()]);
    let (input, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&made.pipe()).unwrap();
    let mut reader = Reader::open(Input::Descriptor(input.into())).unwrap();
    let mut next = || {
        let mut batch = Batch::default();
        (
            reader.fill(&mut batch).unwrap(),
            batch.iter().map(|(key, _)| key.time).collect::<Vec<_>>(),
        )
    };
    assert_eq!(next(), (Flow::Pause, vec![1]));
    assert_eq!(next(), (Flow::Pause, vec![]));
    writer.write_all(&encode(&round(), false)).unwrap();
    assert_eq!(next(), (Flow::Pause, vec![2]));
}
