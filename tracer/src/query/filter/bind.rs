//! What a filter's names and values mean for one event.

use super::parse::{Expression, Operator, Predicate, Value, Word};
use super::program::Described;
use super::{Comparison, Condition, FilterError, Number, Program, Test, Text};
use crate::model::span;
use crate::model::tracepoint::{
    Arch, DecodeContext, Field, Format, Int, Kind, Role, Shape, signature, syscall,
};
use crate::text::glob::Glob;
use crate::text::nearest::did_you_mean;
use crate::text::units;

/// How many of a field's names a message lists.
const LISTED_NAMES: usize = 24;

pub(super) fn bind(
    expression: &Expression,
    format: Option<&Format>,
    arch: Option<Arch>,
) -> Result<Condition, FilterError> {
    let each = |parts: &[Expression]| -> Result<Vec<_>, _> {
        parts.iter().map(|part| bind(part, format, arch)).collect()
    };
    Ok(match expression {
        Expression::Predicate(predicate) => Binder { predicate, format, arch }.bind()?,
        Expression::Not(inner) => bind(inner, format, arch)?.negated(),
        Expression::All(parts) => Condition::all(each(parts)?),
        Expression::Any(parts) => Condition::any(each(parts)?),
    })
}

struct Binder<'a> {
    predicate: &'a Predicate,
    format: Option<&'a Format>,
    arch: Option<Arch>,
}

/// A number in a sample, and the field whose names stand for its values.
#[derive(Clone, Copy)]
struct Subject<'a> {
    number: Number,
    field: Option<&'a Field>,
}

impl Subject<'_> {
    fn int(self) -> Int {
        match self.number {
            Number::Field { size, signed, .. } => Int { size, signed },
            Number::Cpu => Int { size: 4, signed: true },
        }
    }
}

impl<'a> Binder<'a> {
    /// As in the kernel, the event's own fields hide `comm` and `cpu`.
    fn bind(&self) -> Result<Condition, FilterError> {
        let Word { at, text: name } = &self.predicate.field;
        if let Some(format) = self.format {
            if let Some(field) = format.field(name) {
                let is_present = field.presence.map(|at| Condition::Test(Test::Present(at as u16)));
                return Ok(Condition::all(
                    is_present.into_iter().chain([self.field(format, field)?]),
                ));
            }
            if let Some(condition) = self.decoded(format).filter(|_| self.predicate.index.is_none())
            {
                return condition;
            }
            if let Some(path) = format.path().filter(|_| name == "path") {
                return self.field(format, path);
            }
        }
        match (name.as_str(), self.predicate.index) {
            ("COMM" | "comm" | "common_comm", None) => self.text(Text::Comm),
            ("CPU" | "cpu" | "common_cpu", None) => {
                self.number(Subject { number: Number::Cpu, field: None })
            }
            _ => Err(FilterError {
                lacks: Some(name.clone()),
                ..FilterError::new(*at, format!("there is no field {name}"))
            }),
        }
    }

    fn error(&self, at: usize, problem: &str) -> FilterError {
        FilterError::new(at, format!("{} {problem}", self.predicate.field.text))
    }

    fn field(&self, format: &Format, field: &'a Field) -> Result<Condition, FilterError> {
        let Predicate { index, operator, operator_at, value, value_at, .. } = self.predicate;
        let place = match (field.kind, *index) {
            (Kind::Text, None) => return self.text(Text::Field(field.clone())),
            (Kind::Integers(int) | Kind::Pointers(int), Some(index))
                if field.shape == Shape::Array =>
            {
                let count = field.size / usize::from(int.size);
                if index >= count {
                    return Err(self.error(*operator_at, &format!("has {count} elements")));
                }
                Some((field.offset + index * usize::from(int.size), int))
            }
            (_, Some(_)) => {
                return Err(self.error(*operator_at, "is not a fixed array of numbers"));
            }
            (_, None) => field.number_at(format.target),
        };
        let Some((Ok(offset), Int { size, signed })) = place.map(|(at, int)| (at.try_into(), int))
        else {
            let problem =
                "is a list; only an element of a fixed one can be compared, as in args[0]";
            return Err(self.error(*operator_at, problem));
        };
        let is_text = *operator == Operator::Glob
            || match value {
                Value::Quoted(_) => true,
                Value::Bare(words) => literal(&words[0].text).is_none(),
                Value::Cpus(_) => false,
            };
        let is_its_data = |other: &&Field| {
            matches!(other.role, Role::String | Role::Descriptor | Role::Struct)
                && other.argument() == Some(&field.name)
        };
        let is_name = |text: &str| {
            format
                .constants(&field.name, self.arch)
                .iter()
                .any(|it| it.0 == text.trim_start_matches('-'))
        };
        let is_constant = matches!(value, Value::Bare(words) if is_name(&words[0].text));
        let place = format
            .call()
            .and_then(|call| call.slots().position(|it| format.fields[it.field] == *field));
        match (format.fields.iter().find(is_its_data).filter(|_| is_text && !is_constant), place) {
            (Some(Field { role: Role::Struct, .. }), Some(place)) => {
                self.text(Text::Decoded(Described {
                    format: format.clone().into(),
                    place,
                    arch: self.arch,
                }))
            }
            (Some(string), _) => self.text(Text::Field(string.clone())),
            _ if is_text && matches!(field.kind, Kind::Pointer(_)) => {
                Err(self.error(*value_at, "is an address, and its samples hold no text for it"))
            }
            _ => {
                let number = Number::Field { offset, size, signed };
                self.number(Subject { number, field: Some(field) })
            }
        }
    }

    /// `syscall` and `errno`, which output shows though no field has those names.
    fn decoded(&self, format: &'a Format) -> Option<Result<Condition, FilterError>> {
        let name = self.predicate.field.text.as_str();
        let decoded = format.decoded().iter().find(|decoded| decoded.name == name)?;
        let field = match name {
            "errno" => format.field("ret")?,
            "syscall" if decoded.needs_task_arch() => format.field("id")?,
            "syscall" => {
                let mut call = Vec::new();
                format.decode(decoded, &[], &mut DecodeContext::default(), &mut call);
                let pattern = self.pattern();
                return Some(
                    pattern.map(|(glob, wanted)| Condition::Always(glob.matches(&call) == wanted)),
                );
            }
            _ => return None,
        };
        if !matches!(self.predicate.operator, Operator::Equal | Operator::NotEqual | Operator::Glob)
        {
            let problem = format!("takes ==, != or ~; its number is {}", field.name);
            return Some(Err(self.error(self.predicate.operator_at, &problem)));
        }
        Some(self.field(format, field))
    }

    /// The value as a pattern, and whether the text is to match it.
    fn pattern(&self) -> Result<(Glob, bool), FilterError> {
        let Predicate { operator, operator_at, value, value_at, .. } = self.predicate;
        let text = match value {
            Value::Quoted(word) => word.text.as_bytes(),
            Value::Bare(words) if words.len() == 1 => words[0].text.as_bytes(),
            _ => return Err(self.error(*value_at, "is compared with one text; put it in quotes")),
        };
        if text.len() > Program::MAX_PATTERN {
            let limit = Program::MAX_PATTERN;
            return Err(FilterError::new(
                *value_at,
                format!("a text is longer than the limit of {limit} bytes"),
            ));
        }
        Ok(match (operator, text) {
            (Operator::Equal, _) => (Glob::literal(text), true),
            (Operator::NotEqual, _) => (Glob::literal(text), false),
            (Operator::Glob, [b'!', rest @ ..]) => (Glob::new(rest), false),
            (Operator::Glob, _) => (Glob::new(text), true),
            _ => return Err(self.error(*operator_at, "is text, which takes ==, != or ~")),
        })
    }

    fn text(&self, subject: Text) -> Result<Condition, FilterError> {
        let (pattern, wanted) = self.pattern()?;
        Ok(negated_unless(wanted, Condition::Test(Test::Text { subject, pattern })))
    }

    fn number(&self, subject: Subject<'_>) -> Result<Condition, FilterError> {
        let Predicate { operator, value, value_at, .. } = self.predicate;
        let (comparison, wanted) = match operator {
            Operator::Equal => (Comparison::Equal, true),
            Operator::NotEqual => (Comparison::Equal, false),
            Operator::Less => (Comparison::Less, true),
            Operator::GreaterOrEqual => (Comparison::Less, false),
            Operator::Greater => (Comparison::Greater, true),
            Operator::LessOrEqual => (Comparison::Greater, false),
            Operator::Bits => (Comparison::SharesBits, true),
            Operator::Glob => return self.named_like(subject),
        };
        let words = match value {
            Value::Quoted(word) => std::slice::from_ref(word),
            Value::Bare(words) => words,
            Value::Cpus(cpus) => return self.among(subject, cpus),
        };
        if let ([_, second, ..], "errno" | "syscall") = (words, self.predicate.field.text.as_str())
        {
            return Err(self.error(second.at, "is no set of flags; join comparisons with ||"));
        }
        let mut value = 0;
        for word in words {
            value |= self.constant(subject, word)?;
        }
        let bits = 8 * u32::from(subject.int().size);
        if bits < 64 && value >> bits != 0 && value as i64 >> (bits - 1) != -1 {
            return Err(self.error(*value_at, &format!("has {bits} bits, too few for this value")));
        }
        let ordered = matches!(comparison, Comparison::Less | Comparison::Greater);
        if ordered && !subject.int().signed && words[0].text.starts_with('-') {
            return Err(self.error(*value_at, "is unsigned, so it is never below zero"));
        }
        if comparison == Comparison::SharesBits && value == 0 && literal(&words[0].text).is_none() {
            let name = words[0].text.escape_debug();
            return Err(FilterError::new(
                *value_at,
                format!("{name} is 0, which has no bits to test"),
            ));
        }
        Ok(negated_unless(wanted, test(subject, comparison, value)))
    }

    fn names(&self, subject: Subject<'_>) -> Vec<(String, u64)> {
        let both = self.format.zip(subject.field);
        both.map(|(format, field)| format.constants(&field.name, self.arch)).unwrap_or_default()
    }

    fn constant(&self, subject: Subject<'_>, Word { at, text }: &Word) -> Result<u64, FilterError> {
        if let Some(number) = literal(text) {
            let is_errno = self.predicate.field.text == "errno"
                && subject.field.is_some_and(|field| field.name == "ret");
            return Ok(if is_errno { number.wrapping_neg() } else { number });
        }
        let (negative, name) = text.strip_prefix('-').map_or((false, &**text), |name| (true, name));
        let names = self.names(subject);
        let find =
            |name: &str| names.iter().find(|(known, _)| known == name).map(|(_, value)| *value);
        let found = find(name).or_else(|| find(signature::call_name(name))).or_else(|| {
            // Any field may hold an error, but only its sign says that one is meant.
            syscall::errno_number(self.arch, name).filter(|_| negative)
        });
        if let Some(value) = found {
            return Ok(if negative && value as i64 > 0 { value.wrapping_neg() } else { value });
        }
        let duration = self.format.and_then(span::duration_field);
        if duration.is_some() && duration == subject.field {
            let duration = units::duration(text).map_err(|cause| FilterError::new(*at, cause))?;
            return Ok(duration.as_nanos() as u64);
        }
        let text = text.escape_debug();
        if names.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(self.error(
                *at,
                &format!("is a whole number of at most 64 bits, which {text} is not"),
            ));
        }
        let hint = did_you_mean(name, names.iter().map(|(known, _)| known.as_str()));
        Err(self.error(*at, &format!("has no value {text} ({}){hint}", listing(&names))))
    }

    /// `~` on a number matches the names of its values.
    fn named_like(&self, subject: Subject<'_>) -> Result<Condition, FilterError> {
        let names = self.names(subject);
        if names.is_empty() {
            return Err(self.error(self.predicate.operator_at, "is a number, and ~ is for text"));
        }
        let (pattern, wanted) = self.pattern()?;
        let matching = names.iter().filter(|(name, _)| pattern.matches(name.as_bytes()));
        let mut values: Vec<u64> = matching.map(|(_, value)| *value).collect();
        if values.is_empty() {
            let problem = format!("has no value with such a name; {}", listing(&names));
            return Err(self.error(self.predicate.value_at, &problem));
        }
        let are_flags = self.format.zip(subject.field).is_some_and(|(format, field)| {
            format
                .tables()
                .iter()
                .any(|table| table.field == field.name && table.delimiter.is_some())
        });
        if are_flags {
            return Err(
                self.error(self.predicate.operator_at, "is a set of flags; test them with &")
            );
        }
        values.sort_unstable_by_key(|&value| value as i64);
        values.dedup();
        Ok(negated_unless(wanted, one_of(subject, &values)))
    }

    /// A number is compared with a list as the set that holds only that number.
    fn among(&self, subject: Subject<'_>, cpus: &[u32]) -> Result<Condition, FilterError> {
        let cpus: Vec<u64> = cpus.iter().map(|&cpu| cpu.into()).collect();
        let equal = if cpus.len() == 1 { one_of(subject, &cpus) } else { Condition::Always(false) };
        match self.predicate.operator {
            Operator::Bits => Ok(one_of(subject, &cpus)),
            Operator::Equal => Ok(equal),
            Operator::NotEqual => Ok(equal.negated()),
            _ => Err(FilterError::new(
                self.predicate.operator_at,
                "a list of CPUs takes &, == or !=",
            )),
        }
    }
}

fn negated_unless(wanted: bool, condition: Condition) -> Condition {
    if wanted { condition } else { condition.negated() }
}

/// As in the kernel, the constant is cast to the subject's type.
fn test(subject: Subject<'_>, comparison: Comparison, value: u64) -> Condition {
    let Int { size, signed } = subject.int();
    let unused = 64 - 8 * u32::from(size);
    let high = value << unused;
    let value = if signed { (high as i64 >> unused) as u64 } else { high >> unused };
    Condition::Test(Test::Number { subject: subject.number, comparison, value })
}

/// Tests for sorted values, with two steps for each run of them.
fn one_of(subject: Subject<'_>, values: &[u64]) -> Condition {
    let runs = values.chunk_by(|low, high| low.checked_add(1) == Some(*high));
    Condition::any(runs.map(|run| match *run {
        [low, .., high] => Condition::all([
            test(subject, Comparison::Less, low).negated(),
            test(subject, Comparison::Greater, high).negated(),
        ]),
        _ => test(subject, Comparison::Equal, run[0]),
    }))
}

/// A number as C writes it: decimal, `0x` for hexadecimal, `0` for octal.
fn literal(text: &str) -> Option<u64> {
    let (negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', _, ..] => (8, &text[1..]),
        _ => (10, text),
    };
    let number = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if negative { (number <= 1 << 63).then(|| number.wrapping_neg()) } else { Some(number) }
}

fn listing(names: &[(String, u64)]) -> String {
    let listed: Vec<_> = names.iter().take(LISTED_NAMES).map(|(name, _)| name.as_str()).collect();
    let more = if names.len() > LISTED_NAMES { ", ..." } else { "" };
    format!("its names are {}{more}", listed.join(", ").escape_debug())
}
