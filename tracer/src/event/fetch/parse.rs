//! The syntax of `--fetch`: `[NAME=]EXPR[:TYPE],...`.

use anyhow::Result;

use crate::error::usage;
use crate::model::access::FetchedKind;
use crate::model::tracepoint::Int;
use crate::text::nearest::did_you_mean;

/// The most operators in one expression.
const MAX_STEPS: usize = 24;
const TYPES: [&str; 10] = ["string", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "x64"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression {
    Name(String),
    /// After `->` or `.`, either of which follows a pointer.
    Member(Box<Self>, String),
    Index(Box<Self>, i64),
    /// `+8(EXPR)`: what is at that address.
    Offset(i64, Box<Self>),
    Cast(String, Box<Self>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// As it was typed.
    pub text: String,
    pub name: String,
    pub expression: Expression,
    pub kind: Option<FetchedKind>,
}

impl Expression {
    pub fn root(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::Member(inner, _)
            | Self::Index(inner, _)
            | Self::Offset(_, inner)
            | Self::Cast(_, inner) => inner.root(),
        }
    }

    fn last_word(&self) -> &str {
        match self {
            Self::Name(name) | Self::Member(_, name) => name,
            Self::Index(inner, _) | Self::Offset(_, inner) | Self::Cast(_, inner) => {
                inner.last_word()
            }
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    steps: usize,
}

type Parsed<T> = Result<T, String>;

impl<'a> Parser<'a> {
    fn takes(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn wants(&mut self, token: &str) -> Parsed<()> {
        if self.takes(token) { Ok(()) } else { Err(format!("expected '{token}'")) }
    }

    fn word(&mut self, what: &str) -> Parsed<&'a str> {
        let rest = self.rest.trim_start().trim_start_matches('$');
        let len = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        self.rest = &rest[len..];
        Some(&rest[..len]).filter(|word| !word.is_empty()).ok_or_else(|| format!("expected {what}"))
    }

    fn number(&mut self) -> Parsed<i64> {
        let sign = if self.takes("-") { -1 } else { 1 };
        // perf probe marks an address in user space with a `u`.
        let word = self.word("a number")?.to_lowercase();
        let number =
            crate::event::pmu::number(word.trim_start_matches('u')).filter(|&it| it < 1 << 31);
        number.map(|it| sign * it as i64).ok_or_else(|| "expected a number under 2^31".into())
    }

    fn step(&mut self) -> Parsed<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            Err(format!("an expression can have at most {MAX_STEPS} steps"))
        } else {
            Ok(())
        }
    }

    fn expression(&mut self) -> Parsed<Expression> {
        self.step()?;
        if self.takes("*") {
            return Ok(Expression::Index(self.expression()?.into(), 0));
        }
        let mut it = if self.takes("(") {
            if let Some((cast, rest)) = self
                .rest
                .split_once(')')
                .filter(|it| it.0.trim_end().ends_with('*'))
                .filter(|it| !it.0.contains('('))
            {
                self.rest = rest;
                return Ok(Expression::Cast(cast.trim().into(), self.expression()?.into()));
            }
            (self.expression()?, self.wants(")")?).0
        } else if self.takes("+") || self.rest.trim_start().starts_with('-') {
            let (offset, (), inner, ()) =
                (self.number()?, self.wants("(")?, self.expression()?, self.wants(")")?);
            Expression::Offset(offset, inner.into())
        } else {
            Expression::Name(self.word("a name")?.into())
        };
        loop {
            it = if self.takes("->") || self.takes(".") {
                Expression::Member(it.into(), self.word("a member's name")?.into())
            } else if self.takes("[") {
                Expression::Index(it.into(), (self.number()?, self.wants("]")?).0)
            } else {
                return Ok(it);
            };
            self.step()?;
        }
    }

    fn kind(&mut self) -> Parsed<FetchedKind> {
        let word = self.word("a type")?.to_lowercase();
        Ok(match &*word {
            "string" | "ustring" | "str" => FetchedKind::Text,
            "x64" => FetchedKind::Pointer,
            _ if TYPES.contains(&&*word) => FetchedKind::Integer(Int {
                size: word[1..].parse::<u8>().unwrap_or(64) / 8,
                signed: word.starts_with('s'),
            }),
            _ => {
                return Err(format!(
                    "there is no type {word}{} (there are {})",
                    did_you_mean(&word, TYPES),
                    TYPES.join(", ")
                ));
            }
        })
    }

    fn item(&mut self) -> Parsed<Item> {
        let start = self.rest;
        let name = self.word("").ok().filter(|_| self.takes("="));
        if name.is_none() {
            self.rest = start;
        }
        self.steps = 0;
        let expression = self.expression()?;
        let kind = self.takes(":").then(|| self.kind()).transpose()?;
        let name = name.unwrap_or(expression.last_word()).into();
        Ok(Item {
            text: start[..start.len() - self.rest.len()].trim().into(),
            name,
            expression,
            kind,
        })
    }
}

pub fn items(list: &str) -> Result<Vec<Item>> {
    let (mut parser, mut items) = (Parser { rest: list, steps: 0 }, Vec::new());
    while items.is_empty() || !parser.rest.trim().is_empty() {
        items.push(parser.item().map_err(|why| {
            let place = match parser.rest.trim() {
                _ if !why.starts_with("expected") => String::new(),
                "" => " at its end".into(),
                rest => format!(" before {rest:?}"),
            };
            usage(format!("--fetch {list:?}: {why}{place}"))
        })?);
        let _ = parser.takes(",") || parser.takes(";");
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_as_people_type_them() {
        let names = |list| Vec::from_iter(items(list).unwrap().into_iter().map(|it| it.name));
        for list in ["a->b,n=c[2]:u8", " a -> b ,\n n = c[ 2 ] : U8 ,", "a.b n=+0x10(-8(c)):string"]
        {
            assert_eq!(names(list), ["b", "n"], "{list}");
        }
        let Expression::Member(cast, _) = &items("((struct s *)arg0)->x").unwrap()[0].expression
        else {
            panic!()
        };
        assert_eq!(
            **cast,
            Expression::Cast("struct s *".into(), Expression::Name("arg0".into()).into())
        );
        for bad in ["", "a->", "a,,b", "a[b]", "+8(a", "a:", "n=", &"(".repeat(1 << 16)] {
            assert!(items(bad).unwrap_err().is::<crate::error::Usage>(), "{bad}");
        }
        assert!(items("a:strnig").unwrap_err().to_string().contains("did you mean string?"));
    }
}
