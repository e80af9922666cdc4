// Hopper's instructions for GEMMs, one function each: barriers in shared memory, the copy engine (TMA), and the tensor
// cores (wgmma). They need the target sm_90a.
#pragma once

#include "gemm_shape.cuh"

namespace fp8c {

using SharedAddress = unsigned;

DEVICE SharedAddress shared_address(int offset) { return __cvta_generic_to_shared(dynamic_shared_memory()) + offset; }

template <class T> DEVICE T &in_shared_memory(int offset) { return *(T *)(dynamic_shared_memory() + offset); }

// For a value that is the same in all lanes. The compiler then knows that a branch on it keeps the warp together.
DEVICE int uniform(int value) { return __shfl_sync(~0U, value, 0); }
DEVICE int uniform_warp_index() { return uniform(threadIdx.x / WARP); }

// True in one lane, always the same. The compiler then knows that a branch on it has a single thread.
DEVICE bool is_elected() {
  unsigned elected;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

// All four warps of a warpgroup must make the same call, and the block's counts must fit the register file.
template <int COUNT> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void yield_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// A barrier for the block's first THREADS threads only.
template <int THREADS> DEVICE void sync_first_threads() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

// Adds one, and gives the count before. Whoever counts later sees what this block wrote before its last barrier.
DEVICE unsigned count_arrival(unsigned *count) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(count) : "memory");
  return before;
}

// Makes the mbarriers that this thread has started visible to the copy engine and, after sync_cluster, to other blocks.
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// An mbarrier. A phase ends once its count of arrivals, and the bytes that it was told to expect, have come.
struct Barrier {
  SharedAddress at;

  DEVICE void start(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(arrivals));
  }

  DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory"); }

  DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes) : "memory");
  }

  DEVICE void arrive_in_block(int rank_in_cluster) const {
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(at),
                 "r"(rank_in_cluster)
                 : "memory");
  }

  // Waits for the end of the phase with this parity. A new barrier counts as having just ended an odd phase.
  DEVICE void await(unsigned parity) const {

    asm volatile("{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra AGAIN;}" ::"r"(at),
                 "r"(parity)
                 : "memory");
  }
};

// These copy the map's box at (row, k), with zeros where that lies outside the matrix, and count its bytes on `done`.
DEVICE void copy_box(SharedAddress to, const TensorMap &map, int row, int k, Barrier done) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
               "l"(&map), "r"(k), "r"(row), "r"(done.at)
               : "memory");
}

DEVICE void copy_box_to_both_blocks(SharedAddress to, const TensorMap &map, int row, int k, Barrier done) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
               "l"(&map), "r"(k), "r"(row), "r"(done.at), "h"((unsigned short)3)
               : "memory");
}

DEVICE void prefetch_box(const TensorMap &map, int row, int k) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(k), "r"(row) : "memory");
}

DEVICE void prefetch_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Both addresses and the size are multiples of 16.
DEVICE void copy_bytes(SharedAddress to, const void *from, int bytes, Barrier done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(done.at)
               : "memory");
}

// Stores four 8 x 8 matrices of 16-bit values, as wgmma leaves them in a warp. Each lane gives the address of one row.
DEVICE void store_matrices(SharedAddress row, unsigned a, unsigned b, unsigned c, unsigned d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(a), "r"(b), "r"(c),
               "r"(d)
               : "memory");
}

// How wgmma finds a matrix that the copy engine has left: rows of 128 bytes, swizzled, in groups of eight.
DEVICE unsigned long long matrix_descriptor(SharedAddress at) {
  constexpr unsigned long long SWIZZLE_128 = 1ULL << 62, GROUP_STRIDE = (1024ULL >> 4) << 32,
                               UNUSED_STRIDE = 1ULL << 16;
  return SWIZZLE_128 | GROUP_STRIDE | UNUSED_STRIDE | (at >> 4 & 0x3fff);
}

// clang-format off
#define SUMS_8(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
                  "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define SUMS_64(i) SUMS_8(i), SUMS_8(i + 8), SUMS_8(i + 16), SUMS_8(i + 24), \
                   SUMS_8(i + 32), SUMS_8(i + 40), SUMS_8(i + 48), SUMS_8(i + 56)
#define FIRST_64 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SECOND_64 \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// One step is four instructions, each over 32 bytes of K, which is 2 in a descriptor's address. They are one statement,
// since each statement that names all of the sums adds much to the time of compiling.
#define WGMMA(shape, sums, adds, more) "wgmma.mma_async.sync.aligned." shape " {" sums "}, a, b, " adds ", 1, 1" more ";"
#define NEXT_32 "add.u64 a, a, 2; add.u64 b, b, 2;"
#define STEP(shape, sums, a, b, adds, more) \
  "{.reg .pred adds; .reg .b64 a, b; mov.b64 a, " a "; mov.b64 b, " b "; setp.ne.b32 adds, " adds ", 0;" \
  "wgmma.fence.sync.aligned;" WGMMA(shape, sums, "adds", more) NEXT_32 WGMMA(shape, sums, "1", more) NEXT_32 \
  WGMMA(shape, sums, "1", more) NEXT_32 WGMMA(shape, sums, "1", more) "wgmma.commit_group.sync.aligned;}"
#define STEP_FOR(TypeOfA, TypeOfB, depth, more) \
  if constexpr (same_type<A, TypeOfA> && same_type<B, TypeOfB>) { \
    if constexpr (N == 64) \
      asm volatile(STEP("m64n128k" #depth ".f32." #TypeOfA "." #TypeOfB, FIRST_64, "%64", "%65", "%66", more) \
                   : SUMS_64(0) : "l"(matrix_descriptor(a)), "l"(matrix_descriptor(b)), "r"(adds) : "memory"); \
    else \
      asm volatile(STEP("m64n256k" #depth ".f32." #TypeOfA "." #TypeOfB, FIRST_64 ", " SECOND_64, "%128", "%129", "%130", more) \
                   : SUMS_64(0), SUMS_64(64) : "l"(matrix_descriptor(a)), "l"(matrix_descriptor(b)), "r"(adds) : "memory"); \
  }
#define NOT_TRANSPOSED ", 0, 0" // Only 16-bit operands could be.

// A warpgroup starts one step: sums = a[64, depth] x b[2 * N, depth]^T, plus the old sums if `adds`.
template <class A, class B, int N> DEVICE void start_products(float (&sums)[N], SharedAddress a, SharedAddress b, int adds) {
  STEP_FOR(e4m3, e4m3, 32, "")
  STEP_FOR(e4m3, e5m2, 32, "")
  STEP_FOR(e5m2, e4m3, 32, "")
  STEP_FOR(bf16, bf16, 16, NOT_TRANSPOSED)
  STEP_FOR(f16, f16, 16, NOT_TRANSPOSED)
}

// The tensor cores write the sums behind the compiler's back. Naming them here keeps every use of them after the wait.
template <int N> DEVICE void finish_products(float (&sums)[N]) {
  if constexpr (N == 64)
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS_64(0) : : "memory");
  else
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS_64(0), SUMS_64(64) : : "memory");
}
// clang-format on

} // namespace fp8c
