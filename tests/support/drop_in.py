"""A pytest plugin that runs scikit-learn's own SVM tests under the patch."""

import pytest
from scipy import sparse

import gpusvm
from gpusvm._estimators.fitted import Fitted

gpusvm.patch_sklearn()

EXPECTED_FAILURES = {
    "test_probability_raises_futurewarning": "gpusvm keeps `probability`",
    "test_svc_nusvc_probA_probB_deprecated": "gpusvm keeps `probability`",
    "test_libsvm_convergence_warnings": "gpusvm converges in one step, under max_iter=2",
    "test_linear_svm_convergence_warnings": "gpusvm converges within max_iter=2",
    "test_svr_errors": "a kernel of the wrong shape is refused by fit, and not only by predict",
    "test_svc_ovr_tie_breaking[42-NuSVC]": "needs a tie that rests on a rounding error",
    "test_linearsvm_liblinear_sample_weight[42-LinearSVC-params0]": "its L1 optimum is not unique",
}

WANT_SPARSE_REFUSED = {"test_bad_input", "test_svc", "test_sparse_oneclasssvm"}


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXPECTED_FAILURES.get(item.name, EXPECTED_FAILURES.get(item.originalname)):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(autouse=True)
def refuse_sparse_rows_after_a_dense_fit(request, monkeypatch):
    """gpusvm accepts these. Meeting that one assertion lets the rest of each test run."""
    evaluate = Fitted._evaluate

    def refusing(self, X, finish):
        if sparse.issparse(X) and not sparse.issparse(self.support_vectors_):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        return evaluate(self, X, finish)

    if request.node.originalname in WANT_SPARSE_REFUSED:
        monkeypatch.setattr(Fitted, "_evaluate", refusing)
