"""Random loop nests and slice statements that read and write the same few arrays at nearby indices.

They are built to sit on the edge of what may be reordered: a pass that misjudges a dependence changes the result.
"""

import random


class Nests:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def index(self, name, size, plain):
        rng = self.rng
        usual = [name] * 6 + [f"{name} - 1", f"{name} + 1", f"{name} - 1", f"{name} + 2"]
        unusual = [
            f"{size} - 1 - {name}",
            f"{name} // 2",
            "1",
            f"max({name} - 3, 0)",
            f"({name} + 3) % {size}",
            f"{name} - 3",
        ]
        return rng.choice(usual if plain or rng.random() < 0.8 else unusual)

    def element(self, plain):
        row, column = self.index("i", "n", plain), self.index("j", "m", plain)
        return self.rng.choice(
            [f"a[{row}, {column}]"] * 4 + [f"b[{row}, {column}]"] * 3 + [f"u[{row}]", f"v[{column}]"]
        )

    def expression(self, leaf):
        forms = [
            "0.3 * {} + 0.2 * {}",
            "np.sin({} + 0.1) * 0.3 - {} / 7",
            "0.25 * ({} + {} - {}) + 0.1",
            "np.tanh({}) / 2",
        ]
        return self.rng.choice(forms).format(leaf(), leaf(), leaf())

    def statement(self, plain):
        rng = self.rng
        value = self.expression(lambda: self.element(plain) if rng.random() < 0.93 else "state")
        forms = [f"{self.element(plain)} = {value}"] * 6 + [f"{self.element(plain)} += 0.01 * ({value})"] * 2
        forms += [
            f"total += {value}",
            f"top = max(top, {value})",
            f"state = 0.1 + 0.5 * state + 0.4 * ({value})",
        ]
        condition = rng.choice([""] * 6 + ["j > 4", "i != j", "j < m - 5", "j <= i", "(i + j) % 2"])
        return (f"if {condition}: " if condition else "") + rng.choice(forms)

    def nest(self):
        rng, plain = self.rng, self.rng.random() < 0.5
        rows = rng.choice(["1, n - 2"] * 4 + ["n - 3, 0, -1", "1, n - 2, 2"])
        columns = rng.choice(
            ["1, m - 2"] * 5 + ["m - 3, 0, -1", "2, m - 2, 3", "1, m - 1"][: 2 + (rng.random() < 0.1)]
        )
        outer, inner = rng.sample([f"for i in range({rows}):", f"for j in range({columns}):"], 2)
        return [outer, f" {inner}", *(f"  {self.statement(plain)}" for _ in range(rng.choice([1, 1, 2, 3])))]

    def window(self):
        parts = ["2:-2"] * 7 + ["1:-3", "3:-1", "-3:1:-1"]
        return f"{self.rng.choice('aab')}[{self.rng.choice(parts)}, {self.rng.choice(parts)}]"

    def slices(self):
        rng, lines, names = self.rng, [], []
        for _ in range(rng.randint(2, 4)):
            value = self.expression(lambda: rng.choice([self.window(), self.window(), *names]))
            name = f"t{len(names)}"
            forms = [
                f"{self.window()} = {value}",
                f"{self.window()} -= 0.1 * ({value})",
                f"total += np.sum({value})",
            ]
            lines.append(rng.choice([*forms, f"{name} = {value}", f"{name} = {value}"]))
            names += [name] * lines[-1].startswith(name)
        return lines

    def source(self):
        parts = [
            self.rng.choice([self.nest, self.nest, self.slices])() for _ in range(self.rng.randint(1, 2))
        ]
        lines = [
            "n, m = a.shape",
            "total, top, state = 1.0, -9.0, 0.5",
            *(line for part in parts for line in part),
        ]
        return (
            "import numpy as np\ndef f(a, b, u, v):\n"
            + "".join(f" {line}\n" for line in lines)
            + " return total, top, state\n"
        )
