// A generated GEMM, as its kernel sees it. The kernel's text is an epilogue like any Tiles kernel's, inside a loop:
//
//   Epilogue<Shape, ...> block(gemm, rows, columns);
//   if (block.runs_main_loop()) return;
//   while (block.next_tile()) {
//     while (block.next_patch()) { auto products = block.load_products(); ... }
//   }
//
// Each warp of the epilogue is a team by itself. It takes one small patch of a tile at a time, as a block of a Tiles
// kernel would, so no barrier joins the warps.
//
// The main loop needs Hopper. Elsewhere, on the cpu target too, the runtime has cuBLASLt or its stand-in make the
// products for a panel of rows at a time; then all warps run the epilogue, over the same tiles in the same order.
// Experts' GEMMs take plain_products.cuh there instead.
#pragma once

#include "fp8c.cuh"
#include "plain_products.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "feeder.cuh"
#include "main_loop.cuh"
#endif

namespace fp8c {

// A warp's place among the patches. It takes every warps()-th one, and goes on counting from tile to tile, so that the
// warps' shares are equal even where their number does not divide a tile's.
template <class G, int ACROSS, int DOWN, int ROWS, int STAGING_BYTES, bool Ragged>
struct Patches : Block<ACROSS, DOWN, ROWS, 1, STAGING_BYTES, Ragged, OneWarp> {
  using Products = PerRow<PerRow<Vec<typename G::Result, CHUNK>, ROWS>, G::PRODUCTS>;
  static constexpr unsigned PATCHES_ACROSS = G::COLUMNS / Patches::WIDTH, PATCHES_DOWN = TILE_HEIGHT / Patches::HEIGHT;
  static constexpr unsigned PATCHES = PATCHES_ACROSS * PATCHES_DOWN;

  const TiledCall &call;
  decltype(tile_order<G>(call)) order{call};
  Work work;
  Expert expert; // In a grouped GEMM, whose tile this is.
  Strips strips; // Which rows of patches it has.
  unsigned warp, warps;
  unsigned patch; // Within the tile.
  Index tile_top;
  unsigned tile_left; // In patches.

  DEVICE Patches(const TiledCall &call, Index rows, Index columns, Strips strips)
      : Patches::Block(rows, columns), call(call), strips(strips) {}

  DEVICE void start(int my_warp, int warp_count, unsigned char *memory) {
    warp = my_warp, warps = warp_count;
    patch = PATCHES + warp;
    this->memory = memory + warp * (FOLD_BYTES + STAGING_BYTES);
    stand_aside();
  }

  // Before and after the loop, the kernel's scalars are stored by the team whose number is 0, as in any kernel.
  DEVICE void stand_aside() {
    this->team_number = this->column_block = block_index() || warp || call.first_row;
    this->row_block = 0;
  }

  DEVICE bool enter_next_tile() {
    if (!order.has_work())
      return stand_aside(), false;
    work = order.work();
    order.advance();
    if constexpr (G::GROUPING != UNGROUPED)
      expert = order_of(call).expert(work.expert);
    if constexpr (G::GROUPING == GROUPED_ROWS)
      this->rows = expert.rows;
    tile_top = call.first_row + Index(work.down) * TILE_HEIGHT;
    tile_left = work.across * PATCHES_ACROSS;
    patch -= PATCHES + warps;
    return true;
  }

  // It skips those outside the domain. An empty domain still has its first row and column of patches.
  DEVICE bool next_patch() {
    while ((patch += warps) < PATCHES) {
      if constexpr (G::GROUPING != UNGROUPED) // Or each row of each store gets an address of its own, and those spill.
        make_opaque(patch);
      this->top = tile_top + patch / PATCHES_ACROSS * this->HEIGHT;
      this->row_block = (unsigned long long)this->top / this->HEIGHT;
      this->column_block = tile_left + patch % PATCHES_ACROSS;
      this->team_number = this->row_block * this->column_blocks() + this->column_block;
      bool has_rows =
          G::GROUPING == GROUPED_ROWS ? this->row_block < strips.count(expert) : this->top < this->rows || !this->top;
      if (has_rows && this->column_block < this->column_blocks())
        return true;
    }
    return false;
  }

  DEVICE Products multiply_plainly() const {
    Products products;
    NO_UNROLL
    for (int i = 0; i < G::PRODUCTS; i++)
      products.rows[i] = plain_products<G, ROWS>(call, work, i, this->row_at(0), this->column_at(0));
    return products;
  }

  DEVICE Products load_from_panels() const {
    Products products;
    UNROLL
    for (int i = 0; i < G::PRODUCTS * ROWS; i++)
      products.rows[i / ROWS].rows[i % ROWS] =
          this->load_line((const typename G::Result *)call.panels[i / ROWS],
                          (this->row_at(i % ROWS) - call.first_row) * call.panel_pitch, true, this->has_row(i % ROWS));
    return products;
  }
};

template <class G, int ACROSS, int DOWN, int ROWS, int STAGING_BYTES = 0, bool Ragged = false>
struct PlainEpilogue : Patches<G, ACROSS, DOWN, ROWS, STAGING_BYTES, Ragged> {
  DEVICE PlainEpilogue(const TiledCall &call, Index rows, Index columns, Strips strips = {})
      : PlainEpilogue::Patches(call, rows, columns, strips) {
    await_earlier_kernels();
    this->start(thread_index() / WARP, G::WARPS, shared_memory<G::WARPS *(FOLD_BYTES + STAGING_BYTES)>());
  }

  DEVICE bool runs_main_loop() const { return false; }
  DEVICE bool next_tile() { return this->enter_next_tile(); }

  DEVICE auto load_products() const {
    if constexpr (G::GROUPING == UNGROUPED)
      return this->load_from_panels();
    else
      return this->multiply_plainly();
  }
};

#ifndef __CUDA_ARCH_FEAT_SM90_ALL

template <class G, int ACROSS, int DOWN, int ROWS, int STAGING_BYTES = 0, bool Ragged = false>
using Epilogue = PlainEpilogue<G, ACROSS, DOWN, ROWS, STAGING_BYTES, Ragged>;

#else

template <class G, int ACROSS, int DOWN, int ROWS, int STAGING_BYTES = 0, bool Ragged = false>
struct Epilogue : Patches<G, ACROSS, DOWN, ROWS, STAGING_BYTES, Ragged> {
  // Registers are shared out by warpgroup. The helpers and the feeder get what the multipliers' sums leave.
  static constexpr int EQUAL_REGISTERS = 2048 / G::WARPS / 8 * 8;
  static constexpr int MULTIPLIER_REGISTERS = G::WARPS == 16 ? 160 : G::SUMS == FAST ? EQUAL_REGISTERS : 208;
  static constexpr int OTHER_REGISTERS =
      (EQUAL_REGISTERS * G::WARPS - MULTIPLIER_REGISTERS * G::MULTIPLIERS) / (G::HELPERS + 1) / 8 * 8;

  Handover<G> handover;
  bool holds_tile = false;

  DEVICE bool has_panels() const { return G::GROUPING == UNGROUPED && this->call.has_panels; }

  DEVICE Epilogue(const TiledCall &call, Index rows, Index columns, Strips strips = {})
      : Epilogue::Patches(call, rows, columns, strips) {
    if (!has_panels() && uniform_warp_index() == G::WARPS - 1)
      prefetch_weights<G>(call);
    start_pipeline<G>(call);
    await_earlier_kernels();
  }

  // The multipliers and the feeder do all of their work in here.
  DEVICE bool runs_main_loop() {
    int warp = uniform_warp_index();
    if (warp < G::MULTIPLIERS && !has_panels()) {
      if constexpr (MULTIPLIER_REGISTERS != EQUAL_REGISTERS)
        take_registers<MULTIPLIER_REGISTERS>();
      return multiply_tiles<G>(this->call), true;
    }
    if constexpr (MULTIPLIER_REGISTERS != EQUAL_REGISTERS)
      yield_registers<OTHER_REGISTERS>();
    if (warp == G::WARPS - 1 && !has_panels())
      return feed_tiles<G>(this->call), true;
    this->start(has_panels() ? warp : warp - G::MULTIPLIERS, has_panels() ? G::WARPS : G::HELPERS,
                dynamic_shared_memory() + (has_panels() ? 0 : G::HELPERS_MEMORY));
    return false;
  }

  DEVICE void release_tile() {
    if (holds_tile)
      handover.free().arrive();
    holds_tile = false;
  }

  DEVICE bool next_tile() {
    release_tile();
    if (!this->enter_next_tile())
      return false;
    if (has_panels())
      return true;
    handover.await_full();
    holds_tile = true;
    if (G::GROUPING == UNGROUPED && this->call.splits > 1 &&
        !__any_sync(~0U, handover.has_sum())) // Another block finishes this tile.
      this->patch += this->PATCHES;
    return true;
  }

  // Outside the domain these are not zero, as other loads are, but nothing uses them there.
  DEVICE auto load_products() {
    if (has_panels())
      return this->load_from_panels();
    typename Epilogue::Products products;
    int top = this->patch / this->PATCHES_ACROSS * this->HEIGHT + this->y * ROWS;
    int left = this->patch % this->PATCHES_ACROSS * this->WIDTH + this->x * CHUNK;
    UNROLL
    for (int i = 0; i < G::PRODUCTS * ROWS; i++) {
      auto &line = products.rows[i / ROWS].rows[i % ROWS];
      const unsigned char *from =
          dynamic_shared_memory() + Sums<G>::in_tile(top + i % ROWS, left + i / ROWS * G::COLUMNS);
      UNROLL
      for (int word = 0; word < line.WORDS; word += 4)
        load_words<4>(from + 4 * word, line.words + word);
    }
    if (this->patch + this->warps >= this->PATCHES)
      release_tile();
    return products;
  }
};

#endif

} // namespace fp8c
