"""Spends its time in outer > inner."""


def inner(value: int) -> int:
    for _ in range(100_000):
        value = value * 31 & 0xFFFFF
    return value


def outer() -> None:
    for turn in range(100):
        inner(turn)


outer()
