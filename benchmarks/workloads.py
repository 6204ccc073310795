"""The benchmark's data sets and the model fitted to each."""

import gzip
import lzma
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import normalize, scale

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
BUNDLED = {"iris": datasets.load_iris, "digits": datasets.load_digits}
FILES = {
    "fashion": "train-images-idx3-ubyte.gz",
    "fashion-14": "train-images-idx3-ubyte.gz",
    "banking77": "banking77.npz",
}


@dataclass(frozen=True)
class Workload:
    """One fit.

    `form` is "dense", "csr", "standard" (dense, columns at mean 0 and variance 1) or "unit" (CSR,
    rows of length 1).
    """

    source: str
    form: str
    model: str
    params: dict[str, Any] = field(default_factory=dict)
    rows: int | None = None
    peers: bool = True  # False where they would take very long
    shuffled: bool = False  # whether the rows are a random choice, instead of the first
    cut: int = 0  # the classes that the target's quantiles make, if any
    tested: int = 10_000  # the rows to predict
    classes: int | None = None  # keeps only the rows of the first so many classes

    def missing_file(self, folder: Path) -> Path | None:
        """The data file that this workload needs and the folder lacks, if any."""
        if self.source in ("synthetic", "blobs", *BUNDLED):
            return None
        name = FILES.get(self.source, f"{self.source}.svm.xz")
        return (
            None if (folder / name).exists() or (DEBIAN_FASHION / name).exists() else folder / name
        )

    def load(self, folder: Path) -> tuple[Any, np.ndarray]:
        """The training rows and their labels. Rows are float64, but banking77's are float32."""
        if self.source == "synthetic":
            return synthetic(self.rows or 0)
        if self.source in BUNDLED:
            return BUNDLED[self.source](return_X_y=True)
        if self.source == "fashion":
            return fashion(folder, "train", self.rows)
        if self.source == "fashion-14":
            X, y = fashion(folder, "train", self.rows)
            return scale(X.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196)), y
        if self.source == "blobs":
            sizes = [45_000, 9000, 3000, 200, 50, 15, 10]
            X, y = datasets.make_blobs(sizes, 9, cluster_std=2, random_state=0)
            return scale(X), y
        if self.source == "banking77":
            X, y, length = banking77(folder, "X", "y", "length")
            return X, scale(np.log(length, dtype=float)) if self.model.endswith("SVR") else y
        X, y = read(folder / f"{self.source}.svm.xz")
        if self.classes:
            kept = np.isin(y, np.unique(y)[: self.classes])
            X, y = X[kept], y[kept]
        order = np.random.default_rng(0).permutation(len(y)) if self.shuffled else np.arange(len(y))
        X, y = self._shaped(X[order[: self.rows]]), y[order[: self.rows]]
        if self.cut:
            y = np.digitize(y, np.quantile(y, np.arange(1, self.cut) / self.cut))
        return X, scale(y) if self.model.endswith("SVR") else y

    def _shaped(self, X: Any) -> Any:
        if self.form in ("csr", "unit"):
            return normalize(X) if self.form == "unit" else X
        return scale(X.toarray()) if self.form == "standard" else X.toarray()

    def load_test(self, folder: Path, X: Any, y: np.ndarray) -> tuple[Any, np.ndarray]:
        """Rows to predict: the test split where there is one, else training rows."""
        path = folder / f"{self.source}.t.svm.xz"
        if self.source == "fashion":
            X, y = fashion(folder, "t10k")
        elif self.source == "banking77" and self.model.endswith("SVC"):
            X, y = banking77(folder, "X_test", "y_test")
        elif path.exists() and self.form != "standard" and not self.cut:
            X, y = read(path, X.shape[1])
            X = self._shaped(X)
        chosen = np.resize(np.random.default_rng(0).permutation(len(y)), self.tested)
        return X[chosen], y[chosen]


def read(path: Path, width: int | None = None) -> tuple[Any, np.ndarray]:
    """A LIBSVM text file, with the 32-bit indices that the peers need."""
    with lzma.open(path) as file:
        X, y = datasets.load_svmlight_file(file, zero_based=False)
    X = sparse.csr_matrix((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
    X.resize(X.shape[0], width or X.shape[1])
    return X, y


def fashion(folder: Path, split: str, rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Fashion-MNIST with pixels in [0, 1], from the data folder or Debian's package."""

    def values(name: str, header: int) -> np.ndarray:
        path = folder / name if (folder / name).exists() else DEBIAN_FASHION / name
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    X = values(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return X[:rows] / 255, values(f"{split}-labels-idx1-ubyte.gz", 8)[:rows].astype(float)


def banking77(folder: Path, rows: str, *columns: str) -> tuple[np.ndarray, ...]:
    """Sentence embeddings in float32, and the named columns that go with them."""
    with np.load(folder / FILES["banking77"]) as arrays:
        return arrays[rows].astype(np.float32), *(arrays[name] for name in columns)


def synthetic(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Four informative columns and fifty faint ones, at any size."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 54))
    noise = 0.1 * random.standard_normal(rows)
    y = np.sign(X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + noise)
    X[:, 4:] *= 0.1
    return X, y


Shuffled = partial(Workload, shuffled=True)
LINEAR = {"kernel": "linear"}
SECTOR_20 = Shuffled("sector", "unit", "SVC", {"C": 4, "gamma": 0.5}, cut=20, tested=500)

SUITES = {
    "main": {
        "a9a": Workload("a9a", "dense", "SVC", {"C": 1}),
        "a9a-hard": Workload("a9a", "dense", "SVC", {"C": 100, "gamma": 0.5}),
        "w8a": Workload("w8a", "csr", "SVC", {"C": 8, "gamma": 0.05}),
        "ijcnn1": Workload("ijcnn1", "dense", "SVC", {"C": 32, "gamma": 2}),
        "cod-rna": Workload("cod-rna", "dense", "SVC", {"C": 10}),
        "letter": Workload("letter", "standard", "SVC", {"C": 16}),
        "fashion-20k": Workload("fashion", "dense", "SVC", {"C": 10}, rows=20_000),
        "reuters": Workload("reuters", "csr", "SVC", {"C": 4, "gamma": 0.5}),
        "cadata": Workload("cadata", "standard", "SVR", {"C": 10, "epsilon": 0.1}),
        "casp": Workload("casp", "standard", "SVR", {"C": 1, "epsilon": 0.1}),
    },
    "tough": {
        "casp-7": Shuffled("casp", "standard", "SVC", {"C": 100, "gamma": 0.5}, 15_000, cut=7),
        "a9a-standard": Shuffled("a9a", "standard", "SVC", {"C": 100, "gamma": 0.02}, 15_000),
        "sector-20": SECTOR_20,
        "sector": Shuffled("sector", "unit", "SVC", {"C": 4, "gamma": 0.5}, tested=500),
        "abalone": Shuffled("abalone", "standard", "SVR", {"C": 100, "gamma": 1, "epsilon": 0.1}),
        "dna": Shuffled("dna", "dense", "SVC", {"C": 8}),
    },
    "classes": {
        "banking77": Workload("banking77", "dense", "SVC", {"C": 10}, tested=3080),
        "banking77-linear": Workload("banking77", "dense", "SVC", LINEAR, tested=3080),
        "banking77-length": Workload("banking77", "dense", "SVR", {"C": 10}, tested=3080),
        "fashion-small": Workload("fashion-14", "standard", "SVC", {"C": 10}, rows=7000),
        "letter-10": Workload("letter", "standard", "SVC", {"C": 16}, classes=10),
        "blobs": Workload("blobs", "standard", "SVC", {"C": 100}),
        "sector-20": SECTOR_20,
    },
    "unseen": {  # Kept out of all tuning.
        "fashion-8k": Workload("fashion", "dense", "SVC", {"C": 3}, rows=8000),
        "abalone-12": Shuffled("abalone", "standard", "SVC", {"C": 10}, cut=12),
        "cadata-30": Shuffled("cadata", "standard", "SVC", {"C": 10}, cut=30),
    },
    "kindred": {  # The tough kinds again, on other data or at other settings.
        "cadata-5": Shuffled("cadata", "standard", "SVC", {"C": 300, "gamma": 0.5}, 10_000, cut=5),
        "w8a-standard": Shuffled("w8a", "standard", "SVC", {"C": 100, "gamma": 0.002}, 15_000),
        "spambase-standard": Shuffled("spambase", "standard", "SVC", {"C": 1000}),
        "sector-6": Shuffled("sector", "unit", "SVC", {"C": 10, "gamma": 1}, cut=6, tested=500),
        "casp-free": Shuffled("casp", "standard", "SVR", {"C": 100, "gamma": 1}, 6000),
        "a9a-4k": Shuffled("a9a", "dense", "SVC", {"C": 8}, 4000),
    },
    "large": {"fashion": Workload("fashion", "dense", "SVC", {"C": 10})},
    "linear": {
        "a9a-linear": Workload("a9a", "dense", "SVC", LINEAR),
        "cadata-linear": Workload("cadata", "standard", "SVR", LINEAR),
    },
    "unscaled": {
        "spambase-rbf": Workload("spambase", "dense", "SVC"),
        **{
            f"spambase-C{C}": Workload(
                "spambase", "dense", "SVC", {"kernel": "linear", "C": C}, peers=False
            )
            for C in (1, 10, 100, 1000)
        },
    },
    "small": {
        "iris": Workload("iris", "dense", "SVC"),
        "heart_scale": Workload("heart_scale", "dense", "SVC"),
        "digits": Workload("digits", "dense", "SVC"),
    },
    "growth": {
        f"synthetic-{rows // 1000}k": Workload(
            "synthetic", "dense", "SVC", {"gamma": 0.1, "cache_size": 1000}, rows, peers=False
        )
        for rows in (50_000, 500_000)
    },
    "family": {
        "cadata-nu": Workload("cadata", "standard", "NuSVR"),
        "cod-rna-nu": Workload("cod-rna", "dense", "NuSVC", {"nu": 0.2}),
        "cod-rna-one-class": Workload("cod-rna", "dense", "OneClassSVM", {"nu": 0.1}),
    },
}
WORKLOADS = {name: workload for suite in SUITES.values() for name, workload in suite.items()}
WORKLOADS["synthetic-1m"] = replace(WORKLOADS["synthetic-50k"], rows=1_000_000)
