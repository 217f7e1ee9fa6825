//! The functions and macros that print formats call.

use super::expr::{Entries, Expr, INT, Node, Operator, Type};
use super::lex::Token::*;
use super::parse::{Parser, Tokens};
use super::{Problem, lex};
use crate::model::tracepoint::Int;

impl<'a> Parser<'a> {
    pub fn call(&mut self, function: &str, arguments: &[Tokens<'a>]) -> Result<Expr, Problem> {
        let target = self.format.target;
        let wide = Int::unsigned(8);
        let key = if function.ends_with("_u64") { wide } else { target.long(false) };
        let text = |node| Expr::new(node, Type::Text);
        match (function, arguments) {
            (
                "__get_str"
                | "__get_rel_str"
                | "__get_dynamic_array"
                | "__get_rel_dynamic_array"
                | "__get_sockaddr"
                | "__get_rel_sockaddr",
                [[Name(field)]],
            ) => self.dynamic(field),
            ("__get_dynamic_array_len" | "__get_rel_dynamic_array_len", [[Name(field)]]) => {
                self.length(field)
            }
            (
                "__get_bitmask" | "__get_rel_bitmask" | "__get_cpumask" | "__get_rel_cpumask",
                [[Name(field)]],
            ) => text(Node::Bitmask(self.dynamic(field)?)),
            ("__print_symbolic" | "__print_symbolic_u64", [value, table @ ..]) => {
                text(Node::Symbolic(self.number(value, key)?, self.entries(table, key)?))
            }
            ("__print_flags" | "__print_flags_u64", [value, delimiter, table @ ..]) => {
                let delimiter = self.string(delimiter)?.unwrap_or_default();
                text(Node::Flags(self.number(value, key)?, delimiter, self.entries(table, key)?))
            }
            ("__print_hex" | "__print_hex_str", [bytes, len]) => {
                let separator = if function == "__print_hex" { " " } else { "" };
                text(Node::Hex(self.array(bytes)?, self.number(len, INT)?, separator))
            }
            ("__print_array", [array, count, size]) => {
                let array = self.array(array)?.retyped(Type::Array(self.element_type(size)?));
                text(Node::Elements(array, self.number(count, INT)?))
            }
            ("__print_dynamic_array", [[Name(field)], size]) => {
                let element = self.element_type(size)?;
                let count = self.length(field)?.binary(
                    Operator::Divide,
                    Expr::number(element.size.into(), INT),
                    target,
                )?;
                text(Node::Elements(self.dynamic(field)?.retyped(Type::Array(element)), count))
            }
            ("__print_ns_to_secs" | "__print_ns_without_secs", [time]) => {
                let operator = if function == "__print_ns_to_secs" {
                    Operator::Divide
                } else {
                    Operator::Remainder
                };
                self.number(time, wide)?.binary(operator, Expr::number(1_000_000_000, wide), target)
            }
            // All text is escaped on its way out.
            ("__trace_print_untrusted_str", [_, string, _]) => self.array(string),
            ("__builtin_expect", [value, _]) => self.whole(value),
            // These choose between two ways to compute one value, the first being for constants.
            ("__builtin_constant_p", [_]) => Ok(Expr::number(0, INT)),
            ("__builtin_choose_expr", [test, _, general])
                if test.contains(&Name("sizeof")) && test.contains(&Name("void")) =>
            {
                self.whole(general)
            }
            ("__fswab16" | "__builtin_bswap16", [value]) => self.swapped(value, 2),
            ("__fswab32" | "__builtin_bswap32", [value]) => self.swapped(value, 4),
            ("__fswab64" | "__builtin_bswap64", [value]) => self.swapped(value, 8),
            _ => Err(format!("it calls the kernel's `{function:.60}`").into()),
        }
    }

    fn dynamic(&self, field: &str) -> Result<Expr, Problem> {
        Expr::new(Node::Field(self.place(field)?), Type::Array(Int::BYTE))
    }

    fn length(&self, field: &str) -> Result<Expr, Problem> {
        Expr::new(Node::Length(self.place(field)?), Type::Number(Int::unsigned(4)))
    }

    fn number(&mut self, tokens: Tokens<'a>, int: Int) -> Result<Expr, Problem> {
        self.whole(tokens)?.cast(int, self.format.target)
    }

    fn swapped(&mut self, tokens: Tokens<'a>, size: u8) -> Result<Expr, Problem> {
        let int = Int::unsigned(size);
        Expr::new(Node::SwapBytes(self.number(tokens, int)?), Type::Number(int))
    }

    fn array(&mut self, tokens: Tokens<'a>) -> Result<Expr, Problem> {
        self.whole(tokens).and_then(|array| array.element().map(|_| array))
    }

    fn element_type(&mut self, size: Tokens<'a>) -> Result<Int, Problem> {
        match self.whole(size)?.constant() {
            Some(size @ (1 | 2 | 4 | 8)) => Ok(Int::unsigned(size as u8)),
            _ => Err("an array's elements are not of 1, 2, 4 or 8 bytes".into()),
        }
    }

    /// `None` for a null pointer.
    fn string(&mut self, tokens: Tokens<'a>) -> Result<Option<Vec<u8>>, Problem> {
        match &*self.whole(tokens)?.node {
            Node::Literal(text) => Ok(Some(text.clone())),
            Node::Number(0) => Ok(None),
            _ => Err("a name in a table is not a string".into()),
        }
    }

    /// A table ends at its first entry that has no name.
    fn entries(&mut self, table: &[Tokens<'a>], key: Int) -> Result<Entries, Problem> {
        let mut entries = Vec::new();
        for entry in table.iter().filter(|entry| !entry.is_empty()) {
            let [Mark("{"), inside @ .., Mark("}")] = entry else {
                return Err("an entry of a table is not in braces".into());
            };
            let [number, name] = lex::split(inside, ",")[..] else { break };
            let Some(name) = self.string(name)? else { break };
            entries.push((
                self.number(number, key)?.constant().ok_or("a table is not constant")?,
                name,
            ));
        }
        Ok(entries)
    }
}
