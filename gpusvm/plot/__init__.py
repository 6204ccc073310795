"""Pictures of models, fits and searches, as scikit-learn style displays."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "gpusvm.plot needs matplotlib, which the `plot` extra brings: pip install 'gpusvm[plot]'"
    ) from error

from ._convergence import ConvergenceDisplay
from ._regions import DecisionRegionDisplay
from ._search import SearchDisplay
from ._tube import TubeDisplay

__all__ = ["ConvergenceDisplay", "DecisionRegionDisplay", "SearchDisplay", "TubeDisplay"]
