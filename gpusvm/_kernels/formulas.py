"""The kernels. Each is a class that holds all that the library needs to know about it.

To add one, subclass `Formula` and list it in `KERNELS`. If it needs a new term or epilogue, see
`Term` in `_backends/types.py`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from .._backends.types import Array, Epilogue, Namespace, Term
from .layout import spans

LOG2_E = math.log2(math.e)

NEGLIGIBLE = 46.0
"""exp(-NEGLIGIBLE) is 1e-20, which no coefficient can make matter."""


@dataclass(frozen=True)
class Kernel:
    """A kernel with numeric parameters."""

    gamma: float = 0.0
    degree: int = 3
    coef0: float = 0.0

    name: ClassVar[str]  # the estimators' `kernel`
    parameters: ClassVar[tuple[str, ...]] = ()  # those that it uses
    term: ClassVar[Term] = Term.PRODUCT  # what it sums over the features
    libsvm_name: ClassVar[str | None] = None  # None if LIBSVM and scikit-learn cannot hold it
    translation_invariant: ClassVar[bool] = False  # so its rows may be centred
    needs_origin: ClassVar[bool] = False  # it compares counts, which centring would spoil
    nonnegative: ClassVar[bool] = False  # it refuses negative input
    decays: ClassVar[bool] = False  # so float32 stays accurate far from the training rows


class Precomputed(Kernel):
    """The caller gives kernel values in place of rows."""

    name = libsvm_name = "precomputed"


class Function(Kernel):
    """The caller gives a Python function. That stays with the estimator."""

    name = "callable"


class Formula(Kernel, ABC):
    """A built-in kernel.

    A pair of rows has a *total*: the sum of `terms` over their features, by default <x, z>.
    `values` defines the kernel from that, for the audit and `kernel_matrix`. The backends compute
    the same thing as epilogue(scale * total + shift(x) + shift(z)), where by default the
    argument is gamma * total + coef0.
    """

    epilogue: ClassVar[Epilogue]

    @abstractmethod
    def values(self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array) -> Array:
        """Kernel values from totals, and squared lengths that broadcast to their shape."""

    def terms(self, xp: Namespace, x: Array, z: Array) -> Array:
        """`term` of each element."""
        return x * z

    def totals(self, xp: Namespace, left: Array, right: Array) -> Array:
        """Like `left @ right`, with `terms` in place of products."""
        if self.term is Term.PRODUCT:
            return left @ right
        x, z = xp.matrix_transpose(left)[..., None], right[..., None, :]
        runs = spans(left.shape[-1], 8 * left.shape[-2] * right.shape[-1], 1 << 19)
        return sum(xp.sum(self.terms(xp, x[..., k, :, :], z[..., k, :, :]), axis=-3) for k in runs)

    @property
    def scale(self) -> float:
        return self.gamma

    def shift(self, norms: Array) -> Array:
        """Each row's share of the epilogue's argument, from its squared length."""
        return 0 * norms + self.coef0 / 2

    def largest_argument(self, norm: Array) -> Array:
        """The size of the terms of the epilogue's argument, for rows up to this squared length."""
        return abs(self.scale) * norm + 2 * abs(self.shift(norm))

    def log10_bound(self, norm: float) -> float:
        """To refuse overflow. Override it if values can outgrow the epilogue's argument."""
        return math.log10(max(norm, self.largest_argument(norm), 1.0))

    def sensitivity(self, norm: Array, width: int) -> Array:
        """A value's rounding error, in epsilons. Override it if the epilogue's slope can pass 1."""
        return 1 + self.largest_argument(norm)


class Linear(Formula):
    """<x, z>."""

    name = libsvm_name = "linear"
    epilogue = Epilogue.IDENTITY

    def values(self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array) -> Array:
        return totals

    @property
    def scale(self) -> float:
        return 1.0

    def shift(self, norms: Array) -> Array:
        return 0 * norms

    def sensitivity(self, norm: Array, width: int) -> Array:
        return norm


class Polynomial(Formula):
    """(gamma <x, z> + coef0) ** degree."""

    name, libsvm_name = "poly", "polynomial"
    epilogue = Epilogue.POWER
    parameters = ("degree", "gamma", "coef0")

    def values(self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array) -> Array:
        return (self.gamma * totals + self.coef0) ** self.degree

    def log10_bound(self, norm: float) -> float:
        power = self.degree * math.log10(max(self.largest_argument(norm), 1.0))
        return max(super().log10_bound(norm), power)

    def sensitivity(self, norm: Array, width: int) -> Array:
        return max(self.degree, 1) * self.largest_argument(norm) ** self.degree


class Decaying(Formula):
    """exp(-gamma * distance), where the distance is a sum of `differences` over the features."""

    epilogue = Epilogue.EXP2
    parameters = ("gamma",)
    decays = True

    @abstractmethod
    def differences(self, xp: Namespace, x: Array, z: Array) -> Array:
        """What each pair of elements adds to the distance."""

    @abstractmethod
    def distances(
        self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array
    ) -> Array:
        """The same sums, by the quick route. Between long rows that may cancel."""

    @property
    def reach(self) -> float:
        """The difference in one feature that makes a value negligible, wherever it lies."""
        return math.inf

    def values(self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array) -> Array:
        return xp.exp(-self.gamma * self.distances(xp, totals, left_norms, right_norms))


class Rbf(Decaying):
    """exp(-gamma |x - z|²)."""

    name = libsvm_name = "rbf"
    translation_invariant = True

    def differences(self, xp: Namespace, x: Array, z: Array) -> Array:
        return (x - z) ** 2

    def distances(
        self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array
    ) -> Array:
        squares = -2 * totals  # The rest is in place, since a new array costs a fifth of the `exp`.
        squares += left_norms
        squares += right_norms
        return xp.maximum(squares, 0.0)

    @property
    def reach(self) -> float:
        return math.sqrt(NEGLIGIBLE / self.gamma) if self.gamma else math.inf

    @property
    def scale(self) -> float:
        return 2 * LOG2_E * self.gamma

    def shift(self, norms: Array) -> Array:
        return norms * (-LOG2_E * self.gamma)


class Sigmoid(Formula):
    """tanh(gamma <x, z> + coef0)."""

    name = libsvm_name = "sigmoid"
    epilogue = Epilogue.TANH
    parameters = ("gamma", "coef0")

    def values(self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array) -> Array:
        return xp.tanh(self.gamma * totals + self.coef0)


class Distance(Decaying):
    """A kernel whose total is the distance itself."""

    def differences(self, xp: Namespace, x: Array, z: Array) -> Array:
        return self.terms(xp, x, z)

    def distances(
        self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array
    ) -> Array:
        return totals

    @property
    def scale(self) -> float:
        return -LOG2_E * self.gamma

    def shift(self, norms: Array) -> Array:
        return norms * 0.0

    def sensitivity(self, norm: Array, width: int) -> Array:
        return 1 + self.gamma * (norm * width) ** 0.5  # The root is a bound on Σ|x|.


class Laplacian(Distance):
    """exp(-gamma Σ |x - z|)."""

    name = "laplacian"
    term = Term.MANHATTAN
    translation_invariant = True

    def terms(self, xp: Namespace, x: Array, z: Array) -> Array:
        return xp.abs(x - z)

    @property
    def reach(self) -> float:
        return NEGLIGIBLE / self.gamma if self.gamma else math.inf


class Chi2(Distance):
    """exp(-gamma Σ (x - z)² / (x + z))."""

    name = "chi2"
    term = Term.CHI2
    needs_origin = nonnegative = True

    def terms(self, xp: Namespace, x: Array, z: Array) -> Array:
        difference = x - z
        return difference * (difference / (x + z + 1e-300))


class Tanimoto(Formula):
    """<x, z> / (|x|² + |z|² - <x, z>), or 1 for two rows of zeros."""

    name = "tanimoto"
    epilogue = Epilogue.RATIO
    needs_origin = True

    def values(self, xp: Namespace, totals: Array, left_norms: Array, right_norms: Array) -> Array:
        union = left_norms + right_norms - totals
        empty = xp.astype(union == 0, union.dtype)
        return (totals + empty) / (union + empty)

    @property
    def scale(self) -> float:
        return -1.0

    def shift(self, norms: Array) -> Array:
        return norms

    def sensitivity(self, norm: Array, width: int) -> Array:
        return 0 * norm + 3.0


KERNELS: dict[str, type[Kernel]] = {
    kind.name: kind
    for kind in (Linear, Polynomial, Rbf, Sigmoid, Precomputed, Laplacian, Chi2, Tanimoto, Function)
}
"""By name. The first five are in the order of `svm-train -t`."""


def kind_of(kernel: object) -> type[Kernel]:
    """The class that an estimator's valid `kernel` parameter stands for."""
    return Function if callable(kernel) else KERNELS[str(kernel)]
