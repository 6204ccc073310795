"""An estimator as the holder of a fitted model: publishing it, and predicting with it."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._backends import (
    Backend,
    DeviceUnavailableError,
    SelfTestError,
    choose_backend,
    cpu_backend,
    cpu_instead,
)
from .._backends.types import Array
from .._containers import FLOATS, Data, Input
from .._distributed.chunks import answers, client_for
from .._distributed.lazy import computed
from .._kernels.formulas import Function, Linear, Precomputed
from .._kernels.layout import is_sparse
from .caller import warn
from .input.validation import check_domain, check_input, plain_rows
from .kernels import KernelFunction, call_kernel
from .model import FittedModel, HostMatrix
from .prediction.predictor import FEW_ROWS, Predictor
from .prediction.preparation import Prepared, prepared
from .state import Versioned, unfitted

Finish: TypeAlias = Callable[[Predictor, Array], Array]
"""Turns a tile's decision values, which are (problems, rows), into its answers."""


class Fitted(Versioned):
    """The part of an estimator that needs only its fitted attributes."""

    kernel: str | KernelFunction
    device: str
    intercept_: np.ndarray

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_form")

    def _is_multilabel(self) -> bool:
        """The model's `multilabel`. `model_of` would be a large part of a lone row's time."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return bool(vars(self)["_form"].get("multilabel"))

    @property
    def coef_(self) -> HostMatrix:
        """The weight of each feature in each problem. Only the linear kernel has them."""
        if self.kernel != Linear.name:
            raise AttributeError("coef_ is only available when using a linear kernel")
        coef = model_of(self).linear_weights()
        (coef if isinstance(coef, np.ndarray) else coef.data).flags.writeable = False
        return coef

    def _prediction_backend(self, model: FittedModel, rows: Input, missing: set[str]) -> Backend:
        device = self.device
        if device == "auto" and rows.gpu is None and model.device != "cpu":
            device = model.device
        if device in missing:
            return cpu_backend()
        try:
            work = rows.count * model.support_vectors.size
            return choose_backend(device, rows.gpu_index, work, np.dtype(model.dtype))
        except SelfTestError as error:
            if self.device != "auto" or rows.gpu is not None:
                raise
            return cpu_instead(error)
        except DeviceUnavailableError as error:
            if rows.gpu is not None:
                raise
            missing.add(device)
            warn(RuntimeWarning(f"Predicting on the CPU. {error}"))
            return cpu_backend()

    def _call_kernel(self, model: FittedModel, rows: Input, backend: Backend) -> Array:
        """The kernel function's values between some rows and those that the model has kept."""
        if not callable(self.kernel):
            raise ValueError("The model was fitted with a kernel function, which is gone.")
        items = Input.of(model.training_items)
        if items.count not in (model.shape_fit[0], len(model.support)):
            raise ValueError("The model's training rows or its support_ were altered.")
        return call_kernel(self.kernel, rows, items, backend)

    def _evaluate(self, X: Data, finish: Finish) -> Data:
        """`finish` of the decisions on X, with a row for each of X's, in X's library."""
        if (known := vars(self).get("_held_out")) is not None and known.X is X:
            return Input.of(X).answer(finish(known.predictor, known.decisions).T)
        ready = prepared(self, hurried=type(X) is np.ndarray and X.shape[:1] <= (FEW_ROWS,))
        if (rows := self._plain_request(X, ready)) is not None:
            predictor = ready.predictor(cpu_backend(), rows.shape[0])
            return np.ascontiguousarray(finish(predictor, predictor.decisions(rows)).T)
        if (client := client_for(X)) is not None:
            return answers(client, X, partial(self._evaluate, finish=finish))[0]
        return self._by_tiles(Input.of(*computed(X)), ready, finish)

    def _plain_request(self, X: Data, ready: Prepared) -> Data:
        """X as checked rows or kernel values, if it is a few host rows that need no tiles."""
        kind = type(ready.model.kernel)
        stays = self.device == "cpu" or (self.device == "auto" and ready.model.device == "cpu")
        if kind is Function and stays and type(X) is np.ndarray and X.ndim:
            is_few = 0 < len(X) <= ready.most_untiled_rows
            return self._call_kernel(ready.model, Input(X, None), cpu_backend()) if is_few else None
        rows = plain_rows(X, self, ready.most_untiled_rows) if stays else None
        if rows is None or kind is Function or (kind is Precomputed and is_sparse(rows)):
            return None
        if kind.nonnegative or rows.dtype not in FLOATS:
            return check_domain(Input(rows, None), kind).as_floats().data
        return rows

    def _by_tiles(self, given: Input, ready: Prepared, finish: Finish) -> Data:
        model = ready.model
        calls = isinstance(model.kernel, Function)
        rows = check_input(given, type(model.kernel), self)
        count = rows.count

        def tile_of(backend: Backend, span: slice) -> Array:
            tile = rows.take(None if span.stop - span.start == count else span)
            if calls:
                return self._call_kernel(model, tile, backend)
            return tile.as_floats().for_backend(backend)

        backend = self._prediction_backend(model, rows, ready.missing)
        with backend.active():
            predictor = ready.predictor(backend, count)
            row_bytes = predictor.expansion.row_bytes(rows.data)
            found = predictor.map(partial(tile_of, backend), count, row_bytes, finish)
        return given.answer(found)

    def _decisions(self, X: Data) -> Data:
        """Each problem's decision values; one problem's as a vector."""
        return self._evaluate(X, lambda _, d: d[0, :] if d.shape[0] == 1 else d)


Estimator = TypeVar("Estimator", bound=Fitted)


def model_of(estimator: Fitted) -> FittedModel:
    """An estimator's model, as its attributes now stand."""
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    return FittedModel.from_attributes(vars(estimator))


def with_model(estimator: Estimator, model: FittedModel) -> Estimator:
    """An estimator with the same parameters, which holds this model."""
    return unfitted(estimator, **model.attributes())
