"""mypy checks this file: a decorated function keeps its signature. An `ignore` that is not needed is an error."""

from typing import assert_type

import volte as vt


@vt.jit
def plain(x: float, *, steps: int = 1) -> float:
    return x * steps


@vt.jit(exact=True)
def with_options(x: float) -> tuple[float, int]:
    return x, 1


class Model:
    @vt.jit
    def method(self, x: float) -> bool:
        return x > 0


def uses() -> None:
    assert_type(plain(1.0, steps=2), float)
    assert_type(with_options(1.0), tuple[float, int])
    assert_type(Model().method(1.0), bool)
    assert_type(vt.noinline(plain)(1.0), float)
    plain("one")  # type: ignore[arg-type]
    with_options(1.0, steps=2)  # type: ignore[call-arg]
    vt.grad(plain)(1.0, step=2)  # type: ignore[call-arg]
    vt.value_and_grad(plain)("one")  # type: ignore[arg-type]
    vt.jacobian(plain)()  # type: ignore[call-arg]
    vt.hessian(plain)(1.0, 2)  # type: ignore[call-arg]
