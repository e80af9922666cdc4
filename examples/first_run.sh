#!/bin/sh
# Compiles a fused LayerNorm, amax and FP8 cast, runs it on a file, and times it. Without a GPU it uses the cpu target.
set -eu
build=${1:-build}
capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | head -n 1 | tr -cd 0-9)
target=$([ "${capability:-0}" -ge 89 ] || echo --target=cpu)
set -x
"$build/fp8c" examples/layer_norm_cast.ir -D K=4096 $target -o "$build/model.so" --dump-kernels="$build/kernels"
"$build/fp8c" run "$build/model.so" examples/layer_norm_cast.safetensors -o "$build/output.safetensors"
"$build/fp8c" bench "$build/model.so"
