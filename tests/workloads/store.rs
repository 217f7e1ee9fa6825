//! Strings, structs and generics, for probes.

use std::hint::black_box;

pub struct Order {
    id: u32,
    city: String,
    pair: (u8, i64),
}

#[inline(never)]
fn place(order: &Order, note: &str, count: i16) -> u32 {
    black_box((black_box(order).city.len(), order.pair, note, count));
    order.id
}

#[inline(never)]
fn show<T>(value: T) {
    black_box(value);
}

fn main() {
    let order = Order { id: 7, city: "Oslo".into(), pair: (1, -2) };
    black_box(place(black_box(&order), black_box(&"hello there"[..5]), black_box(-3)));
    show(black_box(4_u8));
    show(black_box(-5_i64));
}
