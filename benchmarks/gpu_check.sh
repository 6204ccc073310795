#!/usr/bin/env bash
# Check the CUDA backend on a real GPU, from a bare checkout, installing nothing.
#
#   benchmarks/gpu_check.sh [DATA_FOLDER [RESULTS_FOLDER]] [--steps ...] [--help]
#
# PYTHON names an interpreter that has the dependencies, CuPy, pytest, hypothesis, pandas and
# array-api-strict. Wheels of pure Python packages that it lacks can be put in wheels/.
set -eu
root=$(realpath "$(dirname "$0")/..")
python=${PYTHON:-python3}

shopt -s nullglob
for wheel in "$root"/wheels/*-none-any.whl; do
    "$python" -m zipfile -e "$wheel" "$root/build/wheels"
done
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}:$root/build/wheels
exec "$python" -m benchmarks.gpu_check "$@"
