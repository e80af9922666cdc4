// Kernels that do the same work for each expert. A block first finds its expert, and then is a block of an ordinary
// kernel whose sizes and addresses are that expert's.
//
// A slot is a row's place in token order. In memory, the experts' rows follow one another, and each expert's start at
// a multiple of GROUP_ALIGNMENT, so that no tile and no block of scales has rows of two.
#pragma once

#include "block.cuh"
#include "gemm_call.h"

namespace fp8c {

DEVICE Index divide_up(Index size, Index divisor) { return (size + divisor - 1) / divisor; }
DEVICE Index lesser(Index a, Index b) { return a < b ? a : b; }
// There is always a block, even for no elements.
DEVICE unsigned blocks_over(Index size, Index each) { return size ? divide_up(size, each) : 1; }

struct Expert {
  Index index;
  Index first, rows; // How many rows the experts before it have, and how many it has.
  const i32 *slots;  // Those of its rows.
  Index capacity;    // The rows that a buffer has room for, over all experts.

  // Its first row in memory. This leaves room for each earlier expert that can have a row, and so needs no running sum.
  DEVICE Index start() const { return (unsigned(first) / GROUP_ALIGNMENT + lesser(index, first)) * GROUP_ALIGNMENT; }
  // A GEMM that sums over the rows reads this many.
  DEVICE Index padded_rows() const { return divide_up(rows, GROUP_ALIGNMENT) * GROUP_ALIGNMENT; }
  DEVICE unsigned slot(Index row) const { return slots[row].bits; }
};

// Whether an expert with no rows has something to store. With few tokens, most experts have none.
enum Visit { CHOSEN_EXPERTS, ALL_EXPERTS };

// A grid has a strip of blocks for each `height` of an expert's rows, in whole `unit`s, and at least one for each
// expert that it visits. The host cannot know the counts, so it starts enough strips for any, and some are spare.
struct Strips {
  int height, unit;
  Visit visit;
  Index per_row = 1; // The axis may be a multiple of the expert's rows.

  DEVICE Index first(const Expert &expert) const {
    Index visited = visit == ALL_EXPERTS ? expert.index : lesser(expert.index, expert.first);
    return (expert.first * per_row / unit + visited) * (unit / height);
  }
  DEVICE unsigned count(const Expert &expert) const {
    return expert.rows ? divide_up(expert.rows * per_row, unit) * (unit / height) : 1;
  }
};

// Whose work a block does, and where it lies in that.
struct Seat : Place {
  int expert;
  bool is_spare;

  // For a domain in which an expert's rows are the columns.
  DEVICE Seat turned() const { return {{column_block, row_block}, expert, is_spare}; }
};

// Where the domain has the same size for every expert.
DEVICE Seat seat_among_equals(unsigned down, unsigned across) {
  unsigned strip = block_index() / across;
  return {{strip % down, block_index() % across}, int(strip / down)};
}

// A route in memory: each slot's row, or -1; the slots in the order of their experts; and each expert's `first`, and
// then the total. sort.cuh writes it.
template <class Word> struct OrderTable {
  Word *words;
  Index slots;
  int experts;

  DEVICE Word *rows_of_slots() const { return words; }
  DEVICE Word *sorted_slots() const { return words + slots; }
  DEVICE Word *firsts() const { return words + 2 * slots; }
};

struct Order : OrderTable<const i32> {
  // The runtime's Size works out the same.
  DEVICE Index capacity() const { return slots + GROUP_ALIGNMENT * lesser(slots, experts); }

  DEVICE Expert expert(int index) const {
    unsigned first = firsts()[index].bits;
    return {index, first, firsts()[index + 1].bits - first, sorted_slots() + first, capacity()};
  }

  // Each warp counts the experts that start no later than this block, so no load waits for another.
  // With `bands`, the grid goes through all strips in one band of their width before it starts on the next.
  DEVICE Seat seat(Strips strips, unsigned across, unsigned bands = 1) const {
    unsigned width = across / bands, band = bands > 1 ? block_index() / (block_count() / bands) : 0;
    unsigned in_band = block_index() - band * (block_count() / bands), strip = in_band / width, started = 0;
    for (int i = thread_index() % WARP; i < experts; i += WARP)
      started += strips.first(expert(i)) <= strip;
    Expert found = expert(warp_sum(started) - 1);
    strip -= strips.first(found);
    return {{strip, band * width + in_band % width}, int(found.index), strip >= strips.count(found)};
  }
};

DEVICE Order read_order(const i32 *words, Index slots, int experts) {
  await_earlier_kernels();
  return {{words, slots, experts}};
}

// The row in memory that a scatter takes for this slot; -1 if no expert has it.
DEVICE Index row_of_slot(const i32 *order, Index slot) { return int(order[slot].bits); }

} // namespace fp8c
