"""Random filters, within what the kernel and ptrace-live are meant to agree on."""

import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

SEED = int(os.environ.get("PTRACE_LIVE_SEED", 1))

NAMES = ["a", "ab", "abc", "abcabc", "b-c", "cab", "a*c", "[b]", "x y", "fifteen-letters"]
NUMBERS = [0, 1, 2, 7, 255, 256, 1000, 1001, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1]


@dataclass
class Fields:
    numbers: Mapping[str, Sequence[int]]
    """Each with the values to compare it with."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Each with what its values have before one of `NAMES`."""

    def __or__(self, other: "Fields") -> "Fields":
        return Fields({**self.numbers, **other.numbers}, {**self.texts, **other.texts})


class Filters:
    def __init__(self, pids: Sequence[int]) -> None:
        self.random = random.Random(SEED)
        self.common = Fields({"common_pid": pids, "CPU": [0, 1]}, {"COMM": ""})

    def number(self, fields: Fields) -> str:
        name, values = self.random.choice(list(fields.numbers.items()))
        # The kernel has no `&` for the CPU.
        operator = self.random.choice(["==", "!=", "<", "<=", ">", ">="] + ["&"] * (name != "CPU"))
        value = self.random.choice(values)
        digits = self.random.choice(["{}", "{:#x}", "0{:o}" if abs(value) < 2**60 else "{}"])
        space = self.random.choice(["", " "])
        return space.join([name, operator, "-" * (value < 0) + digits.format(abs(value))])

    def text(self, fields: Fields) -> str:
        name, folder = self.random.choice(list(fields.texts.items()))
        operator = self.random.choice(["==", "!=", "~", "~", "~"])
        text = folder + self.random.choice(NAMES)
        if operator == "~":
            pieces = ["a", "b", "c", "ab", "*", "*", "?", "[a-b]", "[!a]", "\\*", "-"]
            text = "".join(self.random.choices(pieces, k=self.random.randint(1, 3)))
            text = self.random.choice([folder, "*"]) + text + self.random.choice(["", "*"])
            if not folder and text.startswith("*"):
                # The kernel looks for a suffix at the end of a fixed array, past the text's NUL.
                text = "?" + text
            text = self.random.choice(["", "", "!"]) + text
        quote = self.random.choice("'\"")
        return f"{name} {operator} {quote}{text}{quote}"

    def make(self, fields: Fields, depth: int = 2) -> str:
        if depth == 0 or self.random.random() < 0.25:
            return self.random.choice([self.number, self.text])(fields | self.common)
        text = self.make(fields, depth - 1)
        for _ in range(self.random.randint(1, 2)):
            text += self.random.choice([" && ", " || ", "&&", "||"]) + self.make(fields, depth - 1)
        return self.random.choice(["({})", "!({})", "{}"]).format(text)
