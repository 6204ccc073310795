"""The kernels. Each is a class that holds all that the library needs to know about it.

To add a function of the dot product, subclass `Formula` and list it in `KERNELS`. If it is none
of the existing `Link`s, add one: see `Link` in `_backends/types.py`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from .._backends.types import Array, Link, Namespace

LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Kernel:
    """A kernel with numeric parameters."""

    gamma: float = 0.0
    degree: int = 3
    coef0: float = 0.0

    name: ClassVar[str]  # the estimators' `kernel`
    parameters: ClassVar[tuple[str, ...]] = ()  # those that it uses
    libsvm_name: ClassVar[str | None] = None  # None if LIBSVM and scikit-learn cannot hold it
    translation_invariant: ClassVar[bool] = False  # so its rows may be centred
    decays: ClassVar[bool] = False  # so float32 stays accurate far from the training rows


class Precomputed(Kernel):
    """The caller gives kernel values in place of rows."""

    name = libsvm_name = "precomputed"


class Function(Kernel):
    """The caller gives a Python function. That stays with the estimator."""

    name = "callable"


class Formula(Kernel, ABC):
    """A built-in kernel.

    `values` defines it. The backends compute the same thing in the form
    link(scale * <x, z> + shift(x) + shift(z)), by default link(gamma * <x, z> + coef0).
    """

    link: ClassVar[Link]

    @abstractmethod
    def values(self, xp: Namespace, dots: Array, left_norms: Array, right_norms: Array) -> Array:
        """Kernel values from dot products, and squared lengths that broadcast to their shape."""

    @property
    def scale(self) -> float:
        return self.gamma

    def shift(self, norms: Array) -> Array:
        """Each row's share of the link's argument, from its squared length."""
        return 0 * norms + self.coef0 / 2

    def largest_argument(self, norm: float) -> float:
        """The size of the terms of the link's argument, for rows up to this squared length."""
        return float(abs(self.scale) * norm + 2 * abs(self.shift(norm)))

    def log10_bound(self, norm: float) -> float:
        """To refuse overflow. Override it if values can outgrow the link's argument."""
        return math.log10(max(norm, self.largest_argument(norm), 1.0))

    def sensitivity(self, norm: float) -> float:
        """A value's rounding error, in epsilons. Override it if the link's slope can pass 1."""
        return 1 + self.largest_argument(norm)


class Linear(Formula):
    """<x, z>."""

    name = libsvm_name = "linear"
    link = Link.IDENTITY

    def values(self, xp: Namespace, dots: Array, left_norms: Array, right_norms: Array) -> Array:
        return dots

    @property
    def scale(self) -> float:
        return 1.0

    def shift(self, norms: Array) -> Array:
        return 0 * norms

    def sensitivity(self, norm: float) -> float:
        return norm


class Polynomial(Formula):
    """(gamma <x, z> + coef0) ** degree."""

    name, libsvm_name, link = "poly", "polynomial", Link.POWER
    parameters = ("degree", "gamma", "coef0")

    def values(self, xp: Namespace, dots: Array, left_norms: Array, right_norms: Array) -> Array:
        return (self.gamma * dots + self.coef0) ** self.degree

    def log10_bound(self, norm: float) -> float:
        power = self.degree * math.log10(max(self.largest_argument(norm), 1.0))
        return max(super().log10_bound(norm), power)

    def sensitivity(self, norm: float) -> float:
        return max(self.degree, 1) * self.largest_argument(norm) ** self.degree


class Rbf(Formula):
    """exp(-gamma |x - z|²)."""

    name = libsvm_name = "rbf"
    link, parameters = Link.EXP2, ("gamma",)
    translation_invariant = decays = True

    def values(self, xp: Namespace, dots: Array, left_norms: Array, right_norms: Array) -> Array:
        exponent = 2 * dots  # The rest is in place, since a new array costs a fifth of the `exp`.
        exponent -= left_norms
        exponent -= right_norms
        exponent *= self.gamma
        return xp.exp(xp.minimum(exponent, 0.0))

    @property
    def scale(self) -> float:
        return 2 * LOG2_E * self.gamma

    def shift(self, norms: Array) -> Array:
        return norms * (-LOG2_E * self.gamma)


class Sigmoid(Formula):
    """tanh(gamma <x, z> + coef0)."""

    name = libsvm_name = "sigmoid"
    link, parameters = Link.TANH, ("gamma", "coef0")

    def values(self, xp: Namespace, dots: Array, left_norms: Array, right_norms: Array) -> Array:
        return xp.tanh(self.gamma * dots + self.coef0)


KERNELS: dict[str, type[Kernel]] = {
    kind.name: kind for kind in (Linear, Polynomial, Rbf, Sigmoid, Precomputed, Function)
}
"""By name. The first five are in the order of `svm-train -t`."""


def kind_of(kernel: object) -> type[Kernel]:
    """The class that an estimator's valid `kernel` parameter stands for."""
    return Function if callable(kernel) else KERNELS[str(kernel)]
