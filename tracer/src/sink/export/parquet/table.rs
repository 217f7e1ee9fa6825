//! One recording's part of a table: one Parquet file.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::column::{Cell, Column, Nesting};
use crate::sys::draft::{Draft, PRIVATE, Whole};

pub struct Table {
    path: PathBuf,
    pub columns: Vec<Column>,
    /// Opened when there is a row group to write, as a recording may have thousands of events.
    writer: Option<SerializedFileWriter<Draft>>,
}

impl Table {
    pub fn new(path: PathBuf) -> Self {
        Self { path, columns: Vec::new(), writer: None }
    }

    /// Adds a column. SQL ignores case, so names must differ by more than that.
    pub fn add(&mut self, name: &str, cell: Cell, nesting: Nesting) {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let mut name: String = name.chars().map(plain).collect();
        while name.is_empty() || self.columns.iter().any(|it| it.name.eq_ignore_ascii_case(&name)) {
            name.push('_');
        }
        self.columns.push(Column::new(name, cell, nesting));
    }

    pub fn size(&self) -> usize {
        self.columns.iter().map(Column::size).sum()
    }

    /// Writes the rows that it holds.
    pub fn flush(&mut self) -> Result<()> {
        self.write_row_group().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// `None` if it has no rows.
    pub fn close(mut self) -> Result<Option<Whole>> {
        self.flush()?;
        let Some(writer) = self.writer else { return Ok(None) };
        let closed = writer.into_inner().map_err(anyhow::Error::from);
        let closed = closed.and_then(|draft| Ok(Some(draft.close()?)));
        closed.with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn write_row_group(&mut self) -> Result<()> {
        if self.size() == 0 {
            return Ok(());
        }
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.create()?,
        };
        let mut group = self.writer.insert(writer).next_row_group()?;
        for column in &mut self.columns {
            let mut writer = group.next_column()?.context("the schema lacks a column")?;
            column.write(&mut writer)?;
            writer.close()?;
        }
        group.close()?;
        Ok(())
    }

    fn create(&self) -> Result<SerializedFileWriter<Draft>> {
        let fields = self.columns.iter().map(Column::schema).collect::<Result<_, _>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        for rising in ["time", "wall_time"] {
            properties = properties
                .set_column_dictionary_enabled(rising.into(), false)
                .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
        }
        if let Some(folder) = self.path.parent() {
            fs::create_dir_all(folder)?;
        }
        let file = Draft::new(&self.path, PRIVATE)?;
        Ok(SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?)
    }
}
