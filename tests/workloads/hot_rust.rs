//! The chain of hot.c.

use std::hint::black_box;

#[inline(always)]
fn mix(mut value: u64) -> u64 {
    let mut round = 0;
    while round < 1_000_000 {
        value = value * 31 ^ value >> 7;
        round += 1;
    }
    value
}

#[inline(never)]
fn inner(value: u64) -> u64 {
    mix(value) + 1
}

#[inline(always)]
fn middle(value: u64) -> u64 {
    inner(value) + 1
}

#[inline(never)]
fn outer(mut value: u64) -> u64 {
    for _ in 0..300 {
        value = middle(value);
    }
    value
}

fn main() {
    black_box(outer(black_box(1)));
}
