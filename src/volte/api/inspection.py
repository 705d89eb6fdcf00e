"""Asking about compiled code: what it is, what a call costs, and what the process has compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from volte.api.compiled import compiled, compiling
from volte.runtime import Measurement, Program, cache_hits, compiles, host_target, listing, toolchain

if TYPE_CHECKING:
    from volte.frontend.trace import Traced


class Lowering:
    """A function's code at each stage, for reading. The text may change between versions."""

    def __init__(self, program: Program) -> None:
        self._traced: Traced = program.source
        self._kernel = program.kernel

    @functools.cached_property
    def ir(self) -> dict[str, str]:
        """The IR after each pass, by the name of the pass."""
        # Not at the top, since `stats` and `profile` need no compiler.
        from volte import pipeline
        from volte.ir.printer import text

        with compiling():
            stages = pipeline.stages(
                self._traced.function,
                host_target("cuda" if self._kernel.device else "cpu"),
                self._traced.exact,
            )
            return {
                name: text(function) for name, function in (("front end", self._traced.function), *stages)
            }

    @functools.cached_property
    def _listing(self) -> tuple[str, str]:
        return listing(self._kernel)

    @property
    def llvm(self) -> str:
        """After LLVM's optimisations."""
        return self._listing[0]

    @property
    def asm(self) -> str:
        return self._listing[1]

    @functools.cached_property
    def ptx(self) -> str | None:
        """The GPU's kernels, which `llvm` and `asm` launch. None for a function that runs on the CPU."""
        return toolchain.ptx(self._kernel.device.llvm) if self._kernel.device else None


def lower(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Lowering:
    """The code that `f` compiles to for these arguments. Nothing runs."""
    return Lowering(compiled(f)._program(args, kwargs))


def profile(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Measurement:
    """Run `f` once, and give its `result` with the `seconds`, `peak_bytes`, `allocations` and `threads` it took."""
    return compiled(f)._measure(args, kwargs)


@dataclass(frozen=True, slots=True)
class Statistics:
    compiles: int
    """Native compiles in this process."""
    cache_hits: int
    """Loads from the disk cache."""


def stats() -> Statistics:
    """How many `compiles` this process has made, and how many `cache_hits` it has had."""
    return Statistics(compiles(), cache_hits())
