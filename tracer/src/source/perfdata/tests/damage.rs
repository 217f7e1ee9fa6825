//! Files that are cut off, damaged, or not recordings at all.

use proptest::prelude::*;

use super::made::*;
use super::seeded;
use crate::model::perfdata::{UNFINISHED, feature, tool};
use crate::model::record::kind;
use crate::source::perfdata::{Damage, Fault};

const SAMPLES: u64 = 6;

fn small() -> Made {
    let comm = side_band(kind::COMM, &[U32(7), U32(8), Bytes(b"workers\0".into())], 7, 1);
    let samples = (0..SAMPLES).flat_map(|at| [sample_at(at as usize % 2, 10 + at, at, 0), round()]);
    Made::of([comm].into_iter().chain(samples).collect())
}

/// Where each sample ends in `file`.
fn ends(made: &Made, file: &[u8]) -> Vec<usize> {
    let samples = made.records.iter().skip(1).step_by(2).map(|record| encode(record, made.big));
    samples.map(|sample| memchr::memmem::find(file, &sample).unwrap() + sample.len()).collect()
}

fn fault(outcome: &Outcome) -> Option<(Fault, usize)> {
    let damage = outcome.error.as_ref()?.downcast_ref::<Damage>()?;
    Some((damage.fault.clone(), damage.offset as usize))
}

#[test]
fn a_file_cut_at_any_byte_gives_the_samples_before_it_and_the_offset() {
    for big in [false, true] {
        let made = Made { big, ..small() };
        let file = made.file();
        let (all, ends) = (Outcome::of_file(&file).samples(), ends(&made, &file));
        for cut in 1..file.len() {
            let outcome = Outcome::of_file(&file[..cut]);
            assert_eq!(outcome.samples(), all[..ends.partition_point(|&end| end <= cut)], "{cut}");
            assert_eq!(fault(&outcome), Some((Fault::CutOff, cut)), "{}", outcome.message());
        }
    }
}

#[test]
fn a_pipe_cut_inside_a_record_says_so() {
    let made = small();
    let pipe = made.pipe();
    let ends = ends(&made, &pipe);
    for cut in ends[0]..pipe.len() {
        let outcome = Outcome::of_pipe(&pipe[..cut]);
        assert_eq!(outcome.samples().len(), ends.partition_point(|&end| end <= cut));
        let between_records = ends.iter().any(|&end| cut == end || cut == end + 8);
        assert_eq!(fault(&outcome), (!between_records).then_some((Fault::CutOff, cut)));
    }
}

#[test]
fn a_file_that_was_never_closed_is_read_to_its_end() {
    let mut by_perf = Made { features: Vec::new(), ..small() }.file();
    by_perf[48..56].fill(0);
    let mut ours = small();
    ours.features.push((feature::VERSION, string(UNFINISHED)));
    for file in [by_perf, ours.pipe()] {
        let outcome = Outcome::of_file(&file);
        assert_eq!(outcome.samples().len() as u64, SAMPLES);
        assert_eq!(fault(&outcome), Some((Fault::Unfinished, file.len())));
    }
}

#[test]
fn a_bad_sample_is_left_out_and_the_rest_are_read() {
    let short = record(kind::SAMPLE, &[id(0), U64(1)]);
    for (bad, why) in
        [(short, "too short for its event"), (sample_at(9, 1, 0, 0), "none of its events")]
    {
        let mut made = small();
        made.records.splice(0..0, [bad.clone(), bad.clone()]);
        let file = made.file();
        let outcome = Outcome::of_file(&file);
        assert_eq!(outcome.samples().len() as u64, SAMPLES);
        assert_eq!(
            fault(&outcome).map(|(_, at)| at),
            memchr::memmem::find(&file, &encode(&bad, false))
        );
        let message = outcome.message();
        assert!(
            message.starts_with("2 records were left out") && message.ends_with(why),
            "{message}"
        );
    }
}

#[test]
fn a_bad_sample_does_not_hide_a_cut() {
    let pipe = Made::of(vec![sample_at(9, 1, 0, 0), round()]).pipe();
    let message = Outcome::of_file(&pipe[..pipe.len() - 1]).message();
    assert!(message.contains("1 record was left out") && message.contains("cut off"), "{message}");
}

#[test]
fn compressed_data_that_is_not_zstd_is_an_error() {
    let mut made = Made::of(vec![record(tool::COMPRESSED, &[Bytes(vec![1; 16])])]);
    assert!(Outcome::of_file(&made.file()).message().contains("in compressed data"));
    made.features.push((feature::COMPRESSED, vec![U32(0), U32(2), U32(1)]));
    for file in [made.file(), made.pipe()] {
        assert!(Outcome::of_file(&file).message().contains("only zstd is known"));
    }
}

#[test]
fn compressed_data_that_stops_inside_a_block_is_reported() {
    let data = Made { compression: Some(tool::COMPRESSED), ..small() }.data();
    let shortened = record(tool::COMPRESSED, &[Bytes(data[8..data.len() - 5].into())]);
    assert!(Outcome::of_file(&Made::of(vec![shortened]).file()).message().contains("stops short"));
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for (bytes, what) in [
        (&b""[..], "it is empty"),
        (b"# ========\n# captured on: Thu\n", "it is text"),
        (b"\x1f\x8b\x08\0", "it is compressed with gzip"),
        (b"\x17\x08\x44tracing6\0", "it is a trace.dat"),
        (b"\0\x01\x02", "it does not start with PERFILE2"),
    ] {
        for outcome in [Outcome::of_file(bytes), Outcome::of_pipe(bytes)] {
            assert!(outcome.message().contains(&format!("is not perf.data: {what}")), "{what}");
        }
    }
}

#[test]
fn no_length_is_trusted() {
    for file in [small().file(), small().pipe()] {
        for at in (8..file.len() - 8).step_by(4) {
            for huge in [u64::MAX, 1 << 62, 1 << 40] {
                let mut file = file.clone();
                file[at..at + 8].copy_from_slice(&huge.to_le_bytes());
                assert!(Outcome::of_file(&file).samples().len() as u64 <= SAMPLES);
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn damage_spares_the_samples_before_it(place: prop::sample::Index, byte: u8, big: bool, piped: bool) {
        let made = Made { big, ..small() };
        let mut file = if piped { made.pipe() } else { made.file() };
        let (all, ends) = (Outcome::of_file(&file).samples(), ends(&made, &file));
        let at = place.index(file.len());
        file[at] = byte;
        let samples = Outcome::of_file(&file).samples();
        for sample in &all[..ends.partition_point(|&end| end <= at)] {
            prop_assert!(samples.contains(sample));
        }
    }

    #[test]
    fn compressed_data_cut_anywhere_gives_a_prefix(place: prop::sample::Index, second: bool) {
        let compression = Some(if second { tool::COMPRESSED2 } else { tool::COMPRESSED });
        let file = Made { compression, ..small() }.file();
        let outcome = Outcome::of_file(&file[..place.index(file.len())]);
        prop_assert!(outcome.error.is_some());
        prop_assert!(Outcome::of_file(&file).samples().starts_with(&outcome.samples()));
    }
}
