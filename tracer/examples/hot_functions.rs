//! The functions that have the most samples in a recording.
//!
//!     cargo run --example hot_functions -- perf.data

use std::collections::BTreeMap;

use ptrace_live::{Record, Recording, SymbolOptions};

fn main() -> ptrace_live::Result<()> {
    let path = std::env::args_os().nth(1).unwrap_or("perf.data".into());
    let mut session = Recording::new(path)
        .symbols(SymbolOptions::default())
        .on_warning(|warning| eprintln!("{warning}"))
        .open()?;

    let mut samples = BTreeMap::<String, u64>::new();
    while let Some(record) = session.next_record()? {
        if let Record::Sample(mut sample) = record {
            let function = sample.frame().and_then(|frame| frame.symbol);
            *samples.entry(function.unwrap_or("[unknown]".into())).or_default() += 1;
        }
    }

    let mut rows = Vec::from_iter(samples);
    rows.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (function, count) in rows.iter().take(20) {
        println!("{count:>8} {}", function.escape_debug());
    }
    Ok(())
}
