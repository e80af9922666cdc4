#!/bin/sh
# Trains a small network under each recipe, and prints the losses side by side. usage: run.sh [cpu|gpu] [STEPS] [SEED]
set -eu
here=$(dirname "$0")
fp8c=${FP8C:-$here/../../build/fp8c}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

target=--target=cpu
cuda=
if [ "${1:-cpu}" = gpu ]; then
  root=${CUDA_HOME:-/usr/local/cuda}
  runtime=$(find "$root"/lib*/ -name libcudart.so.13 | head -n 1)
  target=
  cuda="-DON_GPU -I$root/include $runtime -Wl,-rpath,$(dirname "$runtime")"
fi

"$fp8c" "$here/optimiser.ir" $target -o "$folder/optimiser.so"
networks=
for recipe in none tensorwise delayed rowwise rowwise_with_gw_hp; do
  "$fp8c" "$here/network.ir" --train=w1,b1,w2,w3 --recipe=$recipe $target -o "$folder/$recipe.so"
  networks="$networks ./$recipe.so"
done
${CC:-cc} -O2 -I"$here/../../runtime" "$here/train.c" $cuda -ldl -lm -o "$folder/train"
cd "$folder"
./train "${2:-300}" "${3:-1}" ./optimiser.so $networks
