//! The evaluator of print formats: a `printf` string, and its arguments as preprocessed C.
//!
//! Each conversion is compiled by itself, so one that needs the kernel costs no other.

mod conversion;
mod eval;
mod expr;
mod helpers;
mod lex;
mod meaning;
mod parse;
mod pointer;

use std::borrow::Cow;

use conversion::Conversion;
use eval::Evaluator;
use lex::Token;
pub use meaning::Naming;
use parse::Parser;

use super::{DecodeContext, Format};

const MAX_CONVERSIONS: usize = 256;
/// The most text that one record may turn into.
const MAX_OUTPUT: usize = 1 << 20;

/// Why something cannot be evaluated.
type Problem = Cow<'static, str>;

#[derive(Clone, Debug, Default)]
pub struct Print {
    pieces: Vec<Piece>,
    /// The first, if it has any.
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug)]
enum Piece {
    Literal(Vec<u8>),
    Conversion(Conversion),
    Unknown,
}

impl Piece {
    fn conversion(&self) -> Option<&Conversion> {
        if let Self::Conversion(conversion) = self { Some(conversion) } else { None }
    }
}

/// The `printf` string, and the text of the arguments from their first comma on.
///
/// For most events the kernel prints the string as it is, so a quote in it is not escaped: it then
/// ends at the first quote that arguments follow. For the others it prints C.
fn split(print_fmt: &str) -> Option<(Vec<u8>, &str)> {
    let (mut string, mut rest) = (Vec::new(), print_fmt);
    while let Some(literal) = lex::quoted(rest).filter(|_| rest.starts_with('"')) {
        lex::unescape(literal, &mut string);
        rest = rest[literal.len() + 2..].trim_start();
    }
    let are_arguments = |rest: &str| {
        let first = rest.strip_prefix(',').map(str::trim_start);
        let word = first
            .unwrap_or_default()
            .bytes()
            .take_while(|&byte| byte == b'_' || byte.is_ascii_alphanumeric());
        first.map_or(rest.is_empty(), |first| {
            !first.starts_with('%')
                && !matches!(first.as_bytes().get(word.count()), Some(b'=' | b':'))
        })
    };
    let text = print_fmt.strip_prefix('"')?;
    if are_arguments(rest) {
        return Some((string, rest));
    }
    let end =
        text.match_indices('"').map(|(at, _)| at).find(|&at| are_arguments(&text[at + 1..]))?;
    Some((text[..end].into(), &text[end + 1..]))
}

impl Print {
    pub fn compile(format: &Format) -> Self {
        Self::try_compile(format)
            .unwrap_or_else(|problem| Self { pieces: Vec::new(), problem: Some(problem) })
    }

    fn try_compile(format: &Format) -> Result<Self, Problem> {
        let (string, arguments) =
            split(&format.print_fmt).ok_or("it is not a string with arguments")?;
        let tokens = lex::tokens(arguments)?;
        let mut arguments = lex::split(&tokens, ",").into_iter().skip(1);
        let mut parser = Parser::new(format);
        let (mut print, mut rest, mut conversions) = (Self::default(), &string[..], 0);
        while let Some(&byte) = rest.split_off_first() {
            if byte == b'%' && rest.first() != Some(&b'%') {
                conversions += 1;
                if conversions > MAX_CONVERSIONS {
                    return Err(format!("it has more than {MAX_CONVERSIONS} conversions").into());
                }
                let argument = || parser.whole(arguments.next().ok_or("it has too few arguments")?);
                let conversion = Conversion::parse(&mut rest, format.target, argument);
                print.problem = print.problem.or(conversion.as_ref().err().cloned());
                print.pieces.push(conversion.map_or(Piece::Unknown, Piece::Conversion));
                continue;
            }
            rest = &rest[usize::from(byte == b'%')..];
            match print.pieces.last_mut() {
                Some(Piece::Literal(literal)) => literal.push(byte),
                _ => print.pieces.push(Piece::Literal(vec![byte])),
            }
        }
        match arguments.next() {
            Some(_) => Err("it has too many arguments".into()),
            None => Ok(print),
        }
    }

    /// A value that this record does not give is shown as `?`. On failure, it may have written a part.
    pub fn write(
        &self,
        format: &Format,
        raw: &[u8],
        context: &mut DecodeContext<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let evaluator = Evaluator { format, raw, buffers: context.buffers, names_only: false };
        let start = out.len();
        for piece in &self.pieces {
            let before = out.len();
            match piece {
                Piece::Literal(literal) => out.extend_from_slice(literal),
                Piece::Conversion(conversion)
                    if conversion.write(&evaluator, context, out).is_some() => {}
                Piece::Conversion(_) => drop(out.splice(before.., [b'?'])),
                Piece::Unknown => return None,
            }
            within_limit(start, out)?;
        }
        (!self.pieces.is_empty()).then_some(())
    }
}

fn within_limit(start: usize, out: &[u8]) -> Option<()> {
    (out.len() - start <= MAX_OUTPUT).then_some(())
}

/// The words in a print format's arguments that look like the names of constants, as parts of it.
pub fn constant_names(print_fmt: &str) -> Vec<&str> {
    let tokens =
        split(print_fmt).and_then(|(_, arguments)| lex::tokens(arguments).ok()).unwrap_or_default();
    let names = tokens.windows(2).filter_map(|pair| match *pair {
        [Token::Mark("->" | "."), _] | [_, Token::Name("REC" | "NULL")] => None,
        [_, Token::Name(name)] => {
            name.trim_start_matches('_').starts_with(char::is_uppercase).then_some(name)
        }
        _ => None,
    });
    names.collect()
}
