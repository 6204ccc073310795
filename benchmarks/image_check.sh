#!/usr/bin/env bash
# Build the image, and run `gpusvm info` and the small benchmark in it.
#
#   [BASE=image] [TARGET=cpu|cuda] benchmarks/image_check.sh [DATA_FOLDER [RESULTS_FOLDER]]
#
# It uses Docker where an engine answers, and else buildah. See docs/benchmarks.md.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
data=$(realpath -m "${1:-data}")
results=${2:-results}
base=${BASE:-}
target=${TARGET:-cpu}
image=localhost/gpusvm:$target
stand_in=localhost/gpusvm-base:bookworm

fail() {
    echo "image-check: $1" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null ||
        fail "no Docker engine answers, and $1 is missing. Try: apt-get install buildah mmdebstrap"
}

# Debian with Python in /usr/local, as in the default base, made without an image registry.
make_stand_in() {
    need mmdebstrap
    local mirror container
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mmdebstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
        --customize-hook='chroot "$1" python3 -m venv /usr/local' \
        --customize-hook='cd "$1/etc" && truncate -s 0 apt/sources.list hostname resolv.conf' \
        bookworm "$scratch/base.tar" ${mirror:+"$mirror"}
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$scratch/base.tar" /
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$container"
    buildah commit --quiet --rm "$container" "$stand_in"
}

# The values that one of pip's settings has on the host. The last one counts.
pip_setting() {
    "${PYTHON:-python3}" -m pip config list |
        sed -En "s/^(global|install)\.$1='(.*)'$/1 \2/p; s/^:env:\.$1='(.*)'$/2 \1/p" |
        sort -s -k 1,1 | tail -n 1 | cut -d ' ' -f 2- | sed 's/\\n/ /g'
}

# The Dockerfile's secrets: how the host's pip reaches its indexes, less any local folders.
lend_pip_settings() {
    local name value
    echo "[global]" >"$scratch/pip"
    for name in index-url extra-index-url trusted-host proxy timeout; do
        value=$(pip_setting "$name" | sed -E 's,(^| )(file:|/)[^ ]*,,g')
        [[ -z ${value// /} ]] || echo "$name = $value" >>"$scratch/pip"
    done
    options+=(--secret "id=pip,src=$scratch/pip")
    value=$(pip_setting cert)
    value=${value:-${REQUESTS_CA_BUNDLE:-${SSL_CERT_FILE:-}}}
    if [[ -f $value ]]; then
        echo "cert = /run/secrets/certificates" >>"$scratch/pip"
        options+=(--secret "id=certificates,src=$value")
    fi
}

with_docker() {
    docker build "${options[@]}" ${base:+--build-arg "BASE=$base"} "$root"
    docker run --rm --entrypoint gpusvm "$image" info
    docker run --rm "${volumes[@]}" "$image" --workloads small
}

with_buildah() {
    need buildah
    export BUILDAH_ISOLATION=${BUILDAH_ISOLATION:-chroot} # This works inside a container too.
    if [[ -z $base ]]; then
        base=$stand_in
        buildah inspect --type image "$base" &>/dev/null || make_stand_in
    fi
    buildah rmi "$image" &>/dev/null || true # Each run would leave a gigabyte behind.
    buildah build "${options[@]}" --build-arg "BASE=$base" "$root"
    running=$(buildah from --pull-never "$image")
    local format='{{range .OCIv1.Config.Entrypoint}}{{.}} {{end}}' entry
    read -ra entry <<<"$(buildah inspect --format "$format" "$running")"
    buildah run "$running" -- gpusvm info
    buildah run "${volumes[@]}" "$running" -- "${entry[@]}" --workloads small
}

clean_up() {
    [[ -z ${running:-} ]] || buildah rm "$running" >/dev/null
    rm -rf "$scratch"
}

[[ -d $data ]] || fail "there is no data folder $data. See docs/benchmarks.md."
scratch=$(mktemp -d)
trap clean_up EXIT
install -d -m 777 "$scratch/results" # The image's user is not the host's.
volumes=(--volume "$data:/data:ro" --volume "$scratch/results:/results")
options=(--target "$target" --tag "$image")
lend_pip_settings

if docker info &>/dev/null; then engine=docker; else engine=buildah; fi
"with_$engine"
mkdir -p "$results"
cp "$scratch/results/main.json" "$results/image.json"
echo "$engine built $image on ${base:-the default base}. Its results are $results/image.json."
