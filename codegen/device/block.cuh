// How a block's threads cover a rectangle of the domain, and how they load and store it.
//
// The threads form a grid, ACROSS x DOWN. Each has ROWS consecutive rows, and in each row CHUNKS chunks of eight
// elements, ACROSS chunks apart, so that a warp's accesses are contiguous. Outside the domain, loads give zero and
// stores do nothing.
#pragma once

#include "team.cuh"

#define EACH_ROW(row)                                                                                                  \
  UNROLL                                                                                                               \
  for (int row = 0; row < block.ROWS; row++)

namespace fp8c {

constexpr int CHUNK = 8, PADDING = 16;
constexpr int FOLD_BYTES = 2 * WARP * sizeof(float); // Shared memory starts with two sets of slots, one a warp.

DEVICE Index padded(Index size) { return (size + PADDING - 1) / PADDING * PADDING; }
// Where element `index` of a dense matrix lies once its rows are padded.
DEVICE Index padded_index(Index index, Index columns, Index pitch) { return index / columns * pitch + index % columns; }

// A pass that walks BACKWARDS starts on what the pass before it left in L2.
enum Direction { FORWARDS, BACKWARDS };

struct Place {
  unsigned row_block, column_block;
};

template <class V, int COUNT> struct PerRow {
  V rows[COUNT];
  DEVICE const V &operator[](int row) const { return rows[row]; }
};

// A kernel is RAGGED if some chunk may be cut short or misaligned. Otherwise the code for that is left out early, which
// shortens compiling a good deal.
constexpr bool RAGGED = true;

template <int Across, int Down, int Rows, int Chunks, int StagingBytes, bool Ragged, class Team = WholeBlock>
struct Block : Team {
  static constexpr int ACROSS = Across, DOWN = Down, ROWS = Rows, CHUNKS = Chunks, STAGING_BYTES = StagingBytes;
  static constexpr int THREADS = ACROSS * DOWN, LANES = CHUNKS * CHUNK, WIDTH = ACROSS * LANES, HEIGHT = DOWN * ROWS;
  static constexpr bool IS_RAGGED = Ragged;
  static_assert(THREADS % WARP == 0 && WIDTH % PADDING == 0);

  Index rows, columns;
  int x = DOWN == 1 ? Team::rank() : unsigned(Team::rank()) % ACROSS;
  int y = DOWN == 1 ? 0 : unsigned(Team::rank()) / ACROSS;
  unsigned row_block = 0, column_block = 0;
  Index top = 0; // The block's first row.
  int folds_done = 0;

  DEVICE Block(Index rows, Index columns) : rows(rows), columns(columns) {}
  DEVICE Block(Index rows, Index columns, Place place) : Block(rows, columns) { move_to(place); }

  DEVICE void move_to(Place place) {
    row_block = place.row_block, column_block = place.column_block;
    top = Index(row_block) * HEIGHT;
    this->team_number = row_block * column_blocks() + column_block;
  }

  static DEVICE unsigned place(Direction direction) {
    return direction == FORWARDS ? block_index() : block_count() - 1 - block_index();
  }
  DEVICE unsigned char *shared() const { return Team::template own_memory<FOLD_BYTES + STAGING_BYTES>(); }
  DEVICE unsigned char *staging() const { return shared() + FOLD_BYTES; }

  DEVICE unsigned column_blocks() const { return columns ? (columns + WIDTH - 1) / WIDTH : 1; }
  DEVICE Index left() const { return Index(column_block) * WIDTH; }
  DEVICE Index row_at(int row) const { return top + (y * ROWS + row); }
  DEVICE Index column_at(int chunk) const { return left() + (chunk * ACROSS + x) * CHUNK; }
  DEVICE bool has_row(int row) const { return row_at(row) < rows; }
  // The first two tests are mostly decided at compile time.
  DEVICE bool has_lane(int i) const {
    return (columns > 0 && columns % WIDTH == 0) || column_at(i / CHUNK) + (columns % CHUNK ? i % CHUNK : 0) < columns;
  }

  template <class T> DEVICE Vec<T, LANES> load_line(const T *data, Index start, bool aligned, bool wanted) const {
    constexpr int WORDS = CHUNK * sizeof(T) / 4, AT_ONCE = WORDS < 4 ? WORDS : 4;
    Vec<T, LANES> values;
    UNROLL
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      Index first = start + column_at(chunk);
      if (aligned && wanted && has_lane(chunk * CHUNK + CHUNK - 1)) {
        UNROLL
        for (int word = 0; word < WORDS; word += AT_ONCE)
          load_words<AT_ONCE>((const unsigned *)(data + first) + word, values.words + chunk * WORDS + word);
      } else if constexpr (Ragged) {
        UNROLL
        for (int i = 0; i < CHUNK; i++)
          if (wanted && (!aligned || columns % CHUNK) && has_lane(chunk * CHUNK + i))
            values.put(chunk * CHUNK + i, data[first + i].bits);
      }
    }
    return values;
  }

  template <class T>
  DEVICE void store_line(T *data, Index start, bool aligned, Index end, const Vec<T, LANES> &values) const {
    constexpr int WORDS = CHUNK * sizeof(T) / 4, AT_ONCE = WORDS < 4 ? WORDS : 4;
    UNROLL
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      Index column = column_at(chunk);
      if (aligned && ((end > 0 && end % WIDTH == 0) || column + CHUNK <= end)) {
        UNROLL
        for (int word = 0; word < WORDS; word += AT_ONCE)
          store_global_words<AT_ONCE, Team::STORES>((unsigned *)(data + start + column) + word,
                                                    values.words + chunk * WORDS + word);
      } else if constexpr (Ragged) {
        UNROLL
        for (int i = 0; i < CHUNK; i++)
          if ((!aligned || end % CHUNK) && column + i < end)
            data[start + column + i].bits = values.code(chunk * CHUNK + i);
      }
    }
  }

  // Loads come before the loop over rows, so that all are in flight together.
  template <class T> DEVICE auto load(const T *data, Index pitch = 0, Index offset = 0) const {
    PerRow<Vec<T, LANES>, ROWS> tile;
    UNROLL
    for (int row = 0; row < ROWS; row++)
      tile.rows[row] = load_line(data, row_at(row) * pitch + offset, (pitch | offset) % CHUNK == 0, has_row(row));
    return tile;
  }

  template <class T> DEVICE auto load_per_row(const T *data) const {
    PerRow<Vec<T, 1>, ROWS> values;
    UNROLL
    for (int row = 0; row < ROWS; row++)
      values.rows[row].put(0, has_row(row) ? data[row_at(row)].bits : 0);
    return values;
  }

  template <class RowMap> DEVICE auto rows_picked_by(RowMap row_of) const {
    PerRow<Index, ROWS> picked;
    UNROLL
    for (int row = 0; row < ROWS; row++)
      picked.rows[row] = has_row(row) ? Index(row_of(row_at(row))) : -1;
    return picked;
  }

  // These two take each of the domain's rows from the row of memory that `picked` has for it. Row -1 is all zeros.
  template <class T>
  DEVICE auto load(const PerRow<Index, ROWS> &picked, const T *data, Index pitch, Index offset = 0) const {
    PerRow<Vec<T, LANES>, ROWS> tile;
    UNROLL
    for (int row = 0; row < ROWS; row++)
      tile.rows[row] = load_line(data, picked[row] * pitch + offset, (pitch | offset) % CHUNK == 0, picked[row] >= 0);
    return tile;
  }

  template <class T> DEVICE auto load_per_row(const PerRow<Index, ROWS> &picked, const T *data) const {
    PerRow<Vec<T, 1>, ROWS> values;
    UNROLL
    for (int row = 0; row < ROWS; row++)
      values.rows[row].put(0, picked[row] >= 0 ? data[picked[row]].bits : 0);
    return values;
  }

  template <class T> DEVICE auto load_per_column(const T *data, Index offset = 0) const {
    return load_line(data, offset, offset % CHUNK == 0, true);
  }

  template <class T> DEVICE Vec<T, 1> load_scalar(const T *data) const { return {{data->bits}}; }

  // The indexed path: `element(r, c)` finds one element by itself.
  template <bool BY_ROW, bool BY_COLUMN, class Element> DEVICE auto gather(int row, Element element) const {
    constexpr int N = BY_COLUMN ? LANES : 1;
    Vec<decltype(element(0, 0)), N> values;
    UNROLL
    for (int i = 0; i < N; i++)
      if ((!BY_ROW || has_row(row)) && (!BY_COLUMN || has_lane(i)))
        values.put(i, element(BY_ROW ? row_at(row) : 0, BY_COLUMN ? column_at(i / CHUNK) + i % CHUNK : 0).bits);
    return values;
  }

  template <class T, class V>
  DEVICE void store(int row, const V &values, T *data, Index pitch = 0, Index offset = 0) const {
    if (has_row(row))
      store_line(data, row_at(row) * pitch + offset, (pitch | offset) % CHUNK == 0, columns, packed<T, LANES>(values));
  }

  template <class T, class V> DEVICE void store_padded(int row, const V &values, T *data) const {
    store_padded(row, values, data, padded(columns), padded(columns));
  }

  // With zeros from the domain's last column up to `end`.
  template <class T, class V>
  DEVICE void store_padded(int row, const V &values, T *data, Index pitch, Index end) const {
    Vec<T, LANES> all = packed<T, LANES>(values), inside;
    UNROLL
    for (int i = 0; i < LANES; i++)
      inside.put(i, has_lane(i) ? all.code(i) : 0);
    if (has_row(row))
      store_line(data, row_at(row) * pitch, true, end, inside);
  }

  template <class T, class V> DEVICE void store_per_row(int row, const V &value, T *data) const {
    if (x == 0 && column_block == 0 && has_row(row))
      data[row_at(row)].bits = packed<T, 1>(value).code(0);
  }

  // For a value that is the same in each GROUP columns.
  template <int GROUP, class T, class V>
  DEVICE void store_per_group(int row, const V &values, T *data, Index pitch, Index offset = 0) const {
    UNROLL
    for (int chunk = 0; chunk < CHUNKS; chunk++)
      if (has_row(row) && has_lane(chunk * CHUNK) && unsigned(column_at(chunk)) % GROUP == 0)
        data[row_at(row) * pitch + (offset + column_at(chunk)) / GROUP].bits =
            packed<T, LANES>(values).code(chunk * CHUNK);
  }

  template <class T, class V> DEVICE void store_per_column(const V &values, T *data, Index offset = 0) const {
    if (y == 0 && row_block == 0)
      store_line(data, offset, offset % CHUNK == 0, columns, packed<T, LANES>(values));
  }

  template <class T, class V> DEVICE void store_scalar(const V &value, T *data) const {
    if (Team::rank() == 0 && Team::number() == 0)
      data->bits = packed<T, 1>(value).code(0);
  }
};

// The three layouts differ only in where a block lies. There is always a block, even for no elements.
// In a kernel with a limited grid, each block takes many places in turn: `advance` moves it to the next.

template <int THREADS, int CHUNKS, bool Ragged = false> struct Flat : Block<THREADS, 1, 1, CHUNKS, 0, Ragged> {
  DEVICE Flat(Index elements, Place place) : Flat::Block(1, elements, place) {}
  DEVICE Flat(Index elements, Direction direction = FORWARDS) : Flat::Block(1, elements) {
    this->column_block = this->place(direction);
  }

  DEVICE bool advance() { return Index(this->column_block += block_count()) * this->WIDTH < this->columns; }
};

template <int ACROSS, int DOWN, int CHUNKS, int STAGING_BYTES = 0, bool Ragged = false>
struct Rows : Block<ACROSS, DOWN, 1, CHUNKS, STAGING_BYTES, Ragged> {
  DEVICE Rows(Index rows, Index columns, Place place) : Rows::Block(rows, columns, place) {}
  DEVICE Rows(Index rows, Index columns, Direction direction = FORWARDS) : Rows::Block(rows, columns) {
    this->row_block = this->place(direction);
    this->top = Index(this->row_block) * DOWN;
  }

  DEVICE bool advance() { return (this->top += Index(block_count()) * DOWN) < this->rows; }
};

template <int ACROSS, int DOWN, int ROWS, int STAGING_BYTES = 0, bool Ragged = false>
struct Tiles : Block<ACROSS, DOWN, ROWS, 1, STAGING_BYTES, Ragged> {
  DEVICE Tiles(Index rows, Index columns, Place place) : Tiles::Block(rows, columns, place) {}
  DEVICE Tiles(Index rows, Index columns, Direction direction = FORWARDS) : Tiles::Block(rows, columns) {
    this->row_block = this->place(direction) / this->column_blocks();
    this->column_block = this->place(direction) % this->column_blocks();
    this->top = Index(this->row_block) * this->HEIGHT;
  }

  DEVICE bool advance() {
    return (this->top += Index(block_count() / this->column_blocks()) * this->HEIGHT) < this->rows;
  }
};

// Rows or Tiles in which no block spans two batches of rows. The batches take turns in `row_block`, so the partial
// results of a fold down columns lie as [part][batch][column].
template <class Layout> struct InBatches : Layout {
  unsigned batches;

  DEVICE InBatches(Index count, Index rows_each, Index columns, Direction direction = FORWARDS)
      : Layout(count * rows_each, columns, direction), batches(count ? count : 1) {
    Index first = this->row_block % batches * rows_each;
    this->top = first + Index(this->row_block / batches) * this->HEIGHT;
    this->rows = count ? first + rows_each : 0;
  }

  DEVICE bool advance() {
    return (this->top += Index(block_count() / this->column_blocks() / batches) * this->HEIGHT) < this->rows;
  }
};

} // namespace fp8c
