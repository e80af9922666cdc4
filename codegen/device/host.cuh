// gpu.cuh for the cpu target, where a block's threads are fibers. It includes no system header: their macros could
// clash with a model's names.
#pragma once

#include "formats.cuh"
#include "host_thread.h"

#define KERNEL(...) static void
#define IN_PLACE const
// The runtime calls a kernel as the CUDA driver does, with a pointer to each argument.
#define HOST_ENTRY(kernel)                                                                                             \
  extern "C" void host_##kernel(void **arguments) { fp8c::call_with(fp8c::kernel, arguments); }

extern "C" float expf(float), logf(float), sqrtf(float), tanhf(float), erff(float), fabsf(float), powf(float, float);

namespace fp8c {

template <class... Parameters> void call_with(void (*kernel)(Parameters...), void **arguments) {
  struct Call { // Only braces evaluate their arguments in order.
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  Call{kernel, *static_cast<Parameters *>(*arguments++)...};
}

inline int thread_index() { return host_thread()->thread; }
inline unsigned block_index() { return host_thread()->block; }
inline unsigned block_count() { return host_thread()->blocks; }
inline void sync_block() { host_sync_block(); }
inline void sync_warp() { host_share_with_warp(0); }

inline float shuffle_xor(float value, int lanes) {
  return as_float(host_share_with_warp(as_bits(value))[thread_index() % 32 ^ lanes]);
}

inline unsigned warp_max(unsigned value) {
  const unsigned *values = host_share_with_warp(value);
  for (int lane = 0; lane < 32; lane++)
    value = values[lane] > value ? values[lane] : value;
  return value;
}

inline unsigned warp_sum(unsigned value) {
  const unsigned *values = host_share_with_warp(value);
  unsigned sum = 0;
  for (int lane = 0; lane < 32; lane++)
    sum += values[lane];
  return sum;
}

inline unsigned warp_ballot(bool value) { return warp_sum(unsigned(value) << thread_index() % 32); }
inline int count_bits(unsigned bits) { return __builtin_popcount(bits); }

inline void atomic_add(unsigned long long *target, unsigned long long value) { *target += value; }

template <class T> T atomic_max(T *target, T value) {
  T old = *target;
  *target = value > old ? value : old;
  return old;
}

inline void make_opaque(unsigned &) {}
inline void fence() {}
inline void await_earlier_kernels() {}

inline unsigned permute(unsigned a, unsigned b, unsigned selector) {
  unsigned long long bytes = a | (unsigned long long)b << 32;
  unsigned result = 0;
  for (int i = 0; i < 4; i++)
    result |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

template <int BYTES> unsigned char *shared_memory() { return host_shared_memory(BYTES); }

// One thread of the host runs a whole block.
template <class T, int COUNT, int NUMBER> T *shared_array() {
  static __thread T items[COUNT];
  return items;
}

// As aligned as the GPU's accesses, so that UBSan reports what would fault there.
template <int WORDS> struct alignas(4 * WORDS) Words { unsigned words[WORDS]; };

template <int WORDS> void load_words(const void *address, unsigned *words) {
  for (int i = 0; i < WORDS; i++)
    words[i] = static_cast<const Words<WORDS> *>(address)->words[i];
}

template <int WORDS> void store_words(void *address, const unsigned *words) {
  for (int i = 0; i < WORDS; i++)
    static_cast<Words<WORDS> *>(address)->words[i] = words[i];
}

enum Caching { KEEP, EVICT_FIRST };

template <int WORDS, Caching> void store_global_words(void *address, const unsigned *words) {
  store_words<WORDS>(address, words);
}

inline float larger(float a, float b) {
  return a != a || b != b ? NAN : a == b ? as_float(as_bits(a) & as_bits(b)) : a > b ? a : b;
}

inline unsigned larger_magnitudes(unsigned a, unsigned b) {
  auto larger_of = [&](unsigned mask) { return (a & mask) > (b & mask) ? a & mask : b & mask; };
  return larger_of(0xffff0000) | larger_of(0xffff);
}

inline unsigned multiply_pairs(unsigned a, unsigned b) {
  return encode_pair(bf16{}, as_float(a << 16) * as_float(b << 16),
                     as_float(a & 0xffff0000) * as_float(b & 0xffff0000));
}

inline float smaller(float a, float b) {
  return a != a || b != b ? NAN : a == b ? as_float(as_bits(a) | as_bits(b)) : a < b ? a : b;
}

inline float logistic(float a) { return 1.0F / (1.0F + expf(-a)); }
inline float reciprocal_root(float a) { return 1.0F / sqrtf(a); }

} // namespace fp8c
