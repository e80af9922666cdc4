// What only a GPU has. host.cuh holds a plain twin of each function.
#pragma once

#include "formats.cuh"
#include "target.h"

#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

// A parameter that the copy engine reads where it lies.
#define IN_PLACE const __grid_constant__

namespace fp8c {

// Those of the GPU that this kernel is compiled for.
DEVICE constexpr Capabilities capabilities() {
  Capabilities found = 0;
#define TARGET(sm, capabilities) found = __CUDA_ARCH__ >= 10 * sm ? capabilities : found;
#include "targets.def"
  return found;
}

DEVICE int thread_index() { return threadIdx.x; }
DEVICE unsigned block_index() { return blockIdx.x; }
DEVICE unsigned block_count() { return gridDim.x; }
DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(~0U, value, lanes); }
DEVICE unsigned warp_max(unsigned value) { return __reduce_max_sync(~0U, value); }
DEVICE unsigned warp_sum(unsigned value) { return __reduce_add_sync(~0U, value); }
DEVICE unsigned warp_ballot(bool value) { return __ballot_sync(~0U, value); }
DEVICE int count_bits(unsigned bits) { return __popc(bits); }
template <class T> DEVICE T atomic_max(T *target, T value) { return atomicMax(target, value); }
DEVICE void atomic_add(unsigned long long *target, unsigned long long value) { atomicAdd(target, value); }
// The optimiser then derives nothing from how the value came about.
DEVICE void make_opaque(unsigned &value) { asm volatile("" : "+r"(value)); }
DEVICE void fence() { __threadfence(); }
DEVICE unsigned permute(unsigned a, unsigned b, unsigned selector) { return __byte_perm(a, b, selector); }

template <int BYTES> DEVICE unsigned char *shared_memory() {
  __shared__ __align__(16) unsigned char bytes[BYTES];
  return bytes;
}

DEVICE unsigned char *dynamic_shared_memory() {
  extern __shared__ __align__(1024) unsigned char dynamic_bytes[];
  return dynamic_bytes;
}

// Each NUMBER is an array of its own.
template <class T, int COUNT, int NUMBER> DEVICE T *shared_array() {
  __shared__ __align__(16) T items[COUNT];
  return items;
}

// Kernels are launched while the one before still runs, so each calls this before it touches memory.
DEVICE void await_earlier_kernels() {
  if constexpr ((capabilities() & EARLY_DEPENDENTS) != 0)
    asm volatile("griddepcontrol.launch_dependents;");
  if constexpr ((capabilities() & DEPENDENT_LAUNCH) != 0)
    asm volatile("griddepcontrol.wait;" ::: "memory");
}

enum Caching { KEEP, EVICT_FIRST };

template <int WORDS> DEVICE void load_words(const void *address, unsigned *words) {
  if constexpr (WORDS == 4) {
    uint4 v = *(const uint4 *)address;
    words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
  } else {
    uint2 v = *(const uint2 *)address;
    words[0] = v.x, words[1] = v.y;
  }
}

template <int WORDS> DEVICE void store_words(void *address, const unsigned *words) {
  if constexpr (WORDS == 4)
    *(uint4 *)address = uint4{words[0], words[1], words[2], words[3]};
  else if constexpr (WORDS == 2)
    *(uint2 *)address = uint2{words[0], words[1]};
  else
    *(unsigned *)address = words[0];
}

// The optimiser sometimes splits a plain assignment into single words. An intrinsic stops that, but FP8 casts then need
// up to 16 more registers. For their two words, an empty statement that it cannot move is enough.
template <int WORDS, Caching CACHING> DEVICE void store_global_words(void *address, const unsigned *words) {
  if constexpr (WORDS == 4) {
    uint4 value{words[0], words[1], words[2], words[3]};
    CACHING == KEEP ? __stwb((uint4 *)address, value) : __stcs((uint4 *)address, value);
  } else if constexpr (CACHING == KEEP) {
    store_words<WORDS>(address, words);
    asm volatile("");
  } else {
    __stcs((uint2 *)address, uint2{words[0], words[1]});
  }
}

// fmaxf and fminf would drop NaN.
DEVICE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}

DEVICE float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}

// Of two pairs of bf16 with no signs. max.xorsign.abs could take any, but CUDA 13.0's assembler turns that of a product
// and zero into a ReLU, which loses the negative values.
DEVICE unsigned larger_magnitudes(unsigned a, unsigned b) {
  asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  return a;
}

// Of two pairs of bf16. Adding -0 changes nothing, and sm_89 has no plain product.
DEVICE unsigned multiply_pairs(unsigned a, unsigned b) {
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(0x80008000));
  return a;
}

DEVICE float reciprocal_root(float a) { return rsqrtf(a); }

// Short, and with no branch: with expf and a true division, a SwiGLU kernel would be bound by arithmetic.
// `missed` is what rounding the exponent lost, which would otherwise grow with |a|.
DEVICE float logistic(float a) {
  float x = smaller(larger(a, -100.0F), 100.0F), exponent = x * -1.442695041F, power, result;
  float missed = fmaf(exponent, -0.6931471806F, -x);
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(fmaf(power, 1.0F + missed, 1.0F)));
  return result;
}

// Each instruction puts its first source in the high half.
#define PAIRED_CAST(Type, Result, constraint, instruction)                                                             \
  DEVICE unsigned encode_pair(Type, float low, float high) {                                                           \
    Result pair;                                                                                                       \
    asm(instruction " %0, %1, %2;" : constraint(pair) : "f"(high), "f"(low));                                          \
    return pair;                                                                                                       \
  }
PAIRED_CAST(f16, unsigned, "=r", "cvt.rn.f16x2.f32")
PAIRED_CAST(bf16, unsigned, "=r", "cvt.rn.bf16x2.f32")
PAIRED_CAST(e4m3, unsigned short, "=h", "cvt.rn.satfinite.e4m3x2.f32")
PAIRED_CAST(e5m2, unsigned short, "=h", "cvt.rn.satfinite.e5m2x2.f32")
#undef PAIRED_CAST

DEVICE float decode(f16, unsigned code) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)code));
  return value;
}

DEVICE float decode(e5m2, unsigned code) { return decode(f16{}, code << 8); }

DEVICE float decode(e4m3, unsigned code) {
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((unsigned short)code));
  return decode(f16{}, halves);
}

} // namespace fp8c
