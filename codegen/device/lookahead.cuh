// Tiles for a kernel whose registers leave room for just one block on a multiprocessor, so that no other block can load
// while it computes. The block takes many tiles in turn, and has each one's inputs copied to shared memory while it
// works on the one before. Only Hopper has that much shared memory; elsewhere these are plain loads.
#pragma once

#include "block.cuh"

namespace fp8c {

// Each thread reads only what it has fetched itself, so no barrier is needed. AT counts the bytes that the inputs
// before this one have for each element.
template <int ACROSS, int DOWN, int ROWS, int STAGING_BYTES>
struct TilesAhead : Block<ACROSS, DOWN, ROWS, 1, STAGING_BYTES, false> {
  static constexpr int PIECE = 16;
  unsigned next = block_index();

  DEVICE TilesAhead(Index rows, Index columns) : TilesAhead::Block(rows, columns) {}

  DEVICE bool advance() {
    this->team_number = next;
    this->row_block = next / this->column_blocks();
    this->column_block = next % this->column_blocks();
    this->top = Index(this->row_block) * this->HEIGHT;
    next += block_count();

    await_fetches();
    return this->top < this->rows || !this->top;
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  template <int AT, class T> DEVICE unsigned char *slot(int row, int byte) const {
    int piece = (AT * ROWS * CHUNK + row * CHUNK * int(sizeof(T)) + byte) / PIECE;
    return dynamic_shared_memory() + (piece * this->THREADS + this->rank()) * PIECE;
  }

  template <int AT, class T> DEVICE void fetch(const T *data, Index pitch, Index offset = 0) const {
    Index top = Index(next / this->column_blocks()) * this->HEIGHT + this->y * ROWS;
    Index column = Index(next % this->column_blocks()) * this->WIDTH + this->x * CHUNK;
    UNROLL
    for (int row = 0; row < ROWS; row++) {
      bool inside = top + row < this->rows && column < this->columns;
      UNROLL
      for (int byte = 0; byte < CHUNK * sizeof(T); byte += PIECE)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                         unsigned(__cvta_generic_to_shared(slot<AT, T>(row, byte)))),
                     "l"((const char *)(data + (top + row) * pitch + offset + column) + byte), "r"(inside ? PIECE : 0)
                     : "memory");
    }
  }

  // Pretending to change x and y keeps the optimiser from holding every address in a register from tile to tile.
  DEVICE void await_fetches() { asm volatile("cp.async.wait_all;" : "+r"(this->x), "+r"(this->y) : : "memory"); }

  template <int AT, class T> DEVICE auto fetched(const T *, Index, Index = 0) const {
    PerRow<Vec<T, CHUNK>, ROWS> tile;
    UNROLL
    for (int row = 0; row < ROWS; row++) {
      UNROLL
      for (int byte = 0; byte < CHUNK * sizeof(T); byte += PIECE)
        load_words<PIECE / 4>(slot<AT, T>(row, byte), tile.rows[row].words + byte / 4);
    }
    return tile;
  }
#else
  template <int AT, class T> DEVICE void fetch(const T *, Index, Index = 0) const {}
  static DEVICE void await_fetches() {}
  template <int AT, class T> DEVICE auto fetched(const T *data, Index pitch, Index offset = 0) const {
    return this->load(data, pitch, offset);
  }
#endif
};

} // namespace fp8c
