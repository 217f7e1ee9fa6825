//! The parts of a sample that few events have.

use crate::model::record::Registers;
use crate::resolve::extras::{Scalar, Visitor};
use crate::sink::print::buffer::{Buffer, NUMBER};

impl Visitor for Buffer {
    #[inline(always)]
    fn scalar(&mut self, name: &'static str, value: Scalar<'_>) {
        match value {
            Scalar::Number(number) => self.number(name, number),
            Scalar::Address(address) => self.address(name, address),
            Scalar::Flag(flag) => flag.into_iter().for_each(|flag| self.flag(name, flag)),
            Scalar::Text(text) => self.string(name, text),
        }
    }

    fn list<'a, T, const N: usize>(
        &mut self,
        name: &'static str,
        items: Option<impl Iterator<Item = T>>,
        members: impl Fn(T) -> [(&'static str, Scalar<'a>); N],
    ) {
        let Some(items) = items else { return };
        self.key(name);
        let list = self.len();
        for item in items {
            self.push(b",");
            let object = self.len();
            members(item).into_iter().for_each(|(name, value)| self.scalar(name, value));
            self.close(object, *b"{}");
        }
        self.close(list, *b"[]");
    }

    fn registers(&mut self, name: &'static str, _: u64, registers: Option<Registers<'_>>) {
        let Some(registers) = registers else { return };
        self.key(name);
        let start = self.len();
        for (number, value) in registers.iter() {
            write!(self, ",\"{number}\":");
            self.pen::<NUMBER>().address(value);
        }
        self.close(start, *b"{}");
    }
}
