//! What a print format says about each field: which conversions name its value, whether it is an
//! address, and which names stand for which numbers.

use super::conversion::{Conversion, Style};
use super::eval::Evaluator;
use super::expr::{Entries, Expr, Node, Operator, Uses};
use super::pointer::Pointer;
use super::{Piece, Print};
use crate::model::tracepoint::{DecodeContext, Format, Kind, Table};

/// The conversions that together name the value of one field.
#[derive(Clone, Debug)]
pub struct Naming {
    pub field: usize,
    /// Places in [`Print::pieces`], each with the mark that stands before it.
    parts: Vec<(Option<u8>, usize)>,
    uses: Uses,
}

impl Naming {
    /// True if no other field has a say in it.
    pub fn depends_only_on_field(&self) -> bool {
        self.uses == Uses::Only(self.field)
    }

    fn add(&mut self, mark: Option<u8>, piece: usize, conversion: &Conversion) {
        self.parts.push((mark, piece));
        let operands =
            [Some(&conversion.value), conversion.width.as_ref(), conversion.precision.as_ref()];
        self.uses = operands.into_iter().flatten().map(|expr| expr.uses).fold(self.uses, Uses::and);
    }

    /// On failure, it may have written a part.
    pub fn write(
        &self,
        format: &Format,
        raw: &[u8],
        context: &mut DecodeContext<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let evaluator = Evaluator { format, raw, buffers: context.buffers, names_only: true };
        let start = out.len();
        for &(mark, piece) in &self.parts {
            out.extend(mark.filter(|mark| out.last() != Some(mark)));
            format.print.pieces.get(piece)?.conversion()?.write(&evaluator, context, out)?;
            super::within_limit(start, out)?;
        }
        // Formats put the blanks and commas between optional words into the words.
        let is_filler = |byte: &&u8| b" \t\n\0,|".contains(byte);
        out.truncate(out.len() - out[start..].iter().rev().take_while(is_filler).count());
        out.drain(start..start + out[start..].iter().take_while(is_filler).count());
        // A lone `-` or `.` stands for nothing.
        out[start..].iter().any(u8::is_ascii_alphanumeric).then_some(())
    }
}

impl Print {
    fn conversions(&self) -> impl Iterator<Item = (usize, &Conversion)> {
        self.pieces.iter().enumerate().filter_map(|(at, piece)| Some((at, piece.conversion()?)))
    }

    pub fn namings(&self, format: &Format) -> Vec<Naming> {
        let mut namings: Vec<Naming> = Vec::new();
        let new = |field| Naming { field, parts: Vec::new(), uses: Uses::Nothing };
        for (at, conversion) in self.conversions() {
            let Some(field) = conversion.subject(format) else { continue };
            let known = namings.iter().position(|naming| naming.field == field);
            namings.extend(known.is_none().then(|| new(field)));
            let place = known.unwrap_or(namings.len() - 1);
            let adjacent = namings[place].parts.last().is_none_or(|&(_, before)| before + 1 == at);
            namings[place].add((!adjacent).then_some(b' '), at, conversion);
        }
        // A device number is shown as its two halves, as in `8,1`.
        for (at, window) in self.pieces.windows(3).enumerate() {
            if let [Piece::Conversion(high), Piece::Literal(mark), Piece::Conversion(low)] = window
                && let [mark @ (b',' | b':')] = mark[..]
                && let Some(field) = high.part_of(Operator::ShiftRight)
                && low.part_of(Operator::And) == Some(field)
                && namings.iter().all(|naming| naming.field != field)
            {
                let mut naming = new(field);
                naming.add(None, at, high);
                naming.add(Some(mark), at + 2, low);
                namings.push(naming);
            }
        }
        namings
    }

    /// The fields that are shown as pointers, or whose elements are.
    pub fn pointers(&self) -> Vec<usize> {
        fn shown(expr: &Expr) -> Option<usize> {
            match &*expr.uncast().node {
                Node::Field(at) => Some(*at),
                Node::First(array) | Node::Skip(array, _) => shown(array),
                _ => None,
            }
        }
        let is_pointer =
            |style| matches!(style, Style::Pointer(Pointer::Plain | Pointer::Symbol { .. }));
        let pointers = self.conversions().filter(|(_, conversion)| is_pointer(conversion.style));
        pointers.filter_map(|(_, conversion)| shown(&conversion.value)).collect()
    }

    pub fn shows_kernel_strings(&self) -> bool {
        self.conversions().any(|(_, conversion)| conversion.shows_kernel_string())
    }

    fn each_node<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        fn walk<'a>(expr: &'a Expr, visit: &mut impl FnMut(&'a Node)) {
            visit(&expr.node);
            expr.node.operands().for_each(|operand| walk(operand, visit));
        }
        self.conversions().for_each(|(_, conversion)| walk(&conversion.value, visit));
    }

    /// Each table once: the value that it is searched for, its delimiter, and its entries.
    fn lookups(&self) -> Vec<(&Expr, Option<&[u8]>, &Entries)> {
        let mut lookups: Vec<(&Expr, _, _)> = Vec::new();
        let mut seen = rustc_hash::FxHashSet::default();
        self.each_node(&mut |node| match node {
            Node::Symbolic(value, entries) if seen.insert(entries.as_ptr()) => {
                lookups.push((value, None, entries))
            }
            Node::Flags(value, delimiter, entries) if seen.insert(entries.as_ptr()) => {
                lookups.push((value, Some(&**delimiter), entries))
            }
            _ => {}
        });
        lookups
    }

    pub fn tables(&self, format: &Format) -> Vec<Table> {
        let table = |(value, delimiter, entries): (&Expr, Option<&[u8]>, &Entries)| {
            Some(Table {
                field: format.fields[value.uses.first()?].name.clone(),
                delimiter: delimiter.map(lossy),
                entries: entries.iter().map(|(number, name)| (*number, lossy(name))).collect(),
            })
        };
        self.lookups().into_iter().filter_map(table).collect()
    }

    /// The names in those tables that are searched for the field itself, or for some of its bits.
    pub fn constants(&self, field: usize) -> Vec<(String, u64)> {
        fn is_field(expr: &Expr, field: usize) -> bool {
            match &*expr.uncast().node {
                Node::Field(at) => *at == field,
                Node::Binary(Operator::And, _, left, mask) => {
                    is_field(left, field) && mask.constant().is_some()
                }
                _ => false,
            }
        }
        let lookups = self.lookups().into_iter().filter(|(value, ..)| is_field(value, field));
        lookups
            .flat_map(|(.., entries)| entries)
            .map(|(number, name)| (lossy(name.trim_ascii()), *number))
            .collect()
    }
}

fn lossy(text: &[u8]) -> String {
    String::from_utf8_lossy(text).into_owned()
}

impl Conversion {
    /// The field whose value this conversion puts into words.
    fn subject(&self, format: &Format) -> Option<usize> {
        match self.style {
            Style::String => subject(&self.value, format),
            Style::Char => choice_of_words(self.value.uncast(), format),
            Style::Integer(..) | Style::Pointer(Pointer::Plain | Pointer::Address) => None,
            Style::Pointer(_) => self.value.uses.first(),
        }
    }

    /// The field that it shows as a number, after one operation with a constant.
    fn part_of(&self, operator: Operator) -> Option<usize> {
        match (self.style, &*self.value.uncast().node) {
            (Style::Integer(..), Node::Binary(used, _, left, right)) if *used == operator => {
                let Node::Field(field) = *left.uncast().node else { return None };
                right.constant().map(|_| field)
            }
            _ => None,
        }
    }
}

fn subject(text: &Expr, format: &Format) -> Option<usize> {
    match &*text.uncast().node {
        Node::Symbolic(value, _)
        | Node::Flags(value, ..)
        | Node::Hex(value, ..)
        | Node::Bitmask(value) => value.uses.first(),
        Node::Field(at) => Some(*at).filter(|&at| format.fields[at].kind != Kind::Text),
        Node::Choice(_, yes, no) => subject(yes, format)
            .or_else(|| subject(no, format))
            .or_else(|| choice_of_words(text, format)),
        _ => None,
    }
}

/// The number that alone chooses among constants, as in `REC->write ? "write" : "read"`.
fn choice_of_words(expr: &Expr, format: &Format) -> Option<usize> {
    fn has_constant_ends(expr: &Expr) -> bool {
        match &*expr.node {
            Node::Choice(_, yes, no) => has_constant_ends(yes) && has_constant_ends(no),
            _ => expr.uses == Uses::Nothing,
        }
    }
    let Uses::Only(field) = expr.uses else { return None };
    Some(field).filter(|&field| has_constant_ends(expr) && format.fields[field].slot().is_some())
}
