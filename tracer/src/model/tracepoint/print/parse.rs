//! C expressions, from tokens to a typed tree.

use super::Problem;
use super::expr::{Expr, INT, Node, Operator, Type};
use super::lex::Token::*;
use super::lex::{self, Token};
use crate::model::tracepoint::{Format, Int};

/// How deep brackets and operators may nest. The kernel's deepest have about 20 levels.
const MAX_DEPTH: usize = 64;
const MAX_VARIABLES: usize = 64;
const MAX_LITERAL: usize = 1024;

pub type Tokens<'a> = &'a [Token<'a>];

pub struct Parser<'a> {
    pub format: &'a Format,
    rest: Tokens<'a>,
    depth: usize,
    /// Those of the enclosing `({ … })`, the innermost last.
    variables: Vec<(&'a str, Expr)>,
}

/// Each mark with its precedence. `&&` and `||` have no operator of their own.
fn binary_operator(mark: &str) -> Option<(u8, Option<Operator>)> {
    use Operator::*;
    let (precedence, operator) = match mark {
        "||" => return Some((1, None)),
        "&&" => return Some((2, None)),
        "|" => (3, Or),
        "^" => (4, Xor),
        "&" => (5, And),
        "==" => (6, Equal),
        "!=" => (6, NotEqual),
        "<" => (7, Less),
        "<=" => (7, LessOrEqual),
        ">" => (7, Greater),
        ">=" => (7, GreaterOrEqual),
        "<<" => (8, ShiftLeft),
        ">>" => (8, ShiftRight),
        "+" => (9, Add),
        "-" => (9, Subtract),
        "*" => (10, Multiply),
        "/" => (10, Divide),
        "%" => (10, Remainder),
        _ => return None,
    };
    Some((precedence, Some(operator)))
}

fn unexpected(token: Option<&Token<'_>>) -> Problem {
    match token {
        Some(Name(text) | Number(text) | Char(text) | String(text) | Mark(text)) => {
            format!("unexpected `{text:.40}`").into()
        }
        None => "an argument ends early".into(),
    }
}

impl<'a> Parser<'a> {
    pub fn new(format: &'a Format) -> Self {
        Self { format, rest: &[], depth: 0, variables: Vec::new() }
    }

    /// The expression that these tokens are, all of them.
    pub fn whole(&mut self, tokens: Tokens<'a>) -> Result<Expr, Problem> {
        let after = std::mem::replace(&mut self.rest, tokens);
        let expr = self.nested(Self::conditional);
        let left_over = std::mem::replace(&mut self.rest, after);
        if expr.is_ok() && !left_over.is_empty() {
            Err(unexpected(left_over.first()))
        } else {
            expr
        }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Expr, Problem>) -> Result<Expr, Problem> {
        if self.depth == MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH} levels").into());
        }
        self.depth += 1;
        let expr = parse(self);
        self.depth -= 1;
        expr
    }

    fn eat(&mut self, mark: &str) -> bool {
        let found = self.rest.first() == Some(&Mark(mark));
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    /// The tokens up to the partner of a bracket that was just taken.
    fn enclosed(&mut self) -> Result<Tokens<'a>, Problem> {
        let end = lex::find_outside(self.rest, |mark| matches!(mark, ")" | "]" | "}"));
        let (inside, after) = self.rest.split_at(end.ok_or("a bracket is not closed")?);
        self.rest = &after[1..];
        Ok(inside)
    }

    fn conditional(&mut self) -> Result<Expr, Problem> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let yes = if self.rest.first() == Some(&Mark(":")) {
            condition.clone()
        } else {
            self.nested(Self::conditional)?
        };
        if !self.eat(":") {
            return Err(unexpected(self.rest.first()));
        }
        condition.choose(yes, self.nested(Self::conditional)?, self.format.target)
    }

    fn binary(&mut self, above: u8) -> Result<Expr, Problem> {
        let target = self.format.target;
        let mut left = self.unary()?;
        while let [Mark(mark), rest @ ..] = self.rest
            && let Some((precedence, operator)) =
                binary_operator(mark).filter(|(precedence, _)| *precedence > above)
        {
            self.rest = rest;
            let right = self.binary(precedence)?;
            left = match operator {
                Some(operator) => left.binary(operator, right, target),
                None if *mark == "&&" => {
                    left.choose(right.truth(target)?, Expr::number(0, INT), target)
                }
                None => left.choose(Expr::number(1, INT), right.truth(target)?, target),
            }?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expr, Problem> {
        let target = self.format.target;
        let [Mark(mark @ ("-" | "+" | "~" | "!" | "*" | "&")), rest @ ..] = self.rest else {
            return self.cast_or_postfix();
        };
        self.rest = rest;
        let operand = self.nested(Self::unary)?;
        let int = |number: i64| Expr::number(number as u64, INT);
        match (*mark, operand.ty, &*operand.node) {
            ("-", ..) => int(0).binary(Operator::Subtract, operand, target),
            ("~", ..) => int(-1).binary(Operator::Xor, operand, target),
            ("!", ..) => operand.truth(target)?.binary(Operator::Equal, int(0), target),
            ("*", ..) => first(operand),
            ("&", Type::Number(_) | Type::Pointer, Node::Field(_)) => {
                Ok(operand.retyped(Type::Array(operand.int(target)?)))
            }
            ("&", _, Node::First(array)) => Ok(array.clone()),
            ("&", Type::Array(_), _) | ("+", ..) => Ok(operand),
            _ => Err("it takes an address".into()),
        }
    }

    fn cast_or_postfix(&mut self) -> Result<Expr, Problem> {
        if let [Mark("("), rest @ ..] = self.rest {
            let len = rest.iter().take_while(|token| matches!(token, Name(_) | Mark("*"))).count();
            if let (name, [Mark(")"), rest @ ..]) = rest.split_at(len)
                && self.is_type(name, rest.first())
            {
                self.rest = rest;
                let operand = self.nested(Self::unary)?;
                return self.cast(name, operand);
            }
        }
        let mut expr = self.primary()?;
        while self.eat("[") {
            let index = self.enclosed()?;
            expr = first(expr.binary(Operator::Add, self.whole(index)?, self.format.target)?)?;
        }
        Ok(expr)
    }

    /// Typedefs are not declared, so one is known by the operand that follows its brackets.
    fn is_type(&self, name: Tokens<'_>, next: Option<&Token<'_>>) -> bool {
        match name {
            [Name(word)] => {
                word.ends_with("_t")
                    || self.int_type(name).is_some()
                    || matches!(next, Some(Name(_) | Number(_) | Char(_) | Mark("(" | "~" | "!")))
            }
            [Name(_), Name(_), ..] | [Name(_), .., Mark("*")] => true,
            _ => false,
        }
    }

    /// A typedef that is not part of the ABI may still be the type of one of the format's fields.
    fn int_type(&self, name: Tokens<'_>) -> Option<Int> {
        let words =
            name.iter().map(|token| if let Name(word) | Mark(word) = token { *word } else { "?" });
        let name = words.collect::<Vec<_>>().join(" ");
        let of_field = || {
            let field = self.format.fields.iter().find(|field| field.c_type == name)?;
            field.slot().filter(|_| !self.format.is_syscall())
        };
        Int::named(&name, self.format.target).or_else(of_field)
    }

    fn cast(&self, name: Tokens<'_>, operand: Expr) -> Result<Expr, Problem> {
        let target = self.format.target;
        match (name, operand.ty) {
            ([element @ .., Mark("*")], Type::Array(_)) => {
                Ok(operand.retyped(Type::Array(self.int_type(element).unwrap_or(Int::BYTE))))
            }
            ([.., Mark("*")], Type::Text) => Ok(operand),
            ([.., Mark("*")], _) => {
                Ok(operand.cast(target.long(false), target)?.retyped(Type::Pointer))
            }
            ([Name("bool" | "_Bool")], _) => operand.truth(target),
            // Such casts mark a constant as a `gfp_t` or the like, and do not change it.
            _ => match self.int_type(name) {
                Some(int) => operand.cast(int, target),
                None => Ok(operand),
            },
        }
    }

    fn primary(&mut self) -> Result<Expr, Problem> {
        let (expr, rest) = match self.rest {
            [Name("REC"), Mark("->"), Name("ent"), Mark("."), Name(name), rest @ ..] => {
                (self.field(&format!("common_{name}")), rest)
            }
            [Name("REC"), Mark("->"), Name(name), rest @ ..]
            | [Mark("("), Name("REC"), Mark(")"), Mark("->"), Name(name), rest @ ..] => {
                (self.field(name), rest)
            }
            [Mark("("), rest @ ..] => {
                self.rest = rest;
                return match self.enclosed()? {
                    [Mark("{"), statements @ .., Mark("}")] => self.block(statements),
                    inside => self.whole(inside),
                };
            }
            [Name(function), Mark("("), rest @ ..] => {
                self.rest = rest;
                let inside = self.enclosed()?;
                return match *function {
                    "sizeof" => self.size_of(inside),
                    _ => self.call(function, &lex::split(inside, ",")),
                };
            }
            [Name(name), rest @ ..] => (self.name(name), rest),
            [Number(text), rest @ ..] => {
                (self.integer(text).ok_or_else(|| unexpected(self.rest.first())), rest)
            }
            [Char(text), rest @ ..] => {
                let mut bytes = Vec::new();
                lex::unescape(text, &mut bytes);
                (Ok(Expr::number(bytes.first().copied().unwrap_or(0).into(), INT)), rest)
            }
            [String(_), ..] => return self.literal(),
            _ => return Err(unexpected(self.rest.first())),
        };
        self.rest = rest;
        expr
    }

    pub fn place(&self, name: &str) -> Result<usize, Problem> {
        let place = self.format.fields.iter().position(|field| field.name == name);
        place.ok_or_else(|| format!("there is no field `{name:.40}`").into())
    }

    fn field(&self, name: &str) -> Result<Expr, Problem> {
        let at = self.place(name)?;
        let field = &self.format.fields[at];
        let ty = match field.slot() {
            Some(_) if field.c_type.contains('*') => Type::Pointer,
            Some(slot) => Type::Number(slot),
            None => Type::Array(field.element(self.format.target)),
        };
        Expr::new(Node::Field(at), ty)
    }

    fn name(&self, name: &str) -> Result<Expr, Problem> {
        match (self.variables.iter().rfind(|(variable, _)| *variable == name), name) {
            (Some((_, value)), _) => Ok(value.clone()),
            (None, "true") => Ok(Expr::number(1, INT)),
            (None, "false" | "NULL") => Ok(Expr::number(0, INT)),
            (None, _) => Err(format!("the value of `{name:.60}` is not known").into()),
        }
    }

    fn integer(&self, text: &str) -> Option<Expr> {
        let text = text.to_ascii_lowercase();
        let (digits, suffix) = text.split_at(text.trim_end_matches(['u', 'l']).len());
        let (digits, radix) = match digits.as_bytes() {
            [b'0', b'x', ..] => (&digits[2..], 16),
            [b'0', b'b', ..] => (&digits[2..], 2),
            [b'0', ..] => (digits, 8),
            _ => (digits, 10),
        };
        let number = u64::from_str_radix(digits, radix).ok()?;
        let least = [4, self.format.target.long(true).size, 8][suffix.matches('l').count().min(2)];
        let unsigned = suffix.contains('u');
        let fits = |int: &Int| {
            let allowed = if int.signed { !unsigned } else { unsigned || radix != 10 };
            allowed && int.size >= least && number >> (8 * int.size - u8::from(int.signed) - 1) <= 1
        };
        let int = [INT, Int::unsigned(4), Int::signed(8)].into_iter().find(fits);
        Some(Expr::number(number, int.unwrap_or(Int::unsigned(8))))
    }

    fn literal(&mut self) -> Result<Expr, Problem> {
        let mut bytes = Vec::new();
        while let [String(text), rest @ ..] = self.rest {
            lex::unescape(text, &mut bytes);
            self.rest = rest;
        }
        if bytes.len() > MAX_LITERAL {
            return Err(format!("a string is longer than {MAX_LITERAL} bytes").into());
        }
        Expr::new(Node::Literal(bytes), Type::Array(Int::BYTE))
    }

    fn size_of(&mut self, inside: Tokens<'a>) -> Result<Expr, Problem> {
        let target = self.format.target;
        let size = match self.int_type(inside).filter(|_| self.is_type(inside, None)) {
            Some(int) => int.size.into(),
            None => {
                let operand = self.whole(inside)?;
                match (&*operand.node, operand.ty) {
                    (Node::Field(at), Type::Array(_)) => self.format.fields[*at].size,
                    _ => operand.int(target)?.size.into(),
                }
            }
        };
        Ok(Expr::number(size as u64, target.long(false)))
    }

    /// `({ declarations; value; })`, which is what `min` and other macros expand to.
    fn block(&mut self, statements: Tokens<'a>) -> Result<Expr, Problem> {
        let statements = lex::split(statements, ";");
        let (value, declarations) = statements.split_last().ok_or("a block is empty")?;
        let outer = self.variables.len();
        let declared = declarations.iter().try_for_each(|statement| self.declare(statement));
        let value = declared.and_then(|()| self.whole(value));
        self.variables.truncate(outer);
        value
    }

    fn declare(&mut self, statement: Tokens<'a>) -> Result<(), Problem> {
        let asserts = |token: &Token<'_>| matches!(token, Name(name) if *name == "_Static_assert" || name.starts_with("__compiletime_assert"));
        let (left, value) = match lex::find_outside(statement, |mark| mark == "=") {
            Some(at) => (&statement[..at], &statement[at + 1..]),
            None if statement.is_empty() || statement.iter().any(asserts) => return Ok(()),
            None => (statement, &[][..]),
        };
        let ([c_type @ .., Name(name)], [_, ..], 2.., ..MAX_VARIABLES) =
            (left, value, left.len(), self.variables.len())
        else {
            return Err("it runs C statements".into());
        };
        let value = self.whole(value)?;
        let value = if self.is_type(c_type, None) { self.cast(c_type, value)? } else { value };
        self.variables.push((name, value));
        Ok(())
    }
}

fn first(array: Expr) -> Result<Expr, Problem> {
    let element = array.element()?;
    Expr::new(Node::First(array), Type::Number(element))
}
