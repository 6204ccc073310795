"""The command line's flags, which are those of `svm-train`, `svm-predict` and `svm-scale`."""

import math
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .._version import __version__
from .complaints import complaint

TYPES = ("C-SVC", "nu-SVC", "one-class", "epsilon-SVR", "nu-SVR")
NUMBERED_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
OTHER_KERNELS = ("laplacian", "chi2", "tanimoto")
"""Named again here, since their classes import NumPy. A test holds the two lists together."""
MOST_EXPONENTS = 10_000
"""In one flag, whose values are listed before the search can count its candidates."""
MAY_BE_NEGATIVE = ("-r", "-l", "-u", "-log2c", "-log2g", "--label", "--ignore", "--keep")
"""The flags whose value may start with a hyphen."""
DECIMALS = {"point": ".", "comma": ","}
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
TABLE_FLAGS = {
    "--label": "label",
    "--ignore": "ignored",
    "--keep": "kept",
    "--no-header": "no_header",
    "--separator": "separator",
    "--decimal": "decimal",
}
FLAGS = {
    "C": "-c",
    "Cs": "-log2c",
    "cache_size": "-m",
    "coef0": "-r",
    "degree": "-d",
    "device": "--device",
    "epsilon": "-p",
    "gamma": "-g",
    "gammas": "-log2g",
    "n_jobs": "--jobs",
    "nu": "-n",
    "tol": "-e",
}
"""The flag for each of the estimators' parameters that has one."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, complaint("error", f"{message}. See {self.prog} --help.") + "\n")


class _AddWeight(Action):
    def __call__(self, _: object, options: Namespace, pair: Any, flag: object = None) -> None:
        try:
            options.weights = [*(options.weights or ()), (pair[0].strip(), float(pair[1]))]
        except ValueError:
            raise ArgumentError(self, f"the weight {pair[1]!r} is not a number") from None


def powers_of_two(text: str) -> list[float]:
    """`begin,end,step` in exponents, as in LIBSVM's grid.py."""
    begin, end, step = map(number, text.split(","))
    if not step or (end - begin) / step < 0:
        raise ValueError(text)
    if (steps := (end - begin) / step + 1e-9) >= MOST_EXPONENTS:
        raise ArgumentTypeError(f"{text} has over {MOST_EXPONENTS:,} values, which is the limit")
    exponents = [begin + step * at for at in range(int(steps) + 1)]
    return sorted(math.exp2(exponent) if exponent < 1024 else math.inf for exponent in exponents)


def number(text: str) -> float:
    """A finite one."""
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _kernel_name(text: str) -> str:
    try:
        return dict(enumerate(NUMBERED_KERNELS)).get(int(text), text)
    except ValueError:
        return text


def _flag(
    parser: ArgumentParser, flag: str, name: str, default: Any, text: str, **more: Any
) -> None:
    more.setdefault("type", str if default is None else type(default))
    shown = "" if default is None else f" (default {default})"
    parser.add_argument(flag, dest=name, default=default, help=text + shown, **more)


def _add_common_flags(parser: ArgumentParser, default_label: str) -> None:
    parser.add_argument("-q", dest="quiet", action="store_true", help="print no summary")
    _flag(parser, "--device", "device", "auto", "cpu, cuda, cuda:N or auto")
    text = f"the label's column in a table, or '' for none (default: {default_label})"
    _flag(parser, "--label", "label", None, text, metavar="COLUMN")
    text = "a table's first line is a row. Columns are then numbers from 1, and -1 is the last."
    parser.add_argument("--no-header", action="store_true", help=text)
    text = "what lies between a table's cells, if that is not found"
    _flag(parser, "--separator", "separator", None, text, choices=SEPARATORS)
    text = "a table's decimal mark, if its cells leave that open"
    _flag(parser, "--decimal", "decimal", None, text, choices=DECIMALS)


def _add_training_flags(parser: ArgumentParser, types: Sequence[int]) -> None:
    _add_common_flags(parser, "the first")
    columns = {"action": "append", "metavar": "COLUMN"}
    _flag(parser, "--ignore", "ignored", None, "a table's column that is no feature", **columns)
    text = "a table's column that is a feature, although it looks like an identifier or free text"
    _flag(parser, "--keep", "kept", None, text, **columns)
    text = "standardise the columns and a regression's target, and keep that in the model"
    parser.add_argument("--scale", action="store_true", help=text)
    _flag(parser, "-s", "type", 0, ", ".join(f"{s} {TYPES[s]}" for s in types), choices=types)
    text = ", ".join([*(f"{t} or {k}" for t, k in enumerate(NUMBERED_KERNELS)), *OTHER_KERNELS])
    names = {"type": _kernel_name, "choices": NUMBERED_KERNELS + OTHER_KERNELS, "metavar": "KERNEL"}
    _flag(parser, "-t", "kernel", "rbf", text, **names)
    _flag(parser, "-d", "degree", 3, "the polynomial's degree")
    _flag(parser, "-r", "coef0", 0.0, "the kernel's constant")
    _flag(parser, "-p", "epsilon", 0.1, "the half-width of epsilon-SVR's tube")
    _flag(parser, "-m", "cache_size", None, "the cache in MB (default: half of free)", type=float)
    _flag(parser, "-e", "tol", 0.001, "the stopping tolerance")
    _flag(parser, "-h", "shrinking", 1, "whether to shrink", choices=(0, 1))
    _flag(parser, "-b", "probability", 0, "whether to fit probabilities", choices=(0, 1))
    pairs = {"nargs": 2, "action": _AddWeight, "metavar": ("LABEL", "WEIGHT")}
    text = "multiply a class's C by a weight; usually joined, as in -w1 5, -w-1 0.5 or -wspam 2"
    _flag(parser, "-w", "weights", None, text, **pairs)
    parser.add_argument("training_file", help="LIBSVM data, or a table as text or Parquet")
    parser.set_defaults(reads=["training_file"], writes=["model_file"])


def _add_scaling_flags(parser: ArgumentParser) -> None:
    _flag(parser, "-l", "lower", -1.0, "the features' lower limit", type=number)
    _flag(parser, "-u", "upper", 1.0, "the features' upper limit", type=number)
    limits = {"nargs": 2, "type": number, "metavar": ("LOWER", "UPPER")}
    _flag(parser, "-y", "y_limits", None, "scale the targets too, to these limits", **limits)
    files = parser.add_mutually_exclusive_group()
    files.add_argument("-s", dest="save_file", help="write the limits and ranges to this file")
    files.add_argument("-r", dest="restore_file", help="take the limits and ranges from this file")
    parser.add_argument("data_file", help="LIBSVM data")
    parser.set_defaults(reads=["data_file", "restore_file"], writes=["save_file"])


def _parser() -> ArgumentParser:
    parser = _Parser("gpusvm", description="Exact kernel SVMs on the CPU and on CUDA.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(reads=[], writes=[])
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, *help_flags: str) -> ArgumentParser:
        """Each but `run` is the module of its name in `commands`."""
        own = commands.add_parser(name, help=text, description=text, add_help=False)
        own.add_argument(*help_flags, "--help", action="help", help="show this help")
        return own

    train = command("train", "train a model, as svm-train does")
    _add_training_flags(train, range(5))
    _flag(train, "-g", "gamma", 0.0, "the kernel's scale; 0 is 1 / features")
    _flag(train, "-c", "C", 1.0, "the cost of an error")
    _flag(train, "-n", "nu", 0.5, "nu")
    _flag(train, "-v", "folds", None, "cross-validate on this many folds instead", type=int)
    train.add_argument("model_file", nargs="?", help="default: the training file's name + .model")

    predict = command("predict", "apply a model, as svm-predict does", "-h")
    _add_common_flags(predict, "as in training")
    _flag(predict, "-b", "probability", 0, "whether to write probabilities", choices=(0, 1))
    predict.add_argument("--scores", action="store_true", help="write decision values too")
    for name in ("test_file", "model_file", "output_file"):
        predict.add_argument(name)
    predict.set_defaults(reads=["test_file", "model_file"], writes=["output_file"])

    tune = command("tune", "choose C and gamma by cross-validation")
    _add_training_flags(tune, (0, 3))
    for flag, name in [("-log2c", "Cs"), ("-log2g", "gammas")]:
        grid = {"type": powers_of_two, "metavar": "BEGIN,END,STEP"}
        _flag(tune, flag, name, None, f"the {name} to try, as exponents of 2", **grid)
    _flag(tune, "-v", "folds", 5, "the number of folds")
    text = "a scikit-learn scorer, such as f1 or r2 (default: accuracy, or mean squared error)"
    _flag(tune, "--scoring", "scoring", None, text, metavar="NAME")
    _flag(tune, "--jobs", "n_jobs", 1, "pieces of the search to run at once")
    tune.add_argument("model_file", nargs="?", help="where to write the best model, if anywhere")

    _add_scaling_flags(
        command("scale", "print a file with its features scaled, as svm-scale does", "-h")
    )
    warmup = command("warmup", "compile now what fits and predictions would compile later", "-h")
    _flag(warmup, "--device", "device", "auto", "cpu, cuda or cuda:N; auto is the CPU and any GPU")
    warmup.add_argument("kernels", nargs="*", metavar="KERNEL", help="by name (default: all)")
    info = command("info", "describe a model, or show versions and which devices work", "-h")
    info.add_argument("model_file", nargs="?")
    info.set_defaults(reads=["model_file"])

    run = command("run", "run a Python program with gpusvm in place of sklearn.svm", "-h")
    run.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    run.add_argument("program", help="a script or, after -m, a module")
    run.add_argument("arguments", nargs="*", default=[], help="the program's own")
    return parser


def _model_file(options: Namespace) -> str | None:
    """What `train` writes."""
    if options.folds is not None:
        return None
    return options.model_file or f"{Path(options.training_file).name}.model"


def _parse_run(words: Sequence[str]) -> Namespace:
    """All that follows the program's name is its own, even `--` and `--help`."""
    if len(words) > 1 and words[1].startswith("-m") and words[1] != "-m":
        words = [words[0], "-m", words[1][2:], *words[2:]]
    ours = 3 if len(words) > 1 and words[1] in ("-m", "--") else 2
    options = _parser().parse_args(words[:ours])
    options.arguments = words[ours:]
    return options


def parse(arguments: Sequence[str]) -> Namespace:
    """Parse, after respelling what argparse would misread: `-w-1 2`, and values like `-1e-3`."""
    if arguments and arguments[0] == "run":
        return _parse_run(arguments)
    words: list[str] = []
    for word in arguments:
        if words and words[-1] in MAY_BE_NEGATIVE:
            words[-1] += f"={word}"
        elif word.startswith("-w") and word != "-w" and "--" not in words:
            words += ["-w", f" {word[2:]}"]  # A word that starts with a space is never a flag.
        else:
            words.append(f" {word}" if "-y" in words[-2:] else word)
    options = _parser().parse_args(words)
    if options.command == "train":
        options.model_file = _model_file(options)
    return options
