"""The estimators' messages, reworded for someone who has flags and no Python.

Each pattern is a whole phrase, so that it leaves the names of files and columns alone.
"""

import math
import re
from collections.abc import Callable

from .options import FLAGS

NAME = "|".join(FLAGS)


def _grid(found: re.Match[str]) -> str:
    first, *others = (math.log2(float(value)) for value in found[2].split(","))
    begin, step = round(first, 2), round((others[-1] - first) / len(others), 2)
    return f"{FLAGS[found[1]]} {begin:g},{begin + step * len(others):g},{step:g}"


def _candidate(found: re.Match[str]) -> str:
    pairs = re.findall(r"'(\w+)': ([^,}]+)", found[0])
    return " ".join(f"{FLAGS[name]} {float(value):g}" for name, value in pairs)


REWORDINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    rf"The '({NAME})' parameter of \w+": lambda found: FLAGS[found[1]],
    r"(?<=must be )a str among \{[^}]*\} or ": "",
    r" or None(?=\. Got )": "",
    r"\b(Cs|gammas)=\[([^]]+)\]": _grid,
    rf"\{{(?:'(?:{NAME})': [-+.\de]+(?:, )?)+\}}": _candidate,
    r"\b(Raise|raise|Lower|lower|finite|this|specified|The best) (nu|C|tol|gamma)\b": (
        lambda found: f"{found[1]} {FLAGS[found[2]]}"
    ),
    r"\bn_jobs == 0 in Parallel": "--jobs 0",
    r"\bgammas is ignored": "-log2g is ignored",
    r"\bagainst tol=": "against -e ",
    r"\bpassed to kernel='(\w+)'": r"passed to -t \1",
    r"Scale with MinMaxScaler, and clip new rows": "Mend them, or change -t",
    r"\bdevice=['\"]([\w:]+)['\"]": r"--device \1",
    r" \(max_iter=-?\d+\)": "",
    r"Consider pre-processing your data with \w+ or \w+": "Consider --scale",
    r"for example with StandardScaler, or lower -g or degree": "as --scale does, or lower -g or -d",
    r"Scale the features, ": "Add --scale, ",
    r"or a larger epsilon": "or a larger -p",
    r"change the kernel\.": "change -t.",
    r"If y is a regression target, use SVR": "If the labels are measurements, use -s 3",
    r"`y` could represent a regression problem.*": "For regression, use -s 3.",
    r"\by (?=has [\d,]+ classes)": "it ",
    r"Choose other folds, or make error_score a number": "Take fewer folds with -v",
}


def in_flags(message: str) -> str:
    """A message with flags in place of Python's parameters."""
    for pattern, rewording in REWORDINGS.items():
        message = re.sub(pattern, rewording, message)
    return message
