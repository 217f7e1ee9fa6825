//! An expression with its names resolved, ready to be evaluated again and again.

use anyhow::{Context, Result, bail, ensure};

use super::expression::{Expression, Operator};
use super::{Definition, Metrics, Setting, literals};
use crate::event::{Catalog, EventSpec, Tool};

/// How deep expressions may lie in one another, counted through the metrics that they name.
const MAX_DEPTH: usize = 256;

/// A value that a formula needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// The sum of the counts of these events, by their places in a list. No scale applies to them.
    Events(Vec<usize>),
    /// In seconds.
    Time(Tool),
}

/// A number, or the result of an earlier step.
#[derive(Clone, Copy, Debug)]
enum Operand {
    Constant(f64),
    Step(usize),
}

#[derive(Clone, Debug)]
enum Operation {
    Input(Input),
    Apply(Operator, Operand, Operand),
    Choose([Operand; 3]),
}

/// NaN stands for a value that is not known.
fn apply(operator: Operator, left: f64, right: f64) -> f64 {
    let truth = |value: f64| (!value.is_nan()).then_some(value != 0.0);
    let either_is = |wanted| truth(left) == Some(wanted) || truth(right) == Some(wanted);
    match operator {
        Operator::Or if either_is(true) => 1.0,
        Operator::And if either_is(false) => 0.0,
        Operator::Ratio if right == 0.0 => 0.0,
        _ if left.is_nan() || right.is_nan() => f64::NAN,
        Operator::Or => 0.0,
        Operator::And => 1.0,
        Operator::Xor => (truth(left) != truth(right)).into(),
        Operator::Less => (left < right).into(),
        Operator::Greater => (left > right).into(),
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide if right == 0.0 => f64::NAN,
        Operator::Divide | Operator::Ratio => left / right,
        Operator::Remainder => left.trunc() % right.trunc(),
        Operator::Min => left.min(right),
        Operator::Max => left.max(right),
    }
}

#[derive(Clone, Debug)]
pub struct Formula {
    steps: Vec<Operation>,
    result: Operand,
}

impl Formula {
    /// `None` if it divides by zero, or depends on an input that is not known.
    pub fn evaluate(&self, mut input: impl FnMut(&Input) -> Option<f64>) -> Option<f64> {
        let mut values = Vec::with_capacity(self.steps.len());
        let get = |values: &[f64], operand| match operand {
            Operand::Constant(value) => value,
            Operand::Step(step) => values[step],
        };
        for step in &self.steps {
            values.push(match *step {
                Operation::Input(ref wanted) => input(wanted).unwrap_or(f64::NAN),
                Operation::Apply(operator, left, right) => {
                    apply(operator, get(&values, left), get(&values, right))
                }
                Operation::Choose([condition, yes, no]) => match get(&values, condition) {
                    unknown if unknown.is_nan() => unknown,
                    0.0 => get(&values, no),
                    _ => get(&values, yes),
                },
            });
        }
        Some(get(&values, self.result)).filter(|value| value.is_finite())
    }

    /// The places of the events that it needs.
    pub fn events(&self) -> impl Iterator<Item = usize> {
        let lists = self.steps.iter().filter_map(|step| match step {
            Operation::Input(Input::Events(events)) => Some(events),
            _ => None,
        });
        lists.flatten().copied()
    }

    /// Moves each event from its place to `places[place]`.
    pub(super) fn relocate(&mut self, places: &[usize]) {
        for step in &mut self.steps {
            if let Operation::Input(Input::Events(events)) = step {
                events.iter_mut().for_each(|event| *event = places[*event]);
            }
        }
    }
}

/// Makes the formulas of one metric. A branch that a fact about the machine rules out is never
/// looked at, so its events need not exist.
pub(super) struct Compiler<'a> {
    catalog: &'a Catalog,
    metrics: &'a Metrics,
    setting: Setting,
    /// The events that the formulas so far refer to.
    pub events: Vec<EventSpec>,
    steps: Vec<Operation>,
    /// The metrics that are compiled, or with `None` are being compiled.
    known: Vec<(&'a Definition, Option<Operand>)>,
    depth: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(catalog: &'a Catalog, metrics: &'a Metrics, setting: Setting) -> Self {
        let (events, steps, known) = Default::default();
        Self { catalog, metrics, setting, events, steps, known, depth: 0 }
    }

    pub fn value(&mut self, definition: &'a Definition) -> Result<Formula> {
        let result = self.metric(definition)?;
        Ok(Formula { steps: self.steps.clone(), result })
    }

    /// Must come last. If it fails, it adds no events.
    pub fn threshold(&mut self, threshold: &Expression) -> Option<Formula> {
        let events = self.events.len();
        let result = self.compile(threshold).inspect_err(|_| self.events.truncate(events)).ok()?;
        Some(Formula { steps: self.steps.clone(), result })
    }

    fn push(&mut self, step: Operation) -> Operand {
        self.steps.push(step);
        Operand::Step(self.steps.len() - 1)
    }

    fn metric(&mut self, definition: &'a Definition) -> Result<Operand> {
        if let Some((_, result)) = self.known.iter().find(|it| std::ptr::eq(it.0, definition)) {
            return result.with_context(|| format!("{} is defined by itself", definition.name));
        }
        let place = self.known.len();
        self.known.push((definition, None));
        let result = self.compile(&definition.parse()?)?;
        self.known[place].1 = Some(result);
        Ok(result)
    }

    fn specs(&self, event: &str) -> Result<Vec<EventSpec>> {
        let mut specs = self.catalog.parse_counters(event)?;
        if let Some(reason) = specs.iter().find_map(|spec| spec.unavailable.as_ref()) {
            bail!("event '{event}': {reason}");
        }
        if specs.iter().any(|spec| spec.pmu.is_some() && spec.pmu == self.setting.pmu) {
            specs.retain(|spec| spec.pmu == self.setting.pmu);
        }
        Ok(specs)
    }

    fn name(&mut self, name: &str) -> Result<Operand> {
        let metric = self.metrics.referred_to(name, self.setting.pmu.as_deref());
        let current = self.known.iter().rfind(|(_, result)| result.is_none()).map(|it| it.0);
        // A metric may have the name of the event that it is made from.
        let is_own_event = |metric: &&Definition| {
            current.is_some_and(|it| std::ptr::eq(it, *metric)) && self.specs(name).is_ok()
        };
        if let Some(metric) = metric.filter(|metric| !is_own_event(metric)) {
            return self.metric(metric);
        }
        let specs = self.specs(name)?;
        if let Some(tool) = specs.iter().find_map(|spec| spec.tool) {
            return Ok(self.push(Operation::Input(Input::Time(tool))));
        }
        let place = |spec: EventSpec| {
            self.events.iter().position(|known| known.counts_as(&spec)).unwrap_or_else(|| {
                self.events.push(spec);
                self.events.len() - 1
            })
        };
        let places = specs.into_iter().map(place).collect();
        Ok(self.push(Operation::Input(Input::Events(places))))
    }

    fn compile(&mut self, expression: &Expression) -> Result<Operand> {
        ensure!(self.depth < MAX_DEPTH, "its metrics are nested more than {MAX_DEPTH} deep");
        self.depth += 1;
        let result = match expression {
            Expression::Number(value) => Operand::Constant(*value),
            Expression::Name(name) => self.name(name)?,
            Expression::Literal(name) => {
                Operand::Constant(literals::value(name, self.catalog, &self.setting)?)
            }
            Expression::Chain(first, others) => self.chain(first, others)?,
            Expression::If(parts) => match self.compile(&parts[0])? {
                Operand::Constant(0.0) => self.compile(&parts[2])?,
                Operand::Constant(known) if !known.is_nan() => self.compile(&parts[1])?,
                condition => {
                    let operands = [condition, self.compile(&parts[1])?, self.compile(&parts[2])?];
                    self.push(Operation::Choose(operands))
                }
            },
            Expression::HasEvent(event) => Operand::Constant(self.specs(event).is_ok().into()),
            Expression::SourceCount(event) => Operand::Constant(self.specs(event)?.len() as f64),
            Expression::IsCpu(pattern) => {
                let id = self.catalog.pmus()?.cpuid.as_ref();
                Operand::Constant(id.is_some_and(|id| id.matches(pattern)).into())
            }
        };
        self.depth -= 1;
        Ok(result)
    }

    fn chain(&mut self, first: &Expression, others: &[(Operator, Expression)]) -> Result<Operand> {
        let mut result = self.compile(first)?;
        for (operator, next) in others {
            result = match (result, self.compile(next)?) {
                (Operand::Constant(left), Operand::Constant(right)) => {
                    Operand::Constant(apply(*operator, left, right))
                }
                (left, right) => self.push(Operation::Apply(*operator, left, right)),
            };
        }
        Ok(result)
    }
}
