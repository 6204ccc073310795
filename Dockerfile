# The benchmark, with data and results on mounted folders. See docs/benchmarks.md.
# pip installs the checkout itself, so there is no version to pin (DL3013).
# The optional secrets lend pip a mirror and its certificates. No layer keeps them.

ARG BASE=python:3.12-slim-bookworm
FROM ${BASE} AS base
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
WORKDIR /opt/gpusvm
COPY pyproject.toml README.md LICENSE ./
COPY gpusvm gpusvm
COPY benchmarks benchmarks
# hadolint ignore=DL3013
RUN --mount=type=secret,id=pip --mount=type=secret,id=certificates \
    PIP_CONFIG_FILE=/run/secrets/pip pip install --no-cache-dir ".[bench]" \
    && install -d -o 1000 -g 1000 /data /results
ENTRYPOINT ["python", "-m", "benchmarks.run", "--data", "/data", "--out", "/results/main.json"]

# The extra brings CUDA's libraries as wheels, and the container runtime brings the driver.
FROM base AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# hadolint ignore=DL3013
RUN --mount=type=secret,id=pip --mount=type=secret,id=certificates \
    PIP_CONFIG_FILE=/run/secrets/pip pip install --no-cache-dir ".[cuda12]"
USER 1000:1000

FROM base AS cpu
USER 1000:1000
