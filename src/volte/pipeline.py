"""The passes, in order."""

from __future__ import annotations

from volte.codegen.kernel import Kernel, Target
from volte.ir.nodes import Function


def compile_kernel(function: Function, target: Target, exact: bool) -> Kernel:
    raise NotImplementedError
