//! The syntax of perf's metric language.

use anyhow::{Result, anyhow, ensure};

const MAX_LENGTH: usize = 1 << 16;
const MAX_NESTING: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    Xor,
    And,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    /// A division that gives 0 for a divisor of 0.
    Ratio,
}

/// The operators that stand between their operands, loosest first.
const LEVELS: [&[(char, Operator)]; 6] = {
    use Operator::*;
    [
        &[('|', Or)],
        &[('^', Xor)],
        &[('&', And)],
        &[('<', Less), ('>', Greater)],
        &[('+', Add), ('-', Subtract)],
        &[('*', Multiply), ('/', Divide), ('%', Remainder)],
    ]
};

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Number(f64),
    /// Another metric, or an event as `-e` takes it.
    Name(String),
    /// A fact about the machine, without its `#` and in lower case.
    Literal(String),
    /// Evaluated from left to right. As a list, a long sum is no deeper than a short one.
    Chain(Box<Self>, Vec<(Operator, Self)>),
    /// The condition, and the values if it holds and if not.
    If(Box<[Self; 3]>),
    HasEvent(String),
    /// How many PMUs count an event.
    SourceCount(String),
    IsCpu(String),
}

struct Parser<'a> {
    rest: &'a str,
    nesting: usize,
}

/// What was expected at [`Parser::rest`].
type Parsed<T> = Result<T, String>;

/// The length of the name that `text` starts with. A backslash quotes the next character.
fn name_len(text: &str) -> usize {
    let mut quoted = false;
    let end = text.find(|letter: char| {
        let within = quoted || letter.is_ascii_alphanumeric() || "_.:@?\\".contains(letter);
        quoted = !quoted && letter == '\\';
        !within
    });
    end.unwrap_or(text.len())
}

fn number_len(text: &str) -> usize {
    let run = |text: &str, of: fn(char) -> bool| text.len() - text.trim_start_matches(of).len();
    let mantissa = run(text, |letter| letter.is_ascii_digit() || letter == '.');
    let exponent = text[mantissa..].strip_prefix(['e', 'E']).filter(|_| mantissa > 0);
    let digits = exponent.map(|text| text.strip_prefix(['-', '+']).unwrap_or(text));
    match digits.map(|digits| (digits, run(digits, |letter| letter.is_ascii_digit()))) {
        Some((digits, count @ 1..)) => text.len() - digits.len() + count,
        _ => mantissa,
    }
}

impl<'a> Parser<'a> {
    fn advance(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start();
        taken
    }

    fn take(&mut self, sign: char) -> bool {
        self.rest.starts_with(sign) && !self.advance(1).is_empty()
    }

    fn take_keyword(&mut self, word: &str) -> bool {
        &self.rest[..name_len(self.rest)] == word && !self.advance(word.len()).is_empty()
    }

    fn expect(&mut self, sign: char) -> Parsed<()> {
        if self.take(sign) { Ok(()) } else { Err(format!("'{sign}'")) }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed<Expression>) -> Parsed<Expression> {
        if self.nesting == MAX_NESTING {
            return Err(format!("at most {MAX_NESTING} levels of nesting"));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    fn conditional(&mut self) -> Parsed<Expression> {
        let value = self.chain(0)?;
        if !self.take_keyword("if") {
            return Ok(value);
        }
        let condition = self.chain(0)?;
        if !self.take_keyword("else") {
            return Err("'else'".into());
        }
        Ok(Expression::If(Box::new([condition, value, self.nested(Self::conditional)?])))
    }

    fn chain(&mut self, level: usize) -> Parsed<Expression> {
        let Some(operators) = LEVELS.get(level) else { return self.operand() };
        let (first, mut others) = (self.chain(level + 1)?, Vec::new());
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.take(*sign)) {
            others.push((operator, self.chain(level + 1)?));
        }
        Ok(if others.is_empty() { first } else { Expression::Chain(Box::new(first), others) })
    }

    /// As `/` divides, `@` stands for it in an event.
    fn name(&mut self) -> Parsed<String> {
        match self.advance(name_len(self.rest)) {
            "" => Err("a number, a name or '('".into()),
            name => Ok(name.replace('@', "/").replace('\\', "")),
        }
    }

    fn operand(&mut self) -> Parsed<Expression> {
        if self.take('-') {
            let negated = (Operator::Subtract, self.nested(Self::operand)?);
            return Ok(Expression::Chain(Box::new(Expression::Number(0.0)), vec![negated]));
        }
        if self.take('(') {
            let inner = self.nested(Self::conditional)?;
            return self.expect(')').map(|()| inner);
        }
        if self.take('#') {
            return Ok(Expression::Literal(self.name()?.to_lowercase()));
        }
        let digits = number_len(self.rest);
        if digits > 0 && digits >= name_len(self.rest) {
            let number = self.rest[..digits].parse().map_err(|_| "a number")?;
            self.advance(digits);
            return Ok(Expression::Number(number));
        }
        let start = self.rest;
        let name = self.name()?;
        if !self.take('(') {
            return Ok(Expression::Name(name));
        }
        let call = match name.as_str() {
            "min" => self.arguments(Operator::Min)?,
            "max" => self.arguments(Operator::Max)?,
            "d_ratio" => self.arguments(Operator::Ratio)?,
            "has_event" => Expression::HasEvent(self.name()?),
            "source_count" => Expression::SourceCount(self.name()?),
            "strcmp_cpuid_str" => Expression::IsCpu(self.name()?),
            _ => {
                self.rest = start;
                return Err("min, max, d_ratio, has_event, source_count or strcmp_cpuid_str".into());
            }
        };
        self.expect(')').map(|()| call)
    }

    fn arguments(&mut self, operator: Operator) -> Parsed<Expression> {
        let first = self.nested(Self::conditional)?;
        self.expect(',')?;
        Ok(Expression::Chain(Box::new(first), vec![(operator, self.nested(Self::conditional)?)]))
    }
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(text.len() <= MAX_LENGTH, "an expression can have at most {MAX_LENGTH} bytes");
        let mut parser = Parser { rest: text.trim_start(), nesting: 0 };
        let parsed = parser.conditional().and_then(|expression| {
            if parser.rest.is_empty() { Ok(expression) } else { Err("an operator".into()) }
        });
        parsed.map_err(|expected| match parser.rest {
            "" => anyhow!("expected {expected} at its end"),
            rest => anyhow!("expected {expected} at '{rest:.30}'"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_unquoted() {
        let name = Expression::parse(r"cpu@UOPS.ANY\,cmask\=1@k").unwrap();
        assert_eq!(name, Expression::Name("cpu/UOPS.ANY,cmask=1/k".into()));
        assert_eq!(Expression::parse("1.5e-3").unwrap(), Expression::Number(0.0015));
        assert_eq!(Expression::parse("4k_alias").unwrap(), Expression::Name("4k_alias".into()));
    }

    #[test]
    fn syntax_errors_say_where_they_are() {
        for (text, message) in [
            ("1 +", "expected a number, a name or '(' at its end"),
            ("a if b", "expected 'else' at its end"),
            ("(a b)", "expected ')' at 'b)'"),
            ("a $ b", "expected an operator at '$ b'"),
            (&"-".repeat(9999), "expected at most 64 levels of nesting at"),
        ] {
            let error = Expression::parse(text).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]
        #[test]
        fn a_bracket_changes_nothing(text in r"([-+*/(), #@.1eé]|\\.|if|else|min){0,12}") {
            if let Ok(parsed) = Expression::parse(&text) {
                prop_assert_eq!(Expression::parse(&format!("({text})")).unwrap(), parsed);
            }
        }
    }
}
