"""Rebuilds a program so that the builder's rewrites meet everything that is now known, and drops dead code.

    loop %i < %n carrying %a = %x                   loop %i < %n
      check %i < %n                                   %v = read %x[%i] ...
      %v = read %a[%i] ... yield %a

Carries that never change leave their loops, branches that are decided are inlined, `if bad: raise` becomes
a check, checks that are proved go, and equal scalars are shared.
"""

from __future__ import annotations

from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.nodes import Function, Region
from volte.ir.rewriter import Rewriter
from volte.optimise.dead_code import remove_dead_code


def simplify(function: Function) -> Function:
    return Function(function.name, simplify_region(function.body))


def simplify_region(region: Region, facts: Facts | None = None) -> Region:
    """The region may have free variables; `facts` are those that hold around it."""
    return rebuild(Function("", remove_dead_code(region)), Rewriter(Builder(facts))).body


def rebuild(function: Function, rewriter: Rewriter) -> Function:
    """Run a pass that is written as a rewriter, and clean up after it."""
    return Function(function.name, remove_dead_code(rewriter.function(function).body))
