//! Makes recordings in every form and in both byte orders, without the code under test.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

use crate::model::perfdata::{feature, tool};
use crate::model::record::attr::{self, flag, sample};
use crate::model::record::{Attr, Header, kind};
use crate::model::wire::Cursor;
use crate::source::perfdata::{Input, Reader};
use crate::stream::{Batch, Flow, Source, Totals};

/// A value that is not yet in any byte order.
#[derive(Clone, Debug)]
pub enum Value {
    U16(u16),
    U32(u32),
    U64(u64),
    /// A word of C bit-fields: the width and the value of each, in the order of their declaration.
    Bits(Vec<(u32, u64)>),
    Bytes(Vec<u8>),
}

pub use Value::{Bits, Bytes, U16, U32, U64};

pub fn encode(values: &[Value], big: bool) -> Vec<u8> {
    let ordered = |mut bytes: Vec<u8>| {
        if big {
            bytes.reverse();
        }
        bytes
    };
    let one = |value: &Value| match value {
        U16(value) => ordered(value.to_le_bytes().into()),
        U32(value) => ordered(value.to_le_bytes().into()),
        U64(value) => ordered(value.to_le_bytes().into()),
        Bytes(bytes) => bytes.clone(),
        Bits(fields) => {
            let (word, _) = fields.iter().fold((0, 0), |(word, used), &(width, value)| {
                (word | value << if big { 64 - used - width } else { used }, used + width)
            });
            ordered(u64::to_le_bytes(word).into())
        }
    };
    values.iter().flat_map(one).collect()
}

fn size(values: &[Value]) -> usize {
    encode(values, false).len()
}

pub fn record(kind: u32, body: &[Value]) -> Vec<Value> {
    [&[U32(kind), U16(0), U16(8 + size(body) as u16)], body].concat()
}

pub fn string(text: &str) -> Vec<Value> {
    let padded = format!("{text:\0<64}");
    vec![U32(padded.len() as u32), Bytes(padded.into())]
}

/// An event whose samples [`sample_at`] makes.
pub fn plain_attr(config: u64) -> Attr {
    Attr {
        kind: attr::kind::SOFTWARE,
        config,
        sample_period: 1,
        sample_type: sample::IDENTIFIER | sample::IP | sample::TID | sample::TIME | sample::RAW,
        flags: flag::SAMPLE_ID_ALL,
        ..Attr::default()
    }
}

/// The id of the event with this index.
pub fn id(event: usize) -> Value {
    U64(100 + event as u64)
}

/// A sample with `mark` as its address, and `8 * words` bytes to make it longer.
pub fn sample_at(event: usize, time: u64, mark: u64, words: usize) -> Vec<Value> {
    let raw = vec![mark as u8; 4 + 8 * words];
    let fields =
        [id(event), U64(mark), U32(7), U32(8), U64(time), U32(raw.len() as u32), Bytes(raw)];
    record(kind::SAMPLE, &fields)
}

/// A record that is not a sample, of the first [`plain_attr`] event.
pub fn side_band(kind: u32, body: &[Value], pid: u32, time: u64) -> Vec<Value> {
    record(kind, &[body, &[U32(pid), U32(pid), U64(time), id(0)]].concat())
}

pub fn round() -> Vec<Value> {
    record(tool::FINISHED_ROUND, &[])
}

#[derive(Clone, Debug, Default)]
pub struct Made {
    pub big: bool,
    pub attrs: Vec<Attr>,
    /// Longer than ours, as from a newer perf, if this is 0.
    pub attr_size: usize,
    pub records: Vec<Vec<Value>>,
    /// In the order of their numbers.
    pub features: Vec<(u32, Vec<Value>)>,
    /// The kind of record to compress the others into.
    pub compression: Option<u32>,
}

impl Made {
    /// With two events, the second of which a feature names.
    pub fn of(records: Vec<Vec<Value>>) -> Self {
        let described = |name| [vec![Bytes(vec![0; 64]), U32(0)], string(name)].concat();
        let names = [vec![U32(2), U32(64)], described(""), described("second")].concat();
        let features = vec![(feature::HOSTNAME, string("host")), (feature::EVENT_DESC, names)];
        Self { attrs: vec![plain_attr(0), plain_attr(1)], records, features, ..Self::default() }
    }

    fn attr(&self, attr: &Attr) -> Vec<u8> {
        let size = if self.attr_size == 0 { Attr::MAX_SIZE + 16 } else { self.attr_size };
        let mut bytes = attr.to_bytes(size).to_vec();
        for &(at, len) in Attr::FIELDS.iter().chain(&[(4, 4)]).filter(|_| self.big) {
            bytes[at..at + len].reverse();
        }
        let bit = |at: u32| (1, attr.flags >> at & 1);
        let flags = (0..15).map(bit).chain([(2, attr.flags >> 15 & 3)]).chain((17..64).map(bit));
        bytes[40..48].copy_from_slice(&encode(&[Bits(flags.collect())], self.big));
        bytes.resize(size, 0xee);
        bytes
    }

    pub fn data(&self) -> Vec<u8> {
        let plain: Vec<u8> =
            self.records.iter().flat_map(|record| encode(record, self.big)).collect();
        let Some(kind) = self.compression else { return plain };
        // As perf does: one stream that is flushed and never ended, cut anywhere.
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        for piece in plain.chunks(100_000) {
            encoder.write_all(piece).and_then(|()| encoder.flush()).unwrap();
        }
        let wrap = |piece: &[u8]| {
            let body = [U64(piece.len() as u64), Bytes(piece.into()), Bytes(vec![0; 3])];
            let body = if kind == tool::COMPRESSED { &body[1..2] } else { &body };
            encode(&record(kind, body), self.big)
        };
        encoder.get_ref().chunks(1001).flat_map(wrap).collect()
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut values = vec![U64(u64::from_le_bytes(*b"PERFILE2")), U64(16)];
        for (index, attr) in self.attrs.iter().enumerate() {
            values.extend(record(tool::ATTR, &[Bytes(self.attr(attr)), id(index)]));
        }
        for (number, section) in &self.features {
            values
                .extend(record(tool::FEATURE, &[&[U64((*number).into())], &section[..]].concat()));
        }
        values.push(Bytes(self.data()));
        encode(&values, self.big)
    }

    pub fn file(&self) -> Vec<u8> {
        let section = |offset: usize, size: usize| [U64(offset as u64), U64(size as u64)];
        let (count, data) = (self.attrs.len(), self.data());
        let entry_size = self.attr(&Attr::default()).len() + 16;
        let (attrs_at, data_at) = (104 + 8 * count, 104 + (8 + entry_size) * count);
        let mut values =
            vec![U64(u64::from_le_bytes(*b"PERFILE2")), U64(104), U64(entry_size as u64)];
        values.extend(section(attrs_at, entry_size * count));
        values.extend([section(data_at, data.len()), section(0, 0)].concat());
        let mut bitmap = [0; 4];
        for (number, _) in &self.features {
            bitmap[*number as usize / 64] |= 1 << (number % 64);
        }
        values.extend(bitmap.map(U64).into_iter().chain((0..count).map(id)));
        for (index, attr) in self.attrs.iter().enumerate() {
            values.push(Bytes(self.attr(attr)));
            values.extend(section(104 + 8 * index, 8));
        }
        let mut at = data_at + data.len() + 16 * self.features.len();
        values.push(Bytes(data));
        for (_, content) in &self.features {
            values.extend(section(at, size(content)));
            at += size(content);
        }
        values.extend(self.features.iter().flat_map(|(_, content)| content.clone()));
        encode(&values, self.big)
    }

    /// As from `perf record --threads`, with the records in this many `data.N` files.
    pub fn directory(&self, path: &Path, files: usize) {
        let mut first = Self { records: vec![round()], ..self.clone() };
        first.features.push((feature::DIR_FORMAT, vec![U64(1)]));
        std::fs::write(path.join("data"), first.file()).unwrap();
        let shares = self.records.chunks(self.records.len().div_ceil(files).max(1));
        for (number, records) in shares.enumerate() {
            let data = Self { records: records.into(), ..self.clone() }.data();
            std::fs::write(path.join(format!("data.{number}")), data).unwrap();
        }
        // A thread that had nothing to write.
        std::fs::write(path.join("data.99"), []).unwrap();
    }
}

/// All that a reader gave.
pub struct Outcome {
    pub header: Arc<Header>,
    /// Time, event and bytes.
    pub records: Vec<(u64, usize, Vec<u8>)>,
    pub late: u64,
    pub error: Option<anyhow::Error>,
}

impl Outcome {
    pub fn of(input: Input) -> Self {
        let mut outcome =
            Self { header: Arc::default(), records: Vec::new(), late: 0, error: None };
        outcome.error = outcome.drain(input).err();
        outcome
    }

    fn drain(&mut self, input: Input) -> anyhow::Result<()> {
        let mut reader = Reader::open(input)?;
        loop {
            let (mut batch, mut totals) = (Batch::default(), Totals::default());
            let flow = reader.fill(&mut batch);
            reader.report(&mut totals);
            (self.header, self.late) = (Arc::clone(reader.header()), totals.late);
            self.records.extend(
                batch.iter().map(|(key, bytes)| (key.time, key.event.into(), bytes.into())),
            );
            if flow? == Flow::End {
                return Ok(());
            }
        }
    }

    pub fn of_file(bytes: &[u8]) -> Self {
        Self::of(Input::Descriptor(file_with(bytes).into()))
    }

    pub fn of_pipe(bytes: &[u8]) -> Self {
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::thread::scope(|scope| {
            // The reader need not take it all.
            scope.spawn(move || writer.write_all(bytes).ok());
            Self::of(Input::Descriptor(reader.into()))
        })
    }

    /// The time, the event and the mark of each sample.
    pub fn samples(&self) -> Vec<(u64, usize, u64)> {
        let sample = |(time, event, bytes): &(u64, usize, Vec<u8>)| {
            let mark = Cursor::at(bytes, 16).u64().unwrap_or(0);
            (Cursor::new(bytes).u32() == Some(kind::SAMPLE)).then_some((*time, *event, mark))
        };
        self.records.iter().filter_map(sample).collect()
    }

    pub fn message(&self) -> String {
        self.error.as_ref().map(|error| format!("{error:#}")).unwrap_or_default()
    }
}

pub fn file_with(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    file
}
