#!/usr/bin/env bash
# `run.sh wheels VERSION` fetches what perfci needs beyond PyTorch's usual neighbours, for that
# version of Python. `run.sh test PYTHON` installs those with no network, and runs the GPU's tests.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly WHEELS=build/gpu-wheels ENVIRONMENT=build/gpu
readonly MAX_WHEELS_MB=50
# What a PyTorch image with Transformers has already. None of its dependencies is fetched either.
readonly NEIGHBOURS=(
    charset-normalizer click filelock httpx huggingface-hub jinja2 matplotlib numpy nvidia-ml-py
    packaging prometheus-client psutil rich scipy tokenizers typing-extensions pytest
)

fetch_wheels() {
    rm -rf "$WHEELS" && mkdir -p "$WHEELS"
    # The tests use SQLite, and no cluster.
    printf '%s\n' "${NEIGHBOURS[@]}" psycopg kubernetes pyyaml >"$WHEELS/excludes.txt"
    printf '%s\n' pytest-django hypothesis | .venv/bin/uv pip compile -q pyproject.toml - \
        --python-version "$1" --constraints requirements.txt --excludes "$WHEELS/excludes.txt" \
        --no-header --no-annotate -o "$WHEELS/wanted.txt"
    .venv/bin/python -m pip download -q --disable-pip-version-check --no-deps --only-binary=:all: \
        --python-version "$1" --dest "$WHEELS" -r "$WHEELS/wanted.txt"
    .venv/bin/uv build -q --wheel --out-dir "$WHEELS"
    local megabytes
    megabytes=$(du --summarize --block-size=MB "$WHEELS" | grep -o '^[0-9]*')
    echo "$WHEELS holds $megabytes MB, of $MAX_WHEELS_MB allowed."
    ((megabytes <= MAX_WHEELS_MB))
}

run_tests() {
    local python results=${TEST_GPU_RESULTS:-build/gpu-results} status=0
    python=$("$1" -c 'import sys; print(sys.executable)')
    if ! "$python" -c 'import torch; raise SystemExit(not torch.cuda.is_available())' 2>/dev/null; then
        echo "No GPU: $python has no PyTorch, or its PyTorch finds no NVIDIA GPU." >&2
        echo "Run this on a GPU host, and name another Python with PYTHON=." >&2
        exit 1
    fi
    if [[ ! -d $WHEELS ]]; then
        echo "Run \`make gpu-wheels\` on a host with a network, and copy $WHEELS here." >&2
        exit 1
    fi
    rm -rf "$ENVIRONMENT" "$results/figures.txt"
    "$python" -m venv --without-pip "$ENVIRONMENT"
    "$python" -m pip --python "$ENVIRONMENT/bin/python" install -q --no-index --no-deps "$WHEELS"/*.whl
    # perfci's own code is this folder's, and the neighbours are the given Python's.
    local packages=("$ENVIRONMENT"/lib/python*/site-packages)
    rm -rf "${packages[0]}"/{perfci,workers,dashboard}
    { pwd && "$python" -c 'import site; print(*site.getsitepackages(), sep="\n")'; } \
        >"${packages[0]}/neighbours.pth"
    TEST_GPU_PYTHON=$python CUDA_VISIBLE_DEVICES=0 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
        "$ENVIRONMENT/bin/python" -m pytest -p pytest_django.plugin --durations=0 \
        -m slow tests/gpu || status=$?
    cat "$results/figures.txt"
    echo "The traces are in $results."
    return $status
}

case $1 in
wheels) fetch_wheels "$2" ;;
test) run_tests "$2" ;;
esac
