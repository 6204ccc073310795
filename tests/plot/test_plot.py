"""The displays draw the model's own numbers."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError

from gpusvm import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM
from gpusvm.plot import ConvergenceDisplay, DecisionRegionDisplay, SearchDisplay, TubeDisplay

RANDOM = np.random.default_rng(0)
X, Y = make_blobs(60, centers=[(0, 0), (2, 1)], random_state=0)
X3, Y3 = make_blobs(60, centers=[(0, 0), (3, 0), (1, 3)], random_state=0)
LINE = RANDOM.uniform(0, 6, (60, 1))
WAVE = np.sin(LINE[:, 0]) + RANDOM.normal(0, 0.2, 60)
WEIGHTS = RANDOM.uniform(0.2, 3, 60) * (np.arange(60) % 10 > 0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def regions(model, X=X, y=Y, weights=None, **options):
    return DecisionRegionDisplay.from_estimator(
        model.fit(X, y, weights), X, y, sample_weight=weights, grid_resolution=40, **options
    )


def points(artist):
    return np.asarray(artist.get_offsets())


def assert_roles(display, rows, excess, weights):
    """The KKT conditions, given how far each row is past the edge at which it starts to cost."""
    assert display.free.any() and display.bound.any()
    assert_array_equal(points(display.free_), rows[(abs(excess) < 1e-6) & (weights > 0)])
    assert_array_equal(points(display.bound_), rows[(excess > 1e-6) & (weights > 0)])


def test_eight_points():
    X = np.array([(3, 2), (1, 4), (2, 4), (0.5, 4.8), (3, 5), (5, 4), (3.5, 5.5), (5.7, 3)])
    display = regions(SVC(kernel="linear", C=np.inf, tol=1e-9), X, np.repeat([-1, 1], 4))
    assert_array_equal(points(display.free_), [(2, 4), (3, 5)])
    assert not len(points(display.bound_))
    assert_array_equal(points(display.scatters_[1]), X[4:])
    for total, path in zip([6, 7, 8], display.contours_.get_paths(), strict=True):
        assert_allclose(path.vertices.sum(axis=1), total, atol=1e-6)
    assert_array_equal(display.regions, display.xx0 + display.xx1 > 7)
    assert display.figure_ is display.ax_.figure and display.slacks_ is None


@pytest.mark.parametrize("weights", [np.ones(60), WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("class_weight", [None, {0: 0.6, 1: 1.5}])
@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_free_and_bound_rows_and_their_slacks(kind, class_weight, weights):
    model = kind(class_weight=class_weight, tol=1e-9)
    display = regions(model, weights=weights, show_slacks=True)
    excess = 1 - (2 * Y - 1) * model.decision_function(X)
    assert_roles(display, X, excess, weights)
    assert_allclose(display.slacks_.get_sizes(), 250 * excess[display.bound])


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_several_classes(kind, multi_class):
    names, pairs = np.array(["a", "b", "c"]), multi_class == "ovo"
    options = {"nu": 0.3} if kind is NuSVC else {}
    model = kind(multi_class=multi_class, decision_function_shape=multi_class, tol=1e-9, **options)
    display = regions(model, X3, names[Y3], WEIGHTS)
    signs = np.array([[1, 1, 0], [-1, 0, 1], [0, -1, -1]] if pairs else 2 * np.eye(3) - 1)[Y3]
    excess = np.where(signs, 1 - signs * model.decision_function(X3), -np.inf).max(axis=1)
    assert_roles(display, X3, excess, WEIGHTS)
    assert_allclose(display.slacks, excess * display.bound)
    grid = np.column_stack([display.xx0.ravel(), display.xx1.ravel()])
    assert_array_equal(names[display.regions.ravel()], model.predict(grid))
    assert display.contours_ is None


def test_one_class():
    model = OneClassSVM(nu=0.3, tol=1e-9)
    display = regions(model, y=None, weights=WEIGHTS)
    assert_roles(display, X, -model.decision_function(X), WEIGHTS)
    assert list(display.contours_.levels) == [0]


def test_straight_slacks_end_on_the_margin():
    model = SVC(kernel="linear", tol=1e-9)
    display = regions(model, show_slacks=True)
    starts, ends = np.swapaxes(display.slacks_.get_segments(), 0, 1)
    assert_array_equal(starts, X[display.bound])
    assert_allclose(model.decision_function(ends), 2 * Y[display.bound] - 1)
    lengths = np.linalg.norm(ends - starts, axis=1)
    assert_allclose(lengths, display.slacks[display.bound] * model.margin_)


@pytest.mark.filterwarnings("error")
def test_other_containers_and_kernels():
    plain, frame = regions(SVC(kernel="linear", tol=1e-9)), pd.DataFrame(X, columns=["u", "v"])
    named = regions(SVC(kernel="linear", tol=1e-9), frame)
    assert (named.ax_.get_xlabel(), named.ax_.get_ylabel()) == ("u", "v")
    for other in [
        named,
        regions(SVC(kernel="linear", tol=1e-9), sparse.csr_array(X)),
        regions(SVC(kernel=lambda a, b: a @ b.T, tol=1e-9)),
        regions(SVCCV(kernel="linear", Cs=[1.0], tol=1e-9)),
    ]:
        assert_allclose(other.decision, plain.decision, atol=1e-6)
        assert_array_equal(other.bound, plain.bound)


def test_plots_again_on_given_axes():
    _, ax = plt.subplots()
    display = regions(SVC())
    assert display.plot(ax, legend=False) is display
    assert display.ax_ is ax and display.free_.axes is ax and ax.get_legend() is None


@pytest.mark.parametrize("weights", [np.ones(60), WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_tube(kind, weights):
    model = kind(C=3, tol=1e-9).fit(LINE, WAVE, weights)
    display = TubeDisplay.from_estimator(model, LINE, WAVE, sample_weight=weights, show_slacks=True)
    excess = abs(WAVE - model.predict(LINE)) - display.epsilon
    assert_roles(display, np.column_stack([LINE, WAVE]), excess, weights)
    assert_allclose(display.line_.get_ydata(), model.predict(display.grid[:, None]))
    ends = np.array(display.slacks_.get_segments())[:, 1]
    for edge in (display.tube_.get_paths()[0].vertices, ends):
        assert_allclose(abs(edge[:, 1] - model.predict(edge[:, :1])), display.epsilon)


def test_nu_tube_without_free_rows():
    x, y = np.arange(4.0)[:, None], [3, 1, -1, -3]
    model = NuSVR(C=1e-6, nu=0.5, tol=1e-9).fit(x, y)
    display = TubeDisplay.from_estimator(model, x, y)
    assert not display.free.any()
    assert display.epsilon == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("model", [SVC(), SVC(solver="pg"), SVR(), OneClassSVM()], ids=str)
def test_convergence(model):
    display = ConvergenceDisplay.from_estimator(model, X, Y, sample_weight=WEIGHTS)
    assert not hasattr(model, "support_")
    seen = []
    twin = clone(model)._fit(X, Y, WEIGHTS, seen.append)
    assert_array_equal(display.violation_line_.get_ydata(), [now.violation for now in seen])
    assert_array_equal(display.active_line_.get_ydata(), [now.active for now in seen])
    assert (np.diff([0, *display.violation_line_.get_xdata(), display.total_seconds]) > 0).all()
    assert display.final_marker_.get_ydata() == twin.kkt_violation_.max() <= display.tol


def assert_cells(display, search, metric="score", **fixed):
    results, image = search.cv_results_, display.image_.get_array()
    cells = [
        (display.row_values.index(p.get(display.row_name, 0)), display.Cs.index(p["C"]), score)
        for p, score in zip(results["params"], results[f"mean_test_{metric}"], strict=True)
        if fixed.items() <= p.items()
    ]
    assert len(cells) == image.size
    assert all(image[row, column] == score for row, column, score in cells)
    column, row = display.best_marker_.get_xydata()[0].astype(int)
    assert image[row, column] == image.max()


def test_search_with_several_metrics():
    options = {"Cs": [10, 0.1, 1], "gammas": [1, 0.1], "scoring": ["accuracy", "roc_auc"]}
    search = SVCCV(refit="roc_auc", **options).fit(X, Y)
    display = SearchDisplay.from_estimator(search)
    assert_cells(display, search, "roc_auc")
    row, column = display.best
    assert {"C": display.Cs[column], "gamma": display.row_values[row]} == search.best_params_
    assert [label.get_text() for label in display.ax_.get_xticklabels()] == ["0.1", "1", "10"]

    search = SVCCV(refit=False, **options).fit(X, Y)
    assert_cells(SearchDisplay.from_estimator(search, metric="accuracy"), search, "accuracy")
    with pytest.raises(ValueError, match=r"metric must name.*roc_auc"):
        SearchDisplay.from_estimator(search)


@pytest.mark.filterwarnings("ignore:The best")
def test_search_with_several_epsilons():
    search = SVRCV(Cs=3, gammas=2, epsilons=[0.1, 0.9]).fit(LINE, WAVE)
    assert_cells(SearchDisplay.from_estimator(search), search, epsilon=0.1)
    assert_cells(SearchDisplay.from_estimator(search, epsilon=0.9), search, epsilon=0.9)
    with pytest.raises(ValueError, match=r"tried: 0\.1, 0\.9"):
        SearchDisplay.from_estimator(search, epsilon=0.5)


def test_search_without_gamma():
    search = SVRCV(kernel="linear", Cs=[0.1, 1], epsilons=3).fit(LINE, WAVE)
    assert_cells(display := SearchDisplay.from_estimator(search), search)
    assert display.ax_.get_ylabel() == "epsilon"
    search = SVCCV(kernel="linear", Cs=[0.1, 1]).fit(X, Y)
    assert_cells(display := SearchDisplay.from_estimator(search), search)
    assert display.scores.shape == (1, 2)


def test_search_marks_what_a_callable_picked():
    search = SVCCV(Cs=[1e-3, 1], gammas=[0.5], refit=lambda results: 0).fit(X, Y)
    assert SearchDisplay.from_estimator(search).best == (0, 0)


def test_errors_name_the_cause():
    draw, tube, model = DecisionRegionDisplay.from_estimator, TubeDisplay.from_estimator, SVC()
    both = np.column_stack([WAVE, WAVE])
    for error, message, call in [
        (NotFittedError, "not fitted", lambda: draw(model, X, Y)),
        (ValueError, "y is needed", lambda: draw(model.fit(X, Y), X)),
        (ValueError, "rows that the model was fitted on", lambda: draw(model, X[::-1], Y)),
        (ValueError, "rows that the model was fitted on", lambda: draw(model, X[:9], Y[:9])),
        (ValueError, "labels that the model was fitted on", lambda: draw(model, X, 1 - Y)),
        (ValueError, "classes or targets", lambda: draw(model, X, Y3)),
        (ValueError, "grid_resolution", lambda: draw(model, X, Y, grid_resolution=1)),
        (ValueError, "sample_weight", lambda: draw(SVC().fit(X, Y, WEIGHTS), X, Y)),
        (ValueError, "2 feature.*X has 1", lambda: regions(SVC(), LINE)),
        (ValueError, "precomputed", lambda: regions(SVC(kernel="precomputed"), X @ X.T)),
        (ValueError, "one target", lambda: tube(SVR().fit(LINE, both), LINE, both)),
        (ValueError, "multilabel", lambda: regions(SVC(multi_class="ovr"), X, X > 0)),
        (TypeError, "not sklearn", lambda: regions(svm.SVC())),
        (TypeError, "SVR or NuSVR", lambda: tube(model, X, Y)),
        (TypeError, "not .*SVCCV", lambda: ConvergenceDisplay.from_estimator(SVCCV(), X, Y)),
        (TypeError, "SVCCV or SVRCV", lambda: SearchDisplay.from_estimator(model)),
        (NotFittedError, "not fitted", lambda: SearchDisplay.from_estimator(SVCCV())),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()


def test_matplotlib_is_optional():
    code = (
        "import sys, gpusvm; assert 'matplotlib' not in sys.modules; "
        "sys.modules['matplotlib'] = None; import gpusvm.plot"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "gpusvm[plot]" in result.stderr.splitlines()[-1]
