"""Reading tables: seconds from a file to encoded rows, and how they grow with its size.

python -m benchmarks.tables [--kinds KIND ...]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import pandas as pd

from gpusvm._cli.options import parse
from gpusvm._cli.training_file import TrainingFile

SHAPES = {"rows": [(5_000, 20), (50_000, 20)], "columns": [(100, 1_000), (100, 10_000)]}
KINDS = ("plain", "messy", "parquet")


def write(kind: str, rows: int, columns: int, folder: Path) -> Path:
    """Numbers. A messy table has semicolons, decimal commas, 5% of gaps, and half is text."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns)).round(4))
    if kind == "messy":
        numbers = frame.mask(random.random(frame.shape) < 0.05).iloc[:, ::2]
        texts = pd.DataFrame(random.choice(list("abcd"), numbers.shape))
        frame = pd.concat([numbers, texts], axis=1, ignore_index=True)
    frame = pd.concat([pd.Series(random.integers(2, size=rows), name="y"), frame], axis=1)
    frame = frame.add_prefix("column_")
    if kind == "parquet":
        frame.to_parquet(path := folder / "table.parquet")
    else:
        dialect = {"sep": ";", "decimal": ","} if kind == "messy" else {}
        frame.to_csv(path := folder / "table.csv", index=False, **dialect)
    return path


def seconds(path: Path) -> float:
    """The better of two readings."""

    def read() -> None:
        data = TrainingFile.read(parse(["train", str(path)]))
        data.preprocessor().fit_transform(data.X)

    return min(repeat(read, number=1, repeat=2))


def main() -> None:
    """Print a line for each kind of table and each way to grow."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    with TemporaryDirectory() as folder:
        for kind in parser.parse_args().kinds:
            for axis, shapes in SHAPES.items():
                small, large = (seconds(write(kind, *shape, Path(folder))) for shape in shapes)
                times = f"{small:.3f} s to {large:.3f} s"
                print(f"{kind}, ten times the {axis}: {times}, {large / small:.1f} times")


if __name__ == "__main__":
    main()
