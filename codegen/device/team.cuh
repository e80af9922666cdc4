// The threads that work together on one rectangle of the domain. Reductions and transposes ask their team for a
// thread's rank, for a barrier and for shared memory, so they serve a whole block and a single warp alike.
#pragma once

#include "values.cuh"

namespace fp8c {

constexpr int WARP = 32;

struct WholeBlock {
  static constexpr Caching STORES = KEEP;

  unsigned team_number = block_index();

  DEVICE WholeBlock() { await_earlier_kernels(); }

  static DEVICE int rank() { return thread_index(); }
  static DEVICE void sync() { sync_block(); }
  // Among the kernel's teams, from 0.
  DEVICE unsigned number() const { return team_number; }
  template <int BYTES> static DEVICE unsigned char *own_memory() { return shared_memory<BYTES>(); }
};

// For a GEMM's epilogue, which sets both fields.
struct OneWarp {
  static constexpr Caching STORES = EVICT_FIRST; // L2 is better spent on the operands, which are read many times.

  unsigned char *memory;
  unsigned team_number;

  static DEVICE int rank() { return unsigned(thread_index()) % WARP; }
  static DEVICE void sync() { sync_warp(); }
  DEVICE unsigned number() const { return team_number; }
  template <int BYTES> DEVICE unsigned char *own_memory() const { return memory; }
};

} // namespace fp8c
