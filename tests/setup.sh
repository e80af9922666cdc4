#!/bin/sh
# Installs what is missing. "build" is enough to build and run fp8c; "test" adds the test and lint tools.
# System packages come from apt. Everything else goes under build/.
set -eu
cd "$(dirname "$0")/.."
level=${1:-build}
missing=

need_program() { command -v "$1" >/dev/null || missing="$missing $2"; }
need_header() { echo "#include <$1>" | cc -E - >/dev/null 2>&1 || missing="$missing $2"; }
has_cuda() {
  for root in "${CUDA_HOME:-/nonexistent}" build/cuda/nvidia/cu13 ${SYSTEM_CUDA-/usr/local/cuda}; do
    grep -qs 'define CUDA_VERSION 13' "$root/include/cuda.h" && return
  done
  return 1
}

need_program cc gcc
need_program c++ g++
need_program flex flex
need_program bison bison
need_header cjson/cJSON.h libcjson-dev
if [ "$level" = test ]; then
  need_header cmocka.h libcmocka-dev
  need_program ccache ccache
  need_program chromium chromium
  need_program clang-format clang-format
  need_program clang-tidy clang-tidy
fi

install_system_packages() {
  [ $# -gt 0 ] || return 0
  command -v apt-get >/dev/null || { echo "Install these, or your system's equivalents: $*" >&2; exit 1; }
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  echo "Installing: $*"
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

install_python_packages() {
  [ -x build/venv/bin/pip ] || python3 -m venv build/venv
  if ! has_cuda; then
    echo "No CUDA 13 toolkit: fetching NVRTC, cuBLASLt and the headers from NVIDIA's wheels"
    build/venv/bin/pip install -q --upgrade --target build/cuda 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cublas==13.1.*' \
      'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*'
  fi
  if [ "$level" = test ] && ! cmp -s tests/requirements.txt build/venv/requirements.txt; then
    # uv unpacks PyTorch's gigabytes several times as fast as pip does.
    build/venv/bin/pip install -q 'uv>=0.9,<1'
    build/venv/bin/uv pip install -q --python build/venv/bin/python -r tests/requirements.txt
    cp tests/requirements.txt build/venv/requirements.txt
  fi
}

python_job=
if [ "$level" = test ] || ! has_cuda; then
  python3 -c 'import ensurepip' 2>/dev/null || install_system_packages python3-venv
  install_python_packages &
  python_job=$!
  trap wait EXIT
fi
# shellcheck disable=SC2086
install_system_packages $missing
[ -z "$python_job" ] || wait "$python_job"
