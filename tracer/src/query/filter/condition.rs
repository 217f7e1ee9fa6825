//! Tests joined by logic, and their layout as the steps of a [`Program`].

use super::{FilterStep, Next, Program, Test};
use crate::model::tracepoint::Target;

/// Made by its functions, it has [`Always`](Self::Always) only at its root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Always(bool),
    Test(Test),
    Not(Box<Self>),
    /// Not empty.
    All(Vec<Self>),
}

impl Condition {
    pub fn negated(self) -> Self {
        match self {
            Self::Always(holds) => Self::Always(!holds),
            Self::Not(inner) => *inner,
            _ => Self::Not(Box::new(self)),
        }
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Always(true) => {}
                Self::Always(false) => return part,
                _ => kept.push(part),
            }
        }
        if kept.is_empty() { Self::Always(true) } else { Self::All(kept) }
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::all(parts.into_iter().map(Self::negated)).negated()
    }

    pub fn tests(&self) -> usize {
        match self {
            Self::Always(_) => 0,
            Self::Test(_) => 1,
            Self::Not(inner) => inner.tests(),
            Self::All(parts) => parts.iter().map(Self::tests).sum(),
        }
    }

    /// One step for each test, in their order. There must be from 1 to [`Program::MAX_STEPS`].
    pub fn program(&self, target: Target) -> Program {
        let mut steps = Vec::new();
        self.lay_out(Next::Keep, Next::Drop, &mut steps);
        Program { steps, target }
    }

    fn lay_out(&self, on_true: Next, on_false: Next, steps: &mut Vec<FilterStep>) {
        match self {
            Self::Always(_) => {}
            Self::Test(test) => steps.push(FilterStep { test: test.clone(), on_true, on_false }),
            Self::Not(inner) => inner.lay_out(on_false, on_true, steps),
            Self::All(parts) => {
                for (at, part) in parts.iter().enumerate() {
                    let following = Next::Step((steps.len() + part.tests()) as u8);
                    let is_last = at + 1 == parts.len();
                    part.lay_out(if is_last { on_true } else { following }, on_false, steps);
                }
            }
        }
    }
}
