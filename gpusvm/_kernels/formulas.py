"""The built-in kernels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.types import Array, Link

LINKS = {"linear": Link.IDENTITY, "poly": Link.POWER, "rbf": Link.EXP2, "sigmoid": Link.TANH}
LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Kernel:
    """A kernel with numeric parameters.

    `values` is its definition. The backends compute the same thing in the form
    link(scale * <x, z> + shift(x) + shift(z)).
    """

    name: str
    gamma: float
    degree: int = 3
    coef0: float = 0.0

    def values(self, xp: Any, dots: Array, left_norms: Array, right_norms: Array) -> Array:
        """Kernel values from dot products and squared lengths, which broadcast together."""
        match self.name:
            case "linear":
                return dots
            case "poly":
                return (self.gamma * dots + self.coef0) ** self.degree
            case "sigmoid":
                return xp.tanh(self.gamma * dots + self.coef0)
            case _:
                exponent = 2 * dots  # The rest is in place: a pass costs a fifth of the `exp`.
                exponent -= left_norms
                exponent -= right_norms
                exponent *= self.gamma
                return xp.exp(xp.minimum(exponent, 0.0))

    @property
    def link(self) -> Link:
        return LINKS[self.name]

    @property
    def scale(self) -> float:
        return {"linear": 1.0, "rbf": 2 * LOG2_E * self.gamma}.get(self.name, self.gamma)

    def shift(self, xp: Any, norms: Array) -> Array:
        """Each row's share of the link's argument, from its squared length."""
        if self.name == "rbf":
            return norms * (-LOG2_E * self.gamma)
        return xp.full_like(norms, 0.0 if self.name == "linear" else self.coef0 / 2)

    def sensitivity(self, norm: float) -> float:
        """How far a value can move for each unit of relative error in computing it."""
        argument = abs(self.scale) * norm + 2 * abs(self.shift(np, np.array(norm)).item())
        if self.name == "poly":
            return float(max(self.degree, 1) * argument**self.degree)
        return argument + (self.name != "linear")

    def log10_bound(self, norm: float) -> float:
        """The magnitude that computing with rows up to this squared length can reach."""
        argument = math.log10(max(norm, abs(self.scale) * norm + abs(self.coef0), 1.0))
        if self.name != "poly":
            return argument
        return max(argument, self.degree * math.log10(max(self.gamma * norm + abs(self.coef0), 1)))
