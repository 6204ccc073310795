#!/usr/bin/env bash
# Check the CUDA backend on a real GPU: its tests, then both backends on the benchmark.
#
#   benchmarks/gpu_check.sh [DATA_FOLDER [RESULTS_FOLDER]]
#
# It runs from a bare checkout and installs nothing. PYTHON names an interpreter that has the
# dependencies, CuPy, pytest, hypothesis, pandas and array-api-strict. Wheels of pure Python
# packages that it lacks can be put in wheels/. The time limits add up to under ten minutes.
set -u
data=$(realpath -m "${1:-data}")
out=$(realpath -m "${2:-results}")
python=${PYTHON:-python3}
cd "$(dirname "$0")/.." && mkdir -p "$out" || exit 1

shopt -s nullglob
for wheel in wheels/*-none-any.whl; do "$python" -m zipfile -e "$wheel" build/wheels; done
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}:$PWD/build/wheels

status=0
step() {
    local seconds=$1 file=$2
    shift 2
    timeout "$seconds" "$@" 2>&1 | tee "$out/$file"
    [ "${PIPESTATUS[0]}" -eq 0 ] || status=1
}

step 90 gpu-info.txt "$python" -m gpusvm info
step 190 gpu-tests.txt "$python" -m pytest -q -m cuda --require-gpu --tb=short \
    $(grep -lE '\b(device|hardware|gpu|backend)[,)]' tests/test_*.py)
grep -q '^cuda:0: .*works' "$out/gpu-info.txt" || exit 1
step 240 gpu-benchmark.txt "$python" -m benchmarks.run --data "$data" --out "$out/gpu.json" \
    --libraries gpusvm-cuda gpusvm-cpu --workloads synthetic-50k main
step 10 gpu-report.md "$python" -m benchmarks.report "$out/gpu.json"
exit $status
