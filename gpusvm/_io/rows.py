"""Lines of `label index:value ...`, as LIBSVM's data and support vectors are written."""

import math
import re
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import chain, islice
from typing import Any

import numpy as np
from scipy import sparse

from .files import numbered_lines, words_of
from .output import PathLike

INDEX = re.compile(r"\+?0*(\d{1,10})", re.ASCII)
UNDERSCORE = re.compile(r"(?m)^[^#\n]*_")
"""Outside a comment. Python would read 1_0 as ten."""
_LABEL = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_LABELS = rf"{_LABEL}(?:,{_LABEL})*|[^\W\d]\w*"
LINE_START = re.compile(rf"(?:(?:{_LABELS})\s+)?(?:qid|[-+]?\d+):|{_LABEL}\s*(?:#|$)")
"""Any labels and then a pair, or a label alone. A word is no label, but was meant as one."""
LABEL_LIST = re.compile(r"(?m)^[ \t]*[^\s#:,]+,")
TELLING_LINES = 20


def parse_number(word: str, role: str) -> float:
    """A number as C writes it, which may be NaN or infinite."""
    if word.isascii() and "_" not in word:
        try:
            return float(word)
        except ValueError:
            pass
    raise ValueError(f"the {role} {reprlib.repr(word)} is not a number like -1234.5")


def parse_index(word: str) -> int:
    """A feature's index."""
    if not (found := INDEX.fullmatch(word)) or int(found[1]) >= 2**31:
        raise ValueError(f"the index {reprlib.repr(word)} is not an integer from 0 to {2**31 - 1}")
    return int(found[1])


def _check_finite(word: str, role: str) -> None:
    if not math.isfinite(parse_number(word, role)):
        raise ValueError(f"a {role} is NaN or infinite: {reprlib.repr(word)}")


def _check_line(line: str, role: str, count: int | None) -> None:
    """Raise the first fault of a line that should start with so many numbers, or with any list."""
    words = words_of(line.partition("#")[0])
    if count is None:
        leading, pairs = ([], words) if ":" in words[0] else (words[0].split(","), words[1:])
    else:
        leading, pairs = words[:count], words[count:]
        if len(leading) < count or any(":" in word for word in leading):
            raise ValueError(f"it must start with {count} {role}{'s' * (count > 1)}")
    for word in leading:
        _check_finite(word, role)
    if pairs and pairs[0].startswith("qid:"):  # SVMlight's, which the parser passes over.
        del pairs[0]
    last = -1
    for pair in pairs:
        before, colon, value = pair.partition(":")
        if not colon:
            raise ValueError(f"{reprlib.repr(pair)} is not index:value")
        if (index := parse_index(before)) <= last:
            raise ValueError(f"index {index} follows {last}, but indices must be sorted and unique")
        _check_finite(value, "value")
        last = index


@contextmanager
def on_line(number: int) -> Iterator[None]:
    """Name the line in errors."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None


@contextmanager
def _explained(lines: Iterable[tuple[int, str]], role: str, count: int | None) -> Iterator[None]:
    """The parser is quick, but names neither line nor cause. If it fails, look for them."""
    try:
        yield
    except (ValueError, OverflowError):
        for number, line in lines:
            with on_line(number):
                _check_line(line, role, count)
        raise ValueError("a line holds something other than numbers and index:value") from None


def _parse(text: str, lists: bool = False) -> tuple[sparse.csr_matrix, Any]:
    from sklearn.datasets import load_svmlight_file  # It would be a third of `import gpusvm`.

    if "_" in text and UNDERSCORE.search(text):
        raise ValueError("an underscore")
    X, y = load_svmlight_file(BytesIO(text.encode()), zero_based=True, multilabel=lists)
    if not (np.isfinite(X.data).all() and np.isfinite([*chain(*y)] if lists else y).all()):
        raise ValueError("NaN or infinity")
    return X, y


def parse_vectors(
    lines: list[tuple[int, str]], height: int
) -> tuple[np.ndarray, sparse.csr_matrix]:
    """A model's numbered lines, as (vectors, height) coefficients and the vectors."""
    with _explained(lines, "coefficient", height):
        if any("_" in line and UNDERSCORE.match(line) for _, line in lines):
            raise ValueError("an underscore")
        # The comment stands in for the pairs of a vector of zeros.
        parts = [f"{line} #".split(None, height) for _, line in lines]
        coefficients = np.array([part[:-1] for part in parts], float).reshape(len(lines), height)
        if not np.isfinite(coefficients).all():
            raise ValueError("NaN or infinity")
        vectors, _ = _parse("".join(f"0 {part[-1]}\n" for part in parts))
    return coefficients, vectors


def _data_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(text) if not line.startswith("#"))


def looks_like_libsvm(text: str) -> bool:
    """Whether the first line or most lines start as its data does, however they go on."""
    starts = [bool(LINE_START.match(line)) for _, line in islice(_data_lines(text), TELLING_LINES)]
    first_has_pairs = any(":" in line for _, line in islice(_data_lines(text), 1))
    if not starts or (starts[0] and first_has_pairs):
        return True
    return 2 * sum(starts) > len(starts) and (starts[0] or ":" in text)


def has_label_lists(text: str) -> bool:
    """Whether a line has several labels, as in `1,3 1:2.5`."""
    return "," in text and LABEL_LIST.search(text) is not None


def lacks_labels(text: str) -> bool:
    """Whether every line starts with a pair."""
    return all(":" in line.split(maxsplit=1)[0] for _, line in _data_lines(text))


def check_no_line_is_blank(text: str, path: PathLike) -> None:
    """Where a row needs no label, a blank line between rows may be a row of zeros."""
    last = None
    for number, _ in numbered_lines(text):
        if last is not None and number > last + 1:
            cause = "it is blank, and may be a row of zeros. Write 1:0 for that, or delete it."
            raise ValueError(f"{path}, line {last + 1}: {cause}")
        last = number


def _parse_data(text: str, path: PathLike, lists: bool) -> tuple[sparse.csr_matrix, Any]:
    try:
        with _explained(_data_lines(text), "label", None if lists else 1):
            X, y = _parse(text, lists)
    except ValueError as error:
        raise ValueError(f"{path} is not LIBSVM data (label index:value ...): {error}") from error
    if not len(y):
        raise ValueError(f"{path} has no rows")
    return X, y


def parse_data(text: str, path: PathLike) -> tuple[sparse.csr_matrix, np.ndarray]:
    """A data file's rows, in which index i is column i, and their labels."""
    if has_label_lists(text):
        number, line = next(each for each in _data_lines(text) if LABEL_LIST.match(each[1]))
        raise ValueError(
            f"{path}, line {number}: the label {reprlib.repr(line.split()[0])} has a comma. Write "
            "a fraction like 1.5. Several labels suit only classifiers that are trained on such."
        )
    return _parse_data(text, path, lists=False)


def parse_label_lists(
    text: str, path: PathLike
) -> tuple[sparse.csr_matrix, list[tuple[float, ...]]]:
    """Like `parse_data`, where a line has any number of labels, with commas between them."""
    return _parse_data(text, path, lists=True)
