"""The passes, in order. Each takes a function and gives one that means the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from volte.codegen.generate import generate
from volte.codegen.kernel import Kernel, Target
from volte.ir.nodes import Function
from volte.ir.programs import on_every_function
from volte.lowering.borders import Borders
from volte.lowering.buffers import place_buffers
from volte.lowering.call_chains import record_call_chains
from volte.lowering.columns import sum_columns_in_bands
from volte.lowering.contractions import tile_contractions
from volte.lowering.demote import demote
from volte.lowering.independent import mark_independent_loops
from volte.lowering.layouts import transpose_for_loops
from volte.lowering.recurrences import Recurrences
from volte.lowering.schedule import schedule_loops
from volte.lowering.scratch import share_scratch_among_lanes
from volte.lowering.searches import Searches
from volte.lowering.signatures import flatten_signature
from volte.lowering.strips import lower_to_loops
from volte.lowering.tokens import erase_tokens
from volte.lowering.versions import Versions
from volte.lowering.wavefronts import Wavefronts
from volte.optimise.derivative_hints import simplify_for_running
from volte.optimise.ensembles import tile_ensembles
from volte.optimise.fuse import fuse
from volte.optimise.independent_loops import parallelise_loops
from volte.optimise.overwrites import overwrites_to_maps
from volte.optimise.promises import keep_promises
from volte.optimise.siblings import merge_siblings
from volte.optimise.small_arrays import scalarise_small_arrays
from volte.optimise.untangle import untangle_scatters

Pass = Callable[[Function], Function]

ON_PROGRAMS = (flatten_signature, erase_tokens, record_call_chains)
"""These change signatures. Every other pass is given the function, and each of its subroutines, in turn."""


def passes(target: Target, exact: bool) -> dict[str, Pass]:
    if target.device == "cuda":
        return _for_a_gpu(exact)
    return {"flatten": flatten_signature, **_optimising(exact), **_for_a_cpu(target, exact)}


def _optimising(exact: bool) -> dict[str, Pass]:
    return {
        "simplify": simplify_for_running,
        "promises": partial(keep_promises, exact=exact),
        "small arrays": partial(scalarise_small_arrays, exact=exact),
        "parallelise": partial(parallelise_loops, exact=exact),
        "overwrites": partial(overwrites_to_maps, exact=exact),
        "fuse": fuse,
        "untangle": untangle_scatters,
        "siblings": merge_siblings,
    }


def _for_a_cpu(target: Target, exact: bool) -> dict[str, Pass]:
    return {
        "layouts": partial(transpose_for_loops, exact=exact),
        "ensembles": tile_ensembles,
        "contractions": partial(tile_contractions, vector_bytes=target.vector_bytes, exact=exact),
        "columns": partial(sum_columns_in_bands, exact=exact),
        "loops": partial(lower_to_loops, exact=exact),
        "versions": partial(Versions.apply, exact=exact),
        "wavefronts": partial(Wavefronts.apply, exact=exact),
        "borders": partial(Borders.apply, exact=exact),
        "recurrences": partial(Recurrences.apply, exact=exact),
        "searches": partial(Searches.apply, exact=exact),
        "demote": demote,
        "independence": partial(mark_independent_loops, exact=exact),
        "scratch": share_scratch_among_lanes,
        "tokens": erase_tokens,
        "call chains": record_call_chains,
        "buffers": place_buffers,
        "schedule": partial(schedule_loops, vector_bytes=target.vector_bytes),
    }


def _for_a_gpu(exact: bool) -> dict[str, Pass]:
    from volte.lowering.cuda import calls, grids, launches

    return {
        "flatten": flatten_signature,
        "inline": calls.inline_everything,
        **_optimising(exact),
        "demote": demote,
        "grids": partial(grids.lower_to_grids, exact=exact),
        "tokens": erase_tokens,
        "launches": launches.gather_launches,
        "buffers": place_buffers,
    }


def stages(function: Function, target: Target, exact: bool) -> Iterator[tuple[str, Function]]:
    """The function after each pass, with the name of that pass."""
    for name, run in passes(target, exact).items():
        function = run(function) if run in ON_PROGRAMS else on_every_function(run, function)
        yield name, function


def compile_kernel(function: Function, target: Target, exact: bool) -> Kernel:
    *_, (_, final) = stages(function, target, exact)
    if target.device == "cuda":
        from volte.codegen.cuda import host

        return host.generate(final, target)
    return generate(final, target)
