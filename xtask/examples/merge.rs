//! `merge RINGS RECORDS` prints the nanoseconds that a record spends in the time order.
//!
//! Each record comes from a ring chosen at random, so nearly every one changes the leading run.
//! That is the worst case. Every drain holds as many records, whatever the number of rings.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ptrace_live::internal::stream::{Batch, Key, Order};

const RECORD: [u8; 96] = [0; 96];
const DRAIN: u64 = 16_384;

fn main() -> Result<()> {
    let argument = |place| env::args().nth(place).context("usage: merge RINGS RECORDS");
    let (rings, records): (usize, u64) = (argument(1)?.parse()?, argument(2)?.parse()?);

    let (mut order, mut out) = (Order::default(), Batch::default());
    let (mut random, mut released, mut spent) = (1_u64, 0, Duration::ZERO);
    while released < records {
        let mut runs: Vec<Batch> = (0..rings).map(|_| order.new_run()).collect();
        for time in released..released + DRAIN {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            runs[(random >> 33) as usize % rings].push(Key::new(time, 0), &RECORD);
        }
        let start = Instant::now();
        runs.into_iter().for_each(|run| order.add(run));
        let mut finished = false;
        while !finished {
            out.clear();
            finished = order.release(u64::MAX, &mut out);
            for (key, _) in out.iter() {
                ensure!(key.time == released, "record {} came out of order", key.time);
                released += 1;
            }
        }
        spent += start.elapsed();
    }
    println!("{}", spent.as_nanos() as f64 / released as f64);
    Ok(())
}
