// Spends its time in outer > inner.
function inner(value) {
  for (let round = 0; round < 100000; round++) value = (value * 31) & 0xfffff ^ value >> 7;
  return value;
}

function outer(value) {
  for (let turn = 0; turn < 2000; turn++) value = inner(value) + 1;
  return value;
}

process.exitCode = outer(1) < 0 ? 1 : 0;
