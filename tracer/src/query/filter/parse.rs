//! The syntax of a filter.
//!
//! ```text
//! any       = all { "||" all }
//! all       = unary { "&&" unary }
//! unary     = "!" unary | "(" any ")" | predicate
//! predicate = name [ "[" index "]" ] [ ".ustring" ] operator value
//! value     = quoted | "CPUS{" list "}" | words | "(" words ")"
//! words     = word { "|" word }
//! ```

use super::{FilterError, Program};
use crate::sys::cpus;

/// The longest filter, in bytes.
const MAX_TEXT: usize = 4096;
/// The deepest nesting of brackets and `!`.
const MAX_DEPTH: usize = 32;

#[derive(Debug)]
pub(super) enum Expression {
    Predicate(Predicate),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

/// A piece of the text, with its byte offset.
#[derive(Debug)]
pub(super) struct Word {
    pub at: usize,
    pub text: String,
}

#[derive(Debug)]
pub(super) struct Predicate {
    pub field: Word,
    pub index: Option<usize>,
    pub operator: Operator,
    pub operator_at: usize,
    pub value: Value,
    pub value_at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    LessOrEqual,
    Less,
    GreaterOrEqual,
    Greater,
    Bits,
    Glob,
}

/// Longer spellings come before those that they start with.
const OPERATORS: [(&str, Operator); 8] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<=", Operator::LessOrEqual),
    ("<", Operator::Less),
    (">=", Operator::GreaterOrEqual),
    (">", Operator::Greater),
    ("&", Operator::Bits),
    ("~", Operator::Glob),
];

#[derive(Debug)]
pub(super) enum Value {
    Quoted(Word),
    /// Numbers, names or a text; more than one if they are joined by `|`.
    Bare(Vec<Word>),
    Cpus(Vec<u32>),
}

pub(super) fn parse(text: &str) -> Result<Expression, FilterError> {
    if text.len() > MAX_TEXT {
        let at = text.floor_char_boundary(MAX_TEXT);
        return Err(FilterError::new(
            at,
            format!("it is longer than the limit of {MAX_TEXT} bytes"),
        ));
    }
    let mut parser = Parser { text, at: 0, predicates: 0 };
    let expression = parser.any(0)?;
    match parser.rest() {
        "" => Ok(expression),
        rest if rest.starts_with(')') => Err(parser.error("this bracket was never opened")),
        _ => Err(parser.error("expected && or ||")),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    predicates: usize,
}

impl<'a> Parser<'a> {
    /// Skips white space, and gives what follows it.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> Word {
        let rest = self.rest();
        let text = &rest[..rest.find(|c| !belongs(c)).unwrap_or(rest.len())];
        self.at += text.len();
        Word { at: self.at - text.len(), text: text.into() }
    }

    /// Takes the text before `end`, and `end` itself. `opened` is where its counterpart stands.
    fn take_until(&mut self, end: char, opened: usize) -> Result<&'a str, FilterError> {
        let (text, _) = (self.text[self.at..].split_once(end))
            .ok_or_else(|| FilterError::new(opened, format!("the closing {end} is missing")))?;
        self.at += text.len() + 1;
        Ok(text)
    }

    fn error(&self, message: impl Into<String>) -> FilterError {
        FilterError::new(self.at, message)
    }

    fn any(&mut self, depth: usize) -> Result<Expression, FilterError> {
        let mut alternatives = Vec::new();
        loop {
            let mut parts = vec![self.unary(depth)?];
            while self.eat("&&") {
                parts.push(self.unary(depth)?);
            }
            alternatives.push(Expression::All(parts));
            if !self.eat("||") {
                return Ok(Expression::Any(alternatives));
            }
        }
    }

    fn unary(&mut self, depth: usize) -> Result<Expression, FilterError> {
        if self.rest().starts_with(['!', '(']) && depth == MAX_DEPTH {
            return Err(self.error(format!("it nests deeper than the limit of {MAX_DEPTH}")));
        }
        let start = self.at;
        if self.eat("!") {
            Ok(Expression::Not(Box::new(self.unary(depth + 1)?)))
        } else if self.eat("(") {
            let inner = self.any(depth + 1)?;
            self.close(start, "expected &&, || or )")?;
            Ok(inner)
        } else {
            self.predicate().map(Expression::Predicate)
        }
    }

    fn close(&mut self, opened: usize, expected: &str) -> Result<(), FilterError> {
        match self.rest() {
            "" => Err(FilterError::new(opened, "this bracket is never closed")),
            _ if self.eat(")") => Ok(()),
            _ => Err(self.error(expected)),
        }
    }

    fn predicate(&mut self) -> Result<Predicate, FilterError> {
        self.predicates += 1;
        if self.predicates > Program::MAX_STEPS {
            let limit = Program::MAX_STEPS;
            return Err(self.error(format!("it has more than the limit of {limit} comparisons")));
        }
        let field = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        if field.text.is_empty() {
            return Err(self.error("expected the name of a field"));
        }
        let index = self.eat("[").then(|| self.index()).transpose()?;
        self.eat(".ustring");
        if self.rest().starts_with(".function") {
            return Err(self.error(".function is not supported; compare with addresses"));
        }
        let operator_at = self.at;
        let (_, operator) = (OPERATORS.into_iter())
            .find(|(spelling, _)| !self.rest().starts_with("&&") && self.eat(spelling))
            .ok_or_else(|| self.error("expected ==, !=, <, <=, >, >=, & or ~"))?;
        self.rest();
        let value_at = self.at;
        Ok(Predicate { field, index, operator, operator_at, value: self.value()?, value_at })
    }

    fn index(&mut self) -> Result<usize, FilterError> {
        let start = self.at;
        let index = self.take_until(']', start - 1)?.trim().parse::<u16>();
        index
            .map(usize::from)
            .map_err(|_| FilterError::new(start, "expected the number of an element"))
    }

    fn value(&mut self) -> Result<Value, FilterError> {
        let at = self.at;
        if let Some(quote) = self.rest().chars().next().filter(|c| matches!(c, '"' | '\'')) {
            self.at += 1;
            return Ok(Value::Quoted(Word { at, text: self.take_until(quote, at)?.into() }));
        }
        if self.eat("CPUS{") {
            return match cpus::parse_list(self.take_until('}', self.at - 1)?) {
                Ok(cpus) if cpus.is_empty() => {
                    Err(FilterError::new(at, "the list of CPUs is empty"))
                }
                Ok(cpus) => Ok(Value::Cpus(cpus)),
                Err(cause) => Err(FilterError::new(at, cause)),
            };
        }
        let bracketed = self.eat("(");
        let mut words = vec![self.word()?];
        while !self.rest().starts_with("||") && self.eat("|") {
            words.push(self.word()?);
        }
        if bracketed {
            self.close(at, "expected | or )")?;
        }
        Ok(Value::Bare(words))
    }

    fn word(&mut self) -> Result<Word, FilterError> {
        let word = self.take_while(|c| !c.is_whitespace() && !"()&|\"'=<>“”‘’".contains(c));
        if word.text.is_empty() {
            return Err(self.error("expected a number, a name, or a text in plain quotes"));
        }
        Ok(word)
    }
}
