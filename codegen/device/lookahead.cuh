// Tiles for a kernel whose registers leave room for just one block on a multiprocessor, so that no other block can load
// while it computes. The block takes many tiles in turn, and has each one's inputs copied to shared memory while it
// works on the one before. Only Hopper has that much shared memory; elsewhere these are plain loads.
#pragma once

#include "experts.cuh"

namespace fp8c {

// Each thread reads only what it has fetched itself, so no barrier is needed. AT counts the bytes that the inputs
// before this one have for each element.
template <int ACROSS, int DOWN, int ROWS, int STAGING_BYTES>
struct TilesAhead : Block<ACROSS, DOWN, ROWS, 1, STAGING_BYTES, false> {
  static constexpr int PIECE = 16;
  unsigned next = block_index();
  Place ahead;      // Where the tile to fetch lies,
  Index rows_ahead; // and the rows of its domain.

  DEVICE TilesAhead(Index rows, Index columns) : TilesAhead::Block(rows, columns) {}

  DEVICE void look_ahead() {
    ahead = {next / this->column_blocks(), next % this->column_blocks()};
    rows_ahead = this->rows;
  }

  DEVICE void move_ahead() {
    this->rows = rows_ahead;
    this->move_to(ahead);
    next += block_count();
    await_fetches();
  }

  DEVICE bool advance() {
    look_ahead(); // Again, since that is cheaper than the registers.
    move_ahead();
    return this->top < this->rows || !this->top;
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  template <int AT, class T> DEVICE unsigned char *slot(int row, int byte) const {
    int piece = (AT * ROWS * CHUNK + row * CHUNK * int(sizeof(T)) + byte) / PIECE;
    return dynamic_shared_memory() + (piece * this->THREADS + this->rank()) * PIECE;
  }

  template <int AT, class T> DEVICE void fetch(const T *data, Index pitch, Index offset = 0) const {
    Index top = Index(ahead.row_block) * this->HEIGHT + this->y * ROWS;
    Index column = Index(ahead.column_block) * this->WIDTH + this->x * CHUNK;
    UNROLL
    for (int row = 0; row < ROWS; row++) {
      bool inside = top + row < rows_ahead && column < this->columns;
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

// The same over the rows of all experts, one expert's tiles after another's.
template <class Ahead> struct ForExperts : Ahead {
  Order order;
  Strips strips;
  Expert expert;
  unsigned upcoming = 0; // The expert of tile `next`; past the last tile, their count.

  DEVICE ForExperts(Order order, Strips strips, Index columns) : Ahead(0, columns), order(order), strips(strips) {}

  // Whose tile `next` is, and where. A spare tile lies below its expert's rows.
  DEVICE Expert locate() {
    Expert found = upcoming < order.experts ? order.expert(upcoming) : Expert{};
    Ahead::look_ahead();
    this->ahead.row_block -= strips.first(found);
    this->rows_ahead = found.rows;
    return found;
  }

  DEVICE Expert look_ahead() {
    for (;; this->next += block_count()) {
      NO_UNROLL
      while (upcoming < order.experts && order.first_strip(strips, upcoming + 1) <= this->next / this->column_blocks())
        upcoming++;
      Expert found = locate();
      if (upcoming == order.experts || this->ahead.row_block < strips.count(found))
        return found;
    }
  }

  DEVICE bool advance() {
    make_opaque(upcoming);
    expert = locate();
    this->move_ahead();
    return upcoming < order.experts;
  }
};

} // namespace fp8c
