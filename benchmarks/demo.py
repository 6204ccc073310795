"""Train a classifier and a regressor on data that ships with scikit-learn."""

import time

from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split

from gpusvm import SVC, SVR

JOBS = [
    ("digits", load_digits, SVC(C=10), "accuracy"),
    ("diabetes", load_diabetes, SVR(C=50, epsilon=20, gamma=10), "R²"),
]

if __name__ == "__main__":
    print("The first fit ever compiles the solver, which takes a few seconds.")
    for name, load, model, metric in JOBS:
        X, X_test, y, y_test = train_test_split(*load(return_X_y=True), random_state=1)
        model.fit(X, y)
        start = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        print(
            f"{type(model).__name__} on {name}: device {model.device_}, "
            f"fit {1000 * seconds:.1f} ms, test {metric} {model.score(X_test, y_test):.3f}"
        )
