//! Lists of CPUs, as sysfs and `-C` write them.

use std::fs;

use anyhow::{Context, Result};

use crate::text::list;

/// One more than the highest CPU number that a list may hold: the kernel's own limit.
pub const MAX_CPUS: u32 = 8192;

/// Parses `0,2-5` into sorted, distinct numbers. An empty list is valid.
pub fn parse_list(text: &str) -> Result<Vec<u32>, String> {
    let number = |text: &str| match text.trim().parse() {
        Ok(cpu) if cpu < MAX_CPUS => Ok(cpu),
        _ => Err(format!("'{text}' is not a CPU number from 0 to {}", MAX_CPUS - 1)),
    };
    let mut cpus = std::collections::BTreeSet::new();
    let ranges = if text.trim().is_empty() { Vec::new() } else { list::ranges(text, &['-'])? };
    for range in ranges {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (number(first)?, number(last)?);
        if first > last {
            return Err(format!("the CPU range '{range}' runs backwards"));
        }
        cpus.extend(first..=last);
    }
    Ok(cpus.into_iter().collect())
}

fn from_sysfs(name: &str) -> Result<Vec<u32>> {
    let path = format!("/sys/devices/system/cpu/{name}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    parse_list(&text).map_err(anyhow::Error::msg).with_context(|| format!("cannot parse {path}"))
}

pub fn online() -> Result<Vec<u32>> {
    from_sysfs("online")
}

/// The CPUs that are in the machine, online or not.
pub fn present() -> Result<Vec<u32>> {
    from_sysfs("present")
}

/// The CPUs that could ever be online.
pub fn possible() -> Result<Vec<u32>> {
    from_sysfs("possible")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists() {
        assert_eq!(parse_list("5,0-2,1\n").unwrap(), [0, 1, 2, 5]);
        assert_eq!(parse_list("\n").unwrap(), [0_u32; 0]);
        for bad in ["2-1", "x", "0,,1", "0-99999999", "-1"] {
            assert!(parse_list(bad).is_err(), "{bad}");
        }
    }
}
