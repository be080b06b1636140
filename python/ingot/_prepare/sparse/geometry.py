"""The windows of sparse layers, and how many sites they can reach."""

import math
from typing import Any, NamedTuple


class Window(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def cells(self) -> int:
        return math.prod(self.size)

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)]

    def positions(self, grid: list[Any]) -> list[Any]:
        """The result's grid. A size is an int, or a torch.SymInt if the model derives it from the data."""
        axes = zip(grid, self.spans, self.stride, self.padding, strict=True)
        # The dividend is kept natural, where all ways of rounding a quotient agree.
        return [(size + 2 * pad + stride * span - span) // stride - span + 1 for size, span, stride, pad in axes]

    @property
    def fan_out(self) -> int:
        """The largest number of output positions whose windows cover one input site."""
        axes = zip(self.size, self.stride, self.dilation, strict=True)
        return math.prod(math.ceil(size * math.gcd(stride, dilation) / stride) for size, stride, dilation in axes)

    def then(self, later: "Window") -> "Window":
        """A window without gaps that covers all that the two do, one after the other."""
        axes = zip(self.spans, self.stride, later.spans, strict=True)
        return Window(
            tuple(span + (later_span - 1) * stride for span, stride, later_span in axes),
            tuple(a * b for a, b in zip(self.stride, later.stride, strict=True)),
            tuple(a + b * stride for a, b, stride in zip(self.padding, later.padding, self.stride, strict=True)),
            (1,) * len(self.size),
        )


def single_cell(axes: int) -> Window:
    return Window((1,) * axes, (1,) * axes, (0,) * axes, (1,) * axes)
