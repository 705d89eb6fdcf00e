"""Whole Jacobians: the primal work once, and then an independent loop over the unit seeds.

    %y = map %i: sin (read %x[%i])
    %J = independent loop %j < %n
      %J[:, %j] = map %i: scale (1.0 if %i == %j else 0.0), (cos (read %x[%i]))

The back end shares that loop among threads, or gives each seed a vector lane where the body is scalar code.
Where each seed would multiply the same matrix, they go in batches instead, which makes that a product of matrices.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.autodiff.forward import jvp
from volte.autodiff.linear_maps import LinearMap, split, unshared
from volte.autodiff.reverse import vjp
from volte.autodiff.settings import Settings
from volte.autodiff.unit_seeds import WithUnitSeed
from volte.ir.builder import Builder
from volte.ir.index import Index, ceiling, minimum, product, ravel, unravel
from volte.ir.nodes import IN_ORDER, Region, Schedule
from volte.ir.types import Operand, Shape, constant, element_of, fresh, is_array, shape_of, use
from volte.ir.values import TRUE
from volte.optimise.dead_code import remove_dead_code

SEEDS_PER_BATCH = 128

Batcher = Callable[[Builder, Index, Region], Sequence[Operand] | None]
"""Stacks the results of a region for so many indices. Gives None if running them one by one is as good."""


@dataclass(frozen=True, slots=True)
class Linearised:
    results: tuple[Operand, ...]
    derivative: LinearMap
    residuals: Sequence[Operand]


def linearise(
    builder: Builder, region: Region, primals: Sequence[Operand], outputs: Sequence[int], settings: Settings
) -> Linearised:
    """Emit the region. Its derivative maps the parameters' tangents to those of the results at `outputs`."""
    with builder.inside(builder.scope()) as scope:
        seeds = [scope.parameter(fresh(primal.type)) for primal in primals]
        results, tangents = jvp(builder, region, primals, seeds, outputs, settings)
        joint = scope.close((*results, *(tangents[k] or builder.zeros_like(results[k]) for k in outputs)))
    return Linearised(*split(builder, joint, len(results)))


def linearise_backwards(
    builder: Builder,
    region: Region,
    primals: Sequence[Operand],
    outputs: Sequence[int],
    settings: Settings,
) -> Linearised:
    """Emit the region. Its derivative maps the adjoints of the results at `outputs` to the parameters'."""
    first = len(builder.current.ops)
    results, pullback = vjp(builder, region, primals, outputs, settings)
    repeated = unshared(builder.current.ops[first:])
    with builder.inside(builder.scope()) as scope:
        adjoints = pullback([scope.parameter(fresh(results[k].type)) for k in outputs])
        back = scope.close(
            [found or builder.zeros_like(x) for found, x in zip(adjoints, primals, strict=True)]
        )
    derivative = LinearMap.of(Region(back.parameters, repeated + back.ops, back.results))
    return Linearised(results, derivative, list(map(use, derivative.captured)))


def jacobian(
    builder: Builder,
    region: Region,
    primals: Sequence[Operand],
    outputs: Sequence[int],
    forward: bool,
    settings: Settings,
    batcher: Batcher = lambda *_: None,
) -> tuple[tuple[Operand, ...], list[Sequence[Operand]]]:
    """The region's results, and a block for each output and parameter, of that parameter's element type."""
    if forward and len(primals) == 1 and not is_array(primals[0]):
        return _slopes(builder, region, primals[0], outputs, settings)
    linear = (linearise if forward else linearise_backwards)(builder, region, primals, outputs, settings)
    values = [linear.results[k] for k in outputs]
    seeds, images = (primals, values) if forward else (values, primals)
    strips = [_Strip(builder, linear, seeds, k, forward).blocks(images, batcher) for k in range(len(seeds))]
    return linear.results, [[strip[k] for strip in strips] for k in range(len(values))] if forward else strips


def _slopes(
    builder: Builder, region: Region, primal: Operand, outputs: Sequence[int], settings: Settings
) -> tuple[tuple[Operand, ...], list[Sequence[Operand]]]:
    """One seed has nobody to share the primal work with, and setting that apart would run each loop twice."""
    type = element_of(primal)
    results, tangents = jvp(builder, region, (primal,), (constant(1, type),), outputs, settings)

    def block(found: Operand) -> Operand:
        if not shape_of(found):
            return builder.cast(builder.read(found, ()) if is_array(found) else found, type)
        return builder.map(shape_of(found), lambda *at: builder.cast(builder.read(found, at), type))

    return results, [[block(tangents[k] or builder.zeros_like(results[k]))] for k in outputs]


@dataclass(frozen=True, slots=True)
class _Strip:
    """The blocks that the elements of one seed give: some columns of the Jacobian, or some rows."""

    builder: Builder
    linear: Linearised
    seeds: Sequence[Operand]
    position: int
    forward: bool

    def blocks(self, images: Sequence[Operand], batcher: Batcher) -> Sequence[Operand]:
        builder, seed = self.builder, self.seeds[self.position]
        types = [element_of(seed if self.forward else image) for image in images]
        blocks = [
            builder.empty(type, self._joined(shape_of(seed), shape_of(image)))
            for type, image in zip(types, images, strict=True)
        ]

        def fill(number: Index, *current: Operand) -> Sequence[Operand]:
            found, place = self._images(number), unravel(number, shape_of(seed))
            return [self._store(*parts, place) for parts in zip(current, found, images, strict=True)]

        if shape_of(seed):
            filled = self._in_batches(blocks, images, batcher) or builder.loop(
                product(shape_of(seed)), blocks, fill, Schedule((None,) * len(blocks))
            )
        else:
            filled = tuple(fill(Index(0), *blocks))
        return [block if shape_of(block) else builder.read(block, ()) for block in filled]

    def _images(self, number: Index) -> Sequence[Operand]:
        derivative, place = self.linear.derivative, unravel(number, shape_of(self.seeds[self.position]))
        rerun = WithUnitSeed(self.builder, derivative.region.parameters[self.position], place)
        return derivative.run(rerun, self.linear.residuals, self._unit(number))

    def _in_batches(
        self, blocks: Sequence[Operand], images: Sequence[Operand], batcher: Batcher
    ) -> tuple[Operand, ...] | None:
        builder, shape = self.builder, shape_of(self.seeds[self.position])
        if (total := product(shape)).interval[1] < 8:
            return None
        batches = ceiling(total, Index(SEEDS_PER_BATCH))
        with builder.inside(builder.scope((batches,))) as scope:
            first = scope.indices[0] * SEEDS_PER_BATCH
            count = minimum(total - first, SEEDS_PER_BATCH)
            carries = [scope.parameter(fresh(block.type)) for block in blocks]
            region = builder.parallel_body((count,), lambda lane: self._images(first + lane))
            if (stacks := batcher(builder, count, remove_dead_code(region))) is None:
                return None

            def store(block: Operand, stack: Operand, image: Operand) -> Operand:
                def write(*point: Index) -> tuple[Shape, Operand]:
                    value = builder.cast(builder.read(stack, point), element_of(block))
                    return self._joined(unravel(first + point[0], shape), point[1:]), value

                return builder.scatter(block, (count, *shape_of(image)), write, unique=True)

            body = scope.close((TRUE, *map(store, carries, stacks, images)))
        return builder.emit_loop(batches, blocks, body, IN_ORDER)

    def _joined(self, of_seed: Shape, of_image: Shape) -> Shape:
        return of_image + of_seed if self.forward else of_seed + of_image

    def _unit(self, number: Index) -> list[Operand]:
        builder, seed = self.builder, self.seeds[self.position]

        def element(*at: Index) -> Operand:
            return builder.cast(builder.apply("equal", ravel(at, shape_of(seed)), number), element_of(seed))

        unit = builder.map(shape_of(seed), element) if is_array(seed) else element()
        return [unit if k == self.position else builder.zeros_like(x) for k, x in enumerate(self.seeds)]

    def _store(self, block: Operand, found: Operand, image: Operand, place: Shape) -> Operand:
        builder = self.builder

        def write(*at: Index) -> tuple[Shape, Operand]:
            value = builder.read(found, at) if is_array(found) else found
            return self._joined(place, at), builder.cast(value, element_of(block))

        if not shape_of(image):
            return builder.update(block, *write())
        return builder.scatter(block, shape_of(image), write, unique=True)
