#!/usr/bin/env bash
# Installs what the real-engine tests drive, under $PERFCI_ENGINES_DIR:
#
#   python/   Python 3.10, the newest that both this vLLM and the Llumnix of its time accept
#   stock/    vLLM 0.6.3's stock wheel, to be run over the simulated device
#   current/  a current vLLM's stock wheel, likewise, and vllm-router
#   vllm-VERSION/, sglang-VERSION/   the oldest and newest releases that the device drives
#   cpu/      vLLM's CPU back end, built from its source package
#   models/   the model that they serve
#   vision/   marks that models/ also has one that takes images
#
# Usage: setup.sh [PART]...    (default: all)
# Needs micromamba, and for cpu a C++ compiler. A finished part is not made again.
set -euo pipefail

readonly VLLM=vllm==0.6.3.post1
readonly ALSO=(transformers==4.45.2 setuptools) # triton imports setuptools without declaring it
readonly RESOLVE_AS_OF=2025-02-15
readonly CURRENT=(vllm==0.35.0 vllm-router==0.1.17)
readonly MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
readonly VISION_MODEL=HuggingFaceTB/SmolVLM-256M-Instruct
readonly RELEASES=(vllm-0.11.0 vllm-0.23.0 vllm-0.36.0 sglang-0.5.23 sglang-1.0.1)
# The device runs none of SGLang's kernels, and not every index has them for its newest release.
readonly SGLANG_KERNELS=(sglang-kernel sgl-deep-ep sgl-deep-gemm sgl-fa3 sgl-flash-mla
    sgl-deepseek-recipe tml-renderers)

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
engines=$(realpath -m "${PERFCI_ENGINES_DIR:-$HOME/.cache/perfci-engines}")

uv() { "$repo/.venv/bin/uv" --quiet --no-config "$@"; }

conda_environment() { micromamba create --quiet --yes --channel conda-forge --prefix "$@"; }

# Prints a pin for everything that vLLM needs, less the named packages and `pyairports`.
pins_without() {
    printf '%s\n' pyairports "$@" >"$scratch/excludes.txt"
    printf '%s\n' "$VLLM" "${ALSO[@]}" |
        "$repo/.venv/bin/uv" --no-config pip compile - --python "$engines/python/bin/python" \
            --exclude-newer "$RESOLVE_AS_OF" --excludes "$scratch/excludes.txt" \
            --no-header --no-annotate
}

# The OpenAI server imports `outlines` at its first request, and `outlines` imports a list of
# airports from a package that no longer installs.
stub_pyairports() {
    local package=$1/lib/python3.10/site-packages/pyairports
    mkdir -p "$package"
    echo 'AIRPORT_LIST = []' >"$package/airports.py"
}

install_libnuma() {
    [[ -e /usr/include/numa.h ]] && return
    local apt=(apt-get -qq -o DPkg::Lock::Timeout=300)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install --no-install-recommends libnuma-dev
}

make_python() { conda_environment "$engines/python" python=3.10; }

make_stock() {
    ensure python
    pins_without >"$scratch/stock.txt"
    uv venv --python "$engines/python/bin/python" "$engines/stock"
    uv pip sync --python "$engines/stock/bin/python" --compile-bytecode "$scratch/stock.txt"
    stub_pyairports "$engines/stock"
}

make_current() {
    uv venv --python "$repo/.venv/bin/python" "$engines/current"
    uv pip install --python "$engines/current/bin/python" --compile-bytecode "${CURRENT[@]}"
}

make_release() {
    local wanted=("${1/-/==}")
    [[ $1 == vllm-0.11.0 ]] && wanted+=('transformers<5')
    printf '%s\n' "${SGLANG_KERNELS[@]}" >"$scratch/kernels.txt"
    uv venv --python "$repo/.venv/bin/python" "$engines/$1"
    uv pip install --python "$engines/$1/bin/python" --excludes "$scratch/kernels.txt" "${wanted[@]}"
}

make_vision() {
    ensure models
    uv tool run --from huggingface-hub hf download --quiet "$VISION_MODEL" \
        --include '*.json' --local-dir "$engines/models/${VISION_MODEL#*/}"
    mkdir "$engines/vision"
}

make_cpu() {
    local python=$engines/cpu/bin/python
    ensure python
    install_libnuma
    # conda-forge has a CPU build of the torch that this vLLM needs; the wheels are CUDA builds.
    conda_environment "$engines/cpu" python=3.10 'pytorch=2.4.1=cpu_mkl*' \
        'torchvision=0.19.1=cpu*' numpy=1.26.4
    pins_without torch torchvision xformers nvidia-ml-py ray | grep -v '^vllm==' >"$scratch/cpu.txt"
    uv pip install --python "$python" --compile-bytecode --no-deps --requirements "$scratch/cpu.txt"
    uv pip install --python "$python" --exclude-newer "$RESOLVE_AS_OF" \
        'cmake==3.30.*' ninja setuptools-scm wheel
    # Kept out of the cache, where this build would sit under the same version as the stock wheel.
    PATH=$engines/cpu/bin:$PATH VLLM_TARGET_DEVICE=cpu VLLM_CPU_DISABLE_AVX512=true \
        nice -n 15 "$repo/.venv/bin/uv" --no-config pip install --python "$python" \
        --no-cache --compile-bytecode --no-deps --no-build-isolation --no-binary vllm "$VLLM"
    stub_pyairports "$engines/cpu"
}

make_models() {
    uv tool run --from huggingface-hub hf download --quiet "$MODEL" \
        config.json generation_config.json model.safetensors \
        tokenizer.json tokenizer_config.json special_tokens_map.json \
        --local-dir "$engines/models/${MODEL#*/}"
}

# A part is marked only once it is whole, so an interrupted one is made again from nothing.
ensure() {
    local part=$1
    [[ -e $engines/$part/.complete ]] && return
    echo "Making $engines/$part" >&2
    rm -rf "${engines:?}/$part"
    if [[ $part == *-* ]]; then make_release "$part"; else "make_$part"; fi
    touch "$engines/$part/.complete"
}

(($#)) || set -- stock current models vision cpu "${RELEASES[@]}"
for part; do
    if [[ ! $part =~ ^(stock|current|models|vision|cpu|(vllm|sglang)-[0-9.]+)$ ]]; then
        echo "setup.sh: unknown part \"$part\" (choose from stock, current, models, vision, cpu, ${RELEASES[*]})" >&2
        exit 2
    fi
done

mkdir -p "$engines"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for part; do
    ensure "$part"
done
