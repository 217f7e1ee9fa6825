//! For each line of stdin, panics through `work` and prints what became of that.

use std::hint::black_box;
use std::panic;

#[inline(never)]
fn check(n: i64) -> i64 {
    assert!(n % 10 != 3);
    n
}

#[inline(never)]
#[unsafe(no_mangle)]
pub fn work(n: i64) -> i64 {
    2 * check(black_box(n))
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    for _ in std::io::stdin().lines() {
        let results = (0..20).map(|n| panic::catch_unwind(|| work(black_box(n))).unwrap_or(-1));
        println!("sum {}", results.sum::<i64>());
    }
    std::process::exit(7);
}
