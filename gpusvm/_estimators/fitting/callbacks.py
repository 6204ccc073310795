"""scikit-learn's callbacks, from its version 1.9 on. Each stage of a solve is one of its tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

from ..._containers import Data
from ..._solvers.clock import Clock
from ..._solvers.problem.solution import Solution
from ..._solvers.stages import STAGES
from ..input.dataset import Dataset
from ..model import FittedModel

if find_spec("sklearn.callback") is not None:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
else:
    CallbackSupportMixin, with_callbacks = type("NoCallbacks", (), {}), lambda method: method


class Callbacks(NamedTuple):
    """The callbacks of one fit."""

    context: Any  # scikit-learn's, of the whole fit
    arguments: dict[str, Data]  # of every hook

    def follow(
        self, stages: Iterator[Solution], clock: Clock, model_of: Callable[[Solution], FittedModel]
    ) -> Solution:
        """Run the stages until a callback says stop. Models are made only if one asks for them."""
        for _ in range(STAGES):
            task = self.context.subcontext(task_name="stage")
            task.call_on_fit_task_begin(**self.arguments)
            solution = next(stages)

            def attributes(solution: Solution = solution) -> dict[str, object]:
                return model_of(solution).attributes()

            stop = task.call_on_fit_task_end(**self.arguments, reconstruction_attributes=attributes)
            if stop or clock.stopped:
                break
        return solution


def has_callbacks(estimator: object) -> bool:
    """Whether any are set."""
    return bool(getattr(estimator, "_skl_callbacks", None))


@contextmanager
def calling_back(estimator: Any, data: Dataset) -> Iterator[Callbacks | None]:
    """The task of a whole fit, which the estimator holds when the block ends."""
    if not has_callbacks(estimator):
        yield None
        return
    metadata = data.metadata or None
    arguments = {"estimator": estimator, "X": data.X, "y": data.y, "metadata": metadata}
    context = estimator._init_callback_context(max_subtasks=STAGES)
    yield Callbacks(context.call_on_fit_task_begin(**arguments), arguments)
    context.call_on_fit_task_end(**arguments, reconstruction_attributes={})
