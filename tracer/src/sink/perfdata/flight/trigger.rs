//! What `--trigger` takes.

use std::str::FromStr;

/// `EVENT[:EXPR]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub event: String,
    pub filter: Option<String>,
}

impl FromStr for Trigger {
    type Err = String;

    /// Events have colons too, so the expression starts at the last one before an operator.
    fn from_str(text: &str) -> Result<Self, String> {
        let operators = text.match_indices(['=', '<', '>', '~', '&', '!', '(']);
        let mut colons = operators.filter_map(|(at, _)| {
            let colon = text[..at].rfind(':')?;
            // This operator is in an event's `/terms/`.
            (!text[colon..at].contains('/')).then_some(colon)
        });
        let (event, filter) = match colons.next() {
            Some(colon) => (&text[..colon], Some(text[colon + 1..].to_owned())),
            None => (text, None),
        };
        if event.trim().is_empty() {
            return Err("expected an event, as in 'syscalls:sys_exit_openat:ret < 0'".into());
        }
        Ok(Self { event: event.trim().into(), filter })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_splits_where_its_expression_starts() {
        let cases = [
            ("sched:sched_switch", None),
            ("cpu-clock:u", None),
            ("cpu/event=0x3c/", None),
            ("sched:sched_switch/period=9/", Some("prev_pid==1")),
            ("syscalls:sys_exit_openat", Some("ret < 0")),
            ("page-faults", Some(r#"comm ~ "a:b=*""#)),
            ("uprobe:/bin/x:f", Some("!(arg1 & 3)")),
        ];
        for (event, filter) in cases {
            let text = filter.map_or(event.into(), |filter| format!("{event}:{filter}"));
            let expected = Trigger { event: event.into(), filter: filter.map(str::to_owned) };
            assert_eq!(text.parse(), Ok(expected));
        }
        assert!(":ret < 0".parse::<Trigger>().is_err());
    }
}
