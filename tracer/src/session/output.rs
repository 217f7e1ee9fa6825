//! A format and a place, made into a sink.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::{Origin, Session};
use crate::error::usage;
use crate::resolve::ResolveOptions;
use crate::sink::export::{Parquet, Perfetto};
use crate::sink::perfdata::{Output as Place, OutputFile, Writer};
use crate::sink::print::{PrintOptions, Printer, Style};
use crate::sink::profile::{Profiler, Shape, Weight};
use crate::source::perfdata::Damage;
use crate::stream::Sink;

/// What an [`Output`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A line of JSON for each record.
    Json,
    /// Lines like those of `perf script`.
    Text,
    /// A recording that perf reads as its own. It needs a path.
    PerfData,
    /// A trace for ui.perfetto.dev. Select spans to get slices.
    Perfetto,
    /// Stacks for flame graph tools, each with its number of samples.
    Folded,
    /// A table for each event. It needs the path of a folder.
    Parquet,
    /// A table of functions, each with its own share of the samples and its total share.
    Functions,
    /// A line of JSON for each distinct stack.
    Stacks,
    /// One SVG, with zoom and search.
    FlameGraph,
    /// A profile for `go tool pprof` and for profile stores.
    Pprof,
}

/// How many rows a table of functions has, unless it is told.
pub(crate) const USUAL_FUNCTIONS: usize = 30;

impl Format {
    /// For those that add up stacks.
    pub(crate) fn shape(self, limit: usize) -> Option<Shape> {
        Some(match self {
            Self::Functions => Shape::Functions(limit),
            Self::Stacks => Shape::Json,
            Self::Folded => Shape::Folded,
            Self::FlameGraph => Shape::FlameGraph,
            Self::Pprof => Shape::Pprof,
            _ => return None,
        })
    }

    /// That of a profile, as the end of a file's name tells it.
    pub(crate) fn of_profile_in(path: &std::path::Path) -> Option<Self> {
        let endings = [
            (".folded", Self::Folded),
            (".svg", Self::FlameGraph),
            (".pb.gz", Self::Pprof),
            (".pprof", Self::Pprof),
        ];
        let name = path.to_string_lossy().to_lowercase();
        endings.into_iter().find_map(|(ending, format)| name.ends_with(ending).then_some(format))
    }
}

/// One of the built-in sinks, for [`Session::write`].
///
/// ```
/// use ptrace_live::{Format, Output, Recording};
///
/// # let path = "../tests/fixtures/written/file.data";
/// let (mut session, mut json) = (Recording::new(path).open()?, Vec::new());
/// session.write(Output::writer(Format::Json, &mut json))?;
/// assert_eq!(String::from_utf8_lossy(&json).lines().count() as u64, session.totals().samples());
/// # Ok::<(), ptrace_live::Error>(())
/// ```
#[must_use]
pub struct Output<'a> {
    format: Format,
    target: Target<'a>,
    pub(crate) zstd_level: Option<i32>,
    pub(crate) weight: Option<Weight>,
    pub(crate) limit: usize,
    stores_names: bool,
}

enum Target<'a> {
    Path(PathBuf),
    Writer(Box<dyn Write + 'a>),
}

impl<'a> Output<'a> {
    /// Writes to `path`, or for `-` to standard output.
    ///
    /// A new file is private to its owner, and the one that had its name becomes `.old`. It gets its
    /// name once it is whole. But a trace's JSON, text or perf.data has it from the start, so that
    /// what was traced is kept however the process ends.
    pub fn file(format: Format, path: impl Into<PathBuf>) -> Self {
        Self::new(format, Target::Path(path.into()))
    }

    /// Writes to `writer`, which needs no buffer of its own.
    pub fn writer(format: Format, writer: impl Write + 'a) -> Self {
        Self::new(format, Target::Writer(Box::new(writer)))
    }

    fn new(format: Format, target: Target<'a>) -> Self {
        Self {
            format,
            target,
            zstd_level: None,
            weight: None,
            limit: USUAL_FUNCTIONS,
            stores_names: true,
        }
    }

    /// Has perf.data hold no names and no unwound stacks, so that reading it needs the traced files.
    pub fn without_names(self) -> Self {
        Self { stores_names: false, ..self }
    }

    /// Its file, unless it is a writer or a folder. Fails if that would destroy one of `inputs`.
    pub(crate) fn place(&self, inputs: &[PathBuf]) -> Result<Option<Place>> {
        let place = match (&self.target, self.format) {
            (Target::Writer(_), _) | (_, Format::Parquet) => return Ok(None),
            (Target::Path(path), Format::PerfData | Format::Perfetto | Format::Pprof) => {
                Place::binary(path)?
            }
            (Target::Path(path), _) => Place::new(path)?,
        };
        place.spare(inputs).map(|()| Some(place))
    }

    /// The writer, and the file behind it that is to be named.
    fn create(self, place: Option<&Place>) -> Result<(Box<dyn Write + 'a>, Option<OutputFile>)> {
        match (place.map(Place::create).transpose()?, self.target) {
            (Some(file), _) => Ok((Box::new(file.as_file().try_clone()?), Some(file))),
            (None, Target::Writer(writer)) if self.format != Format::Parquet => Ok((writer, None)),
            _ => Err(usage("Parquet needs the path of a folder")),
        }
    }

    /// For the formats of other tools, which merge any number of `inputs`.
    pub(crate) fn export(self, options: ResolveOptions, inputs: &[PathBuf]) -> Result<Export<'a>> {
        if let (Format::Parquet, Target::Path(folder)) = (self.format, &self.target) {
            return Ok(Export { sink: Box::new(Parquet::new(folder, options)?), file: None });
        }
        let (format, weight, place) = (
            self.format.shape(self.limit),
            self.weight.clone().unwrap_or_default(),
            self.place(inputs)?,
        );
        let name = place.as_ref().map_or("the output".into(), Place::to_string);
        let (out, file) = self.create(place.as_ref())?;
        let sink: Box<dyn Sink> = match format {
            Some(shape) => Box::new(Profiler::new(out, name, shape, options, weight)),
            None => Box::new(Perfetto::new(out, name, options, inputs.len() > 1)),
        };
        Ok(Export { sink, file })
    }

    /// What could be read of a damaged recording makes a whole file, and then the error follows.
    pub(super) fn write(mut self, session: &mut Session) -> Result<()> {
        let is_whole =
            |outcome: &Result<()>| outcome.as_ref().err().is_none_or(|it| it.is::<Damage>());
        let (inputs, selection) = match &session.origin {
            Origin::File { path, selection, .. } => (vec![path.clone()], Some(selection.clone())),
            Origin::Live(_) => (Vec::new(), None),
        };
        let style = match self.format {
            Format::Json => Style::Json,
            Format::Text => Style::Text,
            Format::PerfData => {
                let place = self.place(&inputs)?.ok_or_else(|| usage("perf.data needs a path"))?;
                let Some(selection) = selection else {
                    return session.run(
                        &mut Writer::in_place(place, self.zstd_level)
                            .storing_names(self.stores_names),
                    );
                };
                let warnings = session.shown.warnings.clone();
                let mut writer = Writer::new(place, self.zstd_level, &selection, warnings)
                    .storing_names(self.stores_names);
                let outcome = session.run(&mut writer);
                return if is_whole(&outcome) {
                    writer.into_file()?.commit().and(outcome)
                } else {
                    outcome
                };
            }
            _ => {
                self.weight = self.weight.or(session.shown.is_profile.then_some(Weight::Natural));
                let mut export = self.export(session.shown.resolve_options(), &inputs)?;
                let outcome = session.run(&mut *export.sink);
                return if is_whole(&outcome) { export.close().and(outcome) } else { outcome };
            }
        };
        let options = PrintOptions { format: style, ..session.shown.clone() };
        let (place, header) = (self.place(&inputs)?, session.stream().header());
        if let Some(Place::Stdout) = place {
            return session.run(&mut Printer::stdout(&options, header)?);
        }
        let (out, mut file) = self.create(place.as_ref())?;
        let mut printer = Printer::new(&options, header, out)?;
        let rotation = file.take_if(|_| header.live).map(OutputFile::expose).transpose()?;
        let outcome = session.run(&mut printer);
        match (rotation.flatten(), file) {
            (Some(rotation), _) if session.is_launched => rotation.settle(),
            (Some(rotation), _) => rotation.undo(),
            (_, Some(file)) if is_whole(&outcome) => file.commit()?,
            _ => {}
        }
        outcome
    }
}

/// An export that is being written.
pub(crate) struct Export<'a> {
    pub sink: Box<dyn Sink + 'a>,
    file: Option<OutputFile>,
}

impl Export<'_> {
    pub fn close(mut self) -> Result<()> {
        self.sink.close()?;
        self.file.map_or(Ok(()), OutputFile::commit)
    }
}
