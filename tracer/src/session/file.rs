//! From an input and a selection to a stream, for every command and for Python.

use std::thread::available_parallelism;

use anyhow::{Result, bail};

use crate::model::itrace::traced_event;
use crate::model::record::Header;
use crate::model::record::attr::sample;
use crate::query::Selection;
use crate::query::time::TimeSpec;
use crate::resolve::symbols::SymbolOptions;
use crate::source::dlfilter::DlfilterOptions;
use crate::source::itrace::{self, ItraceOptions};
use crate::source::perfdata::{AuxTrace, Input, ReadAhead, Reader, Recording, time_range};
use crate::stream::{Source, Stream, spans};
use crate::warning::Warnings;

/// A smaller file is not worth a thread.
const READ_AHEAD_SIZE: u64 = 1 << 20;

/// What applies to files only.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    pub time: Option<TimeSpec>,
    pub dlfilter: DlfilterOptions,
    /// What to decode an instruction trace into.
    pub itrace: Option<ItraceOptions>,
    /// Where a dlfilter and an instruction trace find binaries.
    pub symbols: SymbolOptions,
    /// Without `--spans`, add spans to the stream and keep the samples that they are made of.
    pub annotate_spans: bool,
    /// Say how far a long file has been read.
    pub progress: bool,
    pub warnings: Warnings,
}

/// Each of the selection's event patterns may be a list, as users type them after `-e`.
pub fn open(input: Input, selection: &Selection, options: &FileOptions) -> Result<Stream> {
    let warnings = &options.warnings;
    let mut selection = selection.clone();
    let relative = options.time.as_ref().is_some_and(TimeSpec::is_relative);
    let mut recording = Recording::open(input)?;
    let implied = options.itrace.as_ref().is_some_and(|itrace| itrace.implied);
    if relative || options.itrace.is_some() && !implied {
        recording = recording.stored()?;
    }
    // A pipe flows on, unless its header shows a trace to decode.
    recording.keep_start(implied);
    let mut reader = Reader::new(recording.clone())?;
    let decodes = !implied || traced_event(reader.header()).is_some();
    if implied && decodes {
        recording = recording.stored()?;
        reader = Reader::new(recording.clone())?;
    }
    recording.keep_start(false);
    if relative && reader.header().time_range.is_none() {
        reader.set_time_range(time_range(recording.clone())?);
    }
    if let Some(time) = &options.time {
        selection.times = time.ranges(reader.header().time_range.unwrap_or_default());
    }
    let range = reader.header().time_range;
    if options.progress {
        reader.show_progress(warnings);
    }
    let large = recording.length.is_some_and(|length| length > READ_AHEAD_SIZE);
    let mut source: Box<dyn Source> = if large && available_parallelism().is_ok_and(|n| n.get() > 1)
    {
        let recording = recording.clone();
        Box::new(ReadAhead::new(reader, move || {
            let mut reader = Reader::new(recording.clone())?;
            reader.set_time_range(range);
            Ok(reader)
        }))
    } else {
        Box::new(reader)
    };
    source = crate::source::perfdata::deferred::join(source);
    if let Some(itrace) = options.itrace.as_ref().filter(|_| decodes) {
        let aux = AuxTrace::read(&recording)?;
        source = itrace::wrap(source, aux, itrace, &options.symbols, warnings)?;
    }
    check_sampled(&selection, source.header(), &recording.name)?;
    selection.find_spans(source.header())?;
    if selection.has_spans() {
        source = spans::join(source, &selection, warnings)?;
    } else if options.annotate_spans {
        source = spans::annotate(source)?;
    }
    let mut stream = Stream::new(source, &selection)?;
    options.dlfilter.apply(&mut stream, &options.symbols, warnings)?;
    selection.notes(stream.header()).into_iter().for_each(|note| warnings.warn(note));
    Ok(stream)
}

/// Says what will not be made of an instruction trace.
pub fn warn_of_itrace(options: Option<&ItraceOptions>, header: &Header, warnings: &Warnings) {
    let is_traced = traced_event(header).is_some();
    match options {
        None if is_traced => {
            warnings.warn("this recording has an instruction trace; --itrace decodes it");
        }
        Some(options) if is_traced || !options.implied => {
            options.shortfall().into_iter().for_each(|shortfall| warnings.warn(shortfall));
        }
        _ => {}
    }
}

/// Refuses a selection by something that no sample has, as that would select nothing.
fn check_sampled(selection: &Selection, header: &Header, name: &str) -> Result<()> {
    let needs = [
        (!selection.cpus.is_empty(), sample::CPU, "CPUs; record with `--sample-cpu`, or drop -C"),
        (!selection.times.is_empty(), sample::TIME, "times; record with `-T`, or drop --time"),
        (selection.has_ids() || !selection.comms.is_empty(), sample::TID, "tasks to select by"),
    ];
    for (needed, bit, what) in needs {
        let mut events = header.events.iter().filter(|event| !event.is_side_band()).peekable();
        if needed && events.peek().is_some() && !events.any(|event| event.attr.samples(bit)) {
            bail!("the samples of {name} have no {what}");
        }
    }
    Ok(())
}
