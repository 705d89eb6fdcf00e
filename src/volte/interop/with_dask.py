"""`volte.dask`. `halos.py` says how much chunks must overlap, and `jobs.py` takes the function to the workers."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.overlap import overlap
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph

from volte import pipeline
from volte.api.compiled import compiling
from volte.api.derivatives import Request, value_and_grad
from volte.errors import CompileError
from volte.frontend.parameters import SHORT_AXIS
from volte.interop.halos import Halo, halo
from volte.interop.jobs import Job
from volte.interop.operations import Operations
from volte.interop.outlines import Outline, outline
from volte.interop.trees import Leaves, join, leaves_of, split
from volte.ir.nodes import Function
from volte.ir.types import shape_of
from volte.runtime import host_target
from volte.signature import ArrayLeaf

FAN_IN = 8
"""How many chunks' results one task adds."""


def stencil(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, compiled, as a function of Dask arrays of one shape. It gives lazily what `f` gives on the whole arrays.

    The halo is inferred at each call. Along every axis that has several chunks, `f` must compute each cell from
    cells nearby, or the call raises `CompileError`. If `f` writes to an argument, it writes to a copy.
    """
    operations = Operations(f, _is_chunked)

    @functools.wraps(f, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        operation, leaves = operations.of_call(args, kwargs)
        positions, arrays = _chunked(leaves, lambda array: array.shape, "shape")
        job = Job(operation, list(leaves.values()), positions)
        shape, every_axis = arrays[0].shape, range(arrays[0].ndim)
        arrays = da.unify_chunks(*(part for array in arrays for part in (array, tuple(every_axis))))[1]
        axes = [axis for axis in every_axis if arrays[0].numblocks[axis] > 1 and shape[axis] > SHORT_AXIS]
        found = outline(operation, job.examples(), positions, axes)
        if not found.leaves or not all(isinstance(leaf, ArrayLeaf) for leaf in found.leaves):
            _refuse_result(found, axes, shape)
        try:
            halos = _halos(found, axes, shape)
        except CompileError as error:
            for name, leaf in leaves.items():
                if isinstance(leaf, np.ndarray) and {shape[axis] for axis in axes} & set(leaf.shape):
                    error.add_note(
                        f"Every chunk gets all of `{name}`. To cut it too, pass it as a Dask array."
                    )
            raise
        tiling = _Tiling(arrays[0].chunks, halos)
        return join(found.result, iter(tiling.results(job, found, arrays)))

    return wrapped


def sum_value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Delayed]:
    """A function that gives, lazily, `value_and_grad(f, argnums)` summed over the chunks of its Dask arrays.

    Those are cut alike along their first axis, and `f` gets one chunk of each, with the other arguments whole. So
    this is the value and the gradient for the whole arrays if `f` is a sum over their rows.
    """
    operations = Operations(value_and_grad(f, argnums), _is_chunked)

    def wrapped(*args: Any, **kwargs: Any) -> Delayed:
        for position in Request.of("value_and_grad", argnums).argnums:
            chunked: Leaves = {}
            if -len(args) <= position < len(args):
                split(args[position], operations.function._described(args)[position][1], chunked, _is_chunked)
            for name in chunked:
                raise TypeError(f"`{name}` is a Dask array, so its gradient is no sum over chunks")
        operation, leaves = operations.of_call(args, kwargs)
        positions, arrays = _chunked(leaves, lambda array: array.shape[0], "length")
        job = Job(operation, list(leaves.values()), positions)
        rows = da.core.common_blockdim({array.chunks[0] for array in arrays})
        rows = tuple(filter(None, rows)) or (0,)
        columns = [array.rechunk((rows, *array.shape[1:])).to_delayed().ravel() for array in arrays]
        shared = delayed(job, name=f"job-{job.name}", traverse=False)
        parts = [delayed(Job.run)(shared, *chunks) for chunks in zip(*columns, strict=True)]
        while len(parts) > 1:
            parts = [delayed(_added)(*parts[k : k + FAN_IN]) for k in range(0, len(parts), FAN_IN)]
        total: Delayed = parts[0]
        return total

    return wrapped


def _is_chunked(value: Any) -> bool:
    return isinstance(value, da.Array)


def _chunked(leaves: Leaves, measure: Callable[[Any], Any], what: str) -> tuple[list[int], list[Any]]:
    """The Dask arrays among the leaves, which must agree in a measure, and their positions."""
    arrays = {name: leaf for name, leaf in leaves.items() if _is_chunked(leaf)}
    if not arrays:
        raise TypeError("no argument is a Dask array")
    first = next(iter(arrays))
    for name, array in arrays.items():
        if not array.ndim:
            raise TypeError(f"`{name}` is a Dask array without an axis: pass `{name}.compute()`")
        if type(array._meta) is not np.ndarray:
            raise TypeError(f"`{name}` must have chunks that are plain NumPy arrays")
        if any(map(math.isnan, array.shape)):
            raise ValueError(f"`{name}` has chunks of unknown size: call its `compute_chunk_sizes()` first")
        if measure(array) != measure(arrays[first]):
            raise ValueError(
                f"`{name}` has the {what} {measure(array)}, but `{first}` has {measure(arrays[first])}"
            )
    return [k for k, name in enumerate(leaves) if name in arrays], list(arrays.values())


def _added(*trees: Any) -> Any:
    skeletons, columns = zip(*map(leaves_of, trees), strict=True)
    return join(skeletons[0], (sum(parts[1:], parts[0]) for parts in zip(*columns, strict=True)))


def _refuse_result(found: Outline, axes: Sequence[int], shape: Sequence[int]) -> None:
    # A total is best explained by the line that makes it.
    _halos(found, axes, shape)
    raise CompileError(
        "a stencil must return an array, or a tree of arrays",
        "return the arrays that it computes or writes, since it only sees copies of the chunks",
    )


def _halos(found: Outline, axes: Sequence[int], shape: Sequence[int]) -> dict[int, Halo]:
    with compiling():
        function = _parallelised(found.function)
        return {
            axis: halo(function, size, shape[axis], f"axis {axis}")
            for axis, size in zip(axes, function.body.parameters, strict=False)
        }


def _parallelised(function: Function) -> Function:
    """Where a loop's iterations are known to be independent, its reads are not taken for a recurrence."""
    stages = pipeline.stages(function, host_target(), exact=False)
    return next(staged for name, staged in stages if name == "parallelise")


class _Tiling:
    """The chunks of the arguments, their overlaps, and which cells of its window's results each chunk keeps."""

    def __init__(self, chunks: Sequence[Sequence[int]], halos: dict[int, Halo]) -> None:
        self._halos = halos
        self._depths = dict.fromkeys(range(len(chunks)), (0, 0))
        self._chunks: list[tuple[int, ...]] = [(sum(sizes),) for sizes in chunks]
        for axis, (before, after, shortest, places) in halos.items():
            # Dask takes a halo only from the next chunk, and no result's chunk may come out empty.
            least = max(before, after, shortest, *(1 - growth for _, growth in places))
            self._chunks[axis] = _merged(chunks[axis], least)
            if len(self._chunks[axis]) > 1:
                self._depths[axis] = (before, after)

    def results(self, job: Job, found: Outline, arrays: Sequence[Any]) -> list[Any]:
        windows = [
            overlap(array.rechunk(tuple(self._chunks)), self._depths, "none", allow_rechunk=False)
            for array in arrays
        ]
        blocks = list(itertools.product(*(range(len(sizes)) for sizes in self._chunks)))
        shared, whole = delayed(job, name=f"job-{job.name}", traverse=False), job.name
        tasks = {
            (whole, *block): (_results, shared.key, *((window.name, *block) for window in windows))
            for block in blocks
        }
        graph = HighLevelGraph.from_collections(whole, tasks, [shared, *windows])
        results = []
        for number, (leaf, output) in enumerate(zip(found.leaves, found.outputs, strict=True)):
            assert output is not None and isinstance(leaf, ArrayLeaf)
            places = {axis: halo.places[output] for axis, halo in self._halos.items()}
            chunks = self._result_chunks(shape_of(found.function.body.results[output])[: leaf.rank], places)
            name, layer = f"result{number}_{whole}", {}
            for block in blocks:
                position, kept = [0] * leaf.rank, [slice(None)] * leaf.rank
                for axis, (place, _) in places.items():
                    position[place] = block[axis]
                    first = self._depths[axis][0] if block[axis] else 0
                    kept[place] = slice(first, first + chunks[place][block[axis]])
                layer[name, *position] = (functools.partial(_trimmed, number, tuple(kept)), (whole, *block))
            extended = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: {whole}})
            results.append(da.Array(extended, name, chunks, meta=np.empty((0,) * leaf.rank, leaf.dtype)))
        return results

    def _result_chunks(
        self, shape: Sequence[Any], places: dict[int, tuple[int, int]]
    ) -> list[tuple[int, ...]]:
        chunks: list[tuple[Any, ...]] = [(size.value,) for size in shape]
        for axis, (place, growth) in places.items():
            *most, last = self._chunks[axis]
            chunks[place] = (*most, last + growth)
        if (None,) in chunks:
            raise CompileError("the shape of a stencil's result must not depend on the arrays' values")
        return chunks


def _merged(sizes: Sequence[int], least: int) -> tuple[int, ...]:
    merged = [0]
    for size in sizes:
        if merged[-1] >= least:
            merged.append(0)
        merged[-1] += size
    if len(merged) > 1 and merged[-1] < least:
        merged[-2:] = [sum(merged[-2:])]
    return tuple(merged)


def _results(job: Job, *windows: Any) -> list[Any]:
    return leaves_of(job.run(*windows))[1]


def _trimmed(number: int, kept: tuple[slice, ...], results: Sequence[Any]) -> Any:
    return np.ascontiguousarray(results[number][kept]) if kept else results[number]
