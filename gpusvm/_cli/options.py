"""The command line's flags, which are those of LIBSVM's `svm-train` and `svm-predict`."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._version import __version__

TYPES = "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR"
KERNELS = "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed"


def powers_of_two(text: str) -> list[float]:
    """`begin,end,step` in exponents, as in LIBSVM's grid.py."""
    begin, end, step = map(float, text.split(","))
    if not step or (end - begin) / step < 0:
        raise ValueError(text)
    return sorted(np.exp2(begin + step * np.arange(int((end - begin) / step + 1e-9) + 1)).tolist())


def _flag(
    parser: ArgumentParser, flag: str, name: str, default: Any, text: str, **more: Any
) -> None:
    more.setdefault("type", type(default))
    shown = "" if default is None else f" (default {default})"
    parser.add_argument(flag, dest=name, default=default, help=text + shown, **more)


def _add_training_flags(parser: ArgumentParser, types: Sequence[int]) -> None:
    _flag(parser, "-s", "type", 0, TYPES, choices=types)
    _flag(parser, "-t", "kernel", 2, KERNELS, choices=range(5))
    _flag(parser, "-d", "degree", 3, "the polynomial's degree")
    _flag(parser, "-r", "coef0", 0.0, "the kernel's constant")
    _flag(parser, "-p", "epsilon", 0.1, "the half-width of epsilon-SVR's tube")
    _flag(parser, "-m", "cache_size", None, "the cache in MB (default: half of free)", type=float)
    _flag(parser, "-e", "tol", 0.001, "the stopping tolerance")
    _flag(parser, "-h", "shrinking", 1, "whether to shrink", choices=(0, 1))
    pairs = {"nargs": 2, "type": float, "action": "append", "metavar": ("LABEL", "WEIGHT")}
    text = "multiply a class's C by a weight; usually joined, as in -w1 5 or -w-1 0.5"
    _flag(parser, "-w", "weights", None, text, **pairs)
    parser.add_argument("training_file")


def _parser() -> ArgumentParser:
    parser = ArgumentParser("gpusvm", description="Exact kernel SVMs on the CPU and on CUDA.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> ArgumentParser:
        own = commands.add_parser(name, help=text, description=text, add_help=False)
        own.add_argument("--help", action="help", help="show this help")
        own.add_argument("-q", dest="quiet", action="store_true", help="print no summary")
        _flag(own, "--device", "device", "auto", "cpu, cuda, cuda:N or auto")
        return own

    train = command("train", "train a model, as svm-train does")
    _add_training_flags(train, range(5))
    _flag(train, "-g", "gamma", 0.0, "the kernel's scale; 0 is 1 / features")
    _flag(train, "-c", "C", 1.0, "the cost of an error")
    _flag(train, "-n", "nu", 0.5, "nu")
    _flag(train, "-b", "probability", 0, "whether to fit probabilities", choices=(0, 1))
    _flag(train, "-v", "folds", None, "cross-validate on this many folds instead", type=int)
    train.add_argument("model_file", nargs="?", help="default: the training file's name + .model")

    predict = command("predict", "apply a model, as svm-predict does")
    _flag(predict, "-b", "probability", 0, "whether to write probabilities", choices=(0, 1))
    for name in ("test_file", "model_file", "output_file"):
        predict.add_argument(name)

    tune = command("tune", "choose C and gamma by cross-validation")
    _add_training_flags(tune, (0, 3))
    for flag, name in [("-log2c", "Cs"), ("-log2g", "gammas")]:
        _flag(tune, flag, name, None, "exponents to try, as begin,end,step", type=powers_of_two)
    _flag(tune, "-v", "folds", 5, "the number of folds")
    _flag(tune, "--jobs", "n_jobs", 1, "pieces of the search to run at once")
    tune.add_argument("model_file", nargs="?", help="where to write the best model, if anywhere")

    commands.add_parser("info", help="show versions, and which devices work")
    return parser


def parse(arguments: Sequence[str]) -> Namespace:
    """Parse, after respelling what argparse would misread: `-w-1 2`, and values like `-1e-3`."""
    words: list[str] = []
    for word in arguments:
        if weight := re.fullmatch(r"-w([+-]?\d+)", word):
            words += ["-w", weight[1]]
        elif words and words[-1] in ("-r", "-log2c", "-log2g"):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return _parser().parse_args(words)
