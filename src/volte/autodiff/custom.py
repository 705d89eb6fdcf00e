"""A user's own derivative, as an op that both modes understand.

    %value = ...                                the function, as it runs
    %model = customrule %x, %residual           has the user's derivative by %x, and no value
    %y = with_slope_of %value, %model

Nothing reads a model when the program runs, so the op is dead code by then. Its rule is a closed region that
other passes never see. The user writes it for one mode, and the other mode transposes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from volte.errors import CompileError
from volte.ir.builder import Builder
from volte.ir.nodes import Op
from volte.ir.types import Operand, fresh, is_array, shape_of, use
from volte.ir.values import FALSE, TRUE, Var

if TYPE_CHECKING:
    from volte.autodiff.linear_maps import LinearMap


class CustomRule(Op):
    """`(*inputs, *enclosed, *residuals)`: one model for each float that the function returns.

    `enclosed` are the floats that the function gets other than as inputs, and of which the rule says nothing.
    """

    def __init__(
        self,
        rule: LinearMap,
        is_forward: bool,
        operands: tuple[Sequence[Operand], Sequence[Operand], Sequence[Operand]],
        outputs: Sequence[Operand],
    ) -> None:
        inputs, enclosed, residuals = operands
        super().__init__((*inputs, *enclosed, *residuals), [fresh(output.type) for output in outputs])
        self.rule = rule
        self.is_forward = is_forward
        self._ends = len(inputs), len(inputs) + len(enclosed)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return self.operands[: self._ends[0]]

    @property
    def enclosed(self) -> tuple[Operand, ...]:
        return self.operands[self._ends[0] : self._ends[1]]

    @property
    def residuals(self) -> tuple[Operand, ...]:
        return self.operands[self._ends[1] :]

    def require_complete(self, active: frozenset[Var]) -> None:
        if not active.isdisjoint(self.enclosed):
            raise CompileError(
                "a function with a custom derivative uses a value that is being differentiated, "
                "but that is not among the arguments which its rule covers",
                "pass that value as an argument outside `nondiff_argnums`, or apply `stop_gradient` to it",
                self.location,
            )

    def adjoints(
        self, builder: Builder, seeds: Sequence[Operand], active: frozenset[Var]
    ) -> Sequence[Operand]:
        """Those of the inputs, from those of the models."""
        self.require_complete(active)
        return self.derivative(builder, False, self.residuals, seeds, self.inputs)

    def derivative(
        self,
        builder: Builder,
        forward: bool,
        residuals: Sequence[Operand],
        seeds: Sequence[Operand],
        images: Sequence[Operand],
    ) -> Sequence[Operand]:
        """From the inputs' tangents to the models', or the other way for adjoints. `images` give the types."""
        if forward == self.is_forward:
            return self.rule.apply(builder, residuals, seeds)
        from volte.autodiff.reverse import vjp  # Which in turn needs this op.

        with builder.inside(builder.scope()) as scope:
            parameters = [scope.parameter(fresh(image.type)) for image in images]
            region = scope.close(self.rule.apply(builder, residuals, parameters))
        origin = list(map(builder.zeros_like, images))
        found = vjp(builder, region, origin)[1](seeds)
        return [image or zero for image, zero in zip(found, origin, strict=True)]


class RuleForEachMode(CustomRule):
    """Its models are like its inputs. After their adjoints, the backward rule takes a flag for each that is active."""

    def __init__(self, forward: LinearMap, backward: LinearMap, inputs: Sequence[Operand]) -> None:
        super().__init__(
            forward, True, (inputs, (), list(map(use, forward.captured + backward.captured))), inputs
        )
        self._backward = backward

    def adjoints(
        self, builder: Builder, seeds: Sequence[Operand], active: frozenset[Var]
    ) -> Sequence[Operand]:
        flags = (TRUE if model in active else FALSE for model in self.results)
        return self._backward.apply(builder, self.residuals[len(self.rule.captured) :], (*seeds, *flags))

    def derivative(
        self,
        builder: Builder,
        forward: bool,
        residuals: Sequence[Operand],
        seeds: Sequence[Operand],
        images: Sequence[Operand],
    ) -> Sequence[Operand]:
        return self.rule.apply(builder, residuals[: len(self.rule.captured)], seeds)


class _Symmetric(CustomRule):
    """Of a complex matrix that equals its transpose. On pairs of reals, to transpose it is to swap the parts."""

    def derivative(
        self,
        builder: Builder,
        forward: bool,
        residuals: Sequence[Operand],
        seeds: Sequence[Operand],
        images: Sequence[Operand],
    ) -> Sequence[Operand]:
        step = 1 if forward else -1
        return apply_symmetric(builder, self.rule, residuals, seeds[::step])[::step]


def apply_symmetric(
    builder: Builder, matrix: LinearMap, residuals: Sequence[Operand], parts: Sequence[Operand]
) -> Sequence[Operand]:
    """The map of real and imaginary parts, such that each of its derivatives is one more application."""
    values = matrix.apply(builder, residuals, parts)
    models = builder.emit(_Symmetric(matrix, True, (parts, (), residuals), values)).results
    return [with_slope_of(builder, value, model) for value, model in zip(values, models, strict=True)]


def with_slope_of(builder: Builder, value: Operand, model: Operand) -> Operand:
    """For a scalar or an array. A scalar model serves every element."""
    if not is_array(value):
        return builder.apply("with_slope_of", value, model)
    return builder.map(
        shape_of(value),
        lambda *at: builder.apply(
            "with_slope_of", builder.read(value, at), builder.read(model, at) if is_array(model) else model
        ),
    )
