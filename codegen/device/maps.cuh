// Loads through broadcasts, slices and concats of inner axes. A map takes an index to an operand's index, or to -1 for
// no element; passes/kernel/axis_map.h explains them. Most arguments are constants, and little arithmetic remains.
#pragma once

#include "block.cuh"

namespace fp8c {

// One step along the axis spans `inner` indices. The axis has `from` steps before the map, and `to` after it.
template <class I> DEVICE I shifted(I i, Index inner, Index from, Index to, Index start) {
  return i < 0 ? I(-1) : i + i / I(inner * from) * I((to - from) * inner) + I(start * inner);
}

template <class I> DEVICE I clipped(I i, Index inner, Index from, Index to, Index start) {
  I within = i % I(inner * from) + I(start * inner);
  return i < 0 || within < 0 || within >= I(to * inner) ? I(-1) : i / I(inner * from) * I(to * inner) + within;
}

template <class I> DEVICE I repeated(I i, Index inner, Index from) {
  return i < 0 ? I(-1) : i / I(inner * from) * I(inner) + i % I(inner);
}

DEVICE Index flat_index(Index row, Index width, Index column) {
  return row < 0 || column < 0 ? -1 : row * width + column;
}

template <class T, int SIZE> DEVICE void load_window(const T *data, Vec<T, SIZE> &window) {
  constexpr int WORDS = SIZE * sizeof(T) % 8 ? 0 : SIZE * sizeof(T) / 4, AT_ONCE = WORDS % 4 ? 2 : 4;
  UNROLL
  for (int word = 0; word < WORDS; word += AT_ONCE)
    load_words<AT_ONCE>((const unsigned *)data + word, window.words + word);
  UNROLL
  for (int i = 0; i < (WORDS ? 0 : SIZE); i++)
    window.put(i, data[i].bits);
}

// Each chunk's lanes come from SIZE neighbouring elements, which start where `map` says. LANES has their places.
template <class Map, int SIZE, int... LANES> struct Windows {
  Map map;

  static DEVICE int place_of(int lane) {
    constexpr int places[] = {LANES...};
    return places[lane];
  }

  template <class B> DEVICE bool has(const B &block, int i) const {
    return place_of(i % CHUNK) >= 0 && block.has_lane(i / CHUNK * CHUNK) && map(block.column_at(i / CHUNK)) >= 0;
  }

  template <class B, class T> DEVICE auto load_line(const B &block, const T *data, Index start, bool wanted) const {
    Vec<T, B::LANES> values;
    UNROLL
    for (int chunk = 0; chunk < B::CHUNKS; chunk++) {
      Vec<T, SIZE> window;
      auto first = block.has_lane(chunk * CHUNK) ? map(block.column_at(chunk)) : -1;
      if (wanted && first >= 0)
        load_window(data + start + first, window);
      UNROLL
      for (int i = 0; i < CHUNK; i++)
        values.put(chunk * CHUNK + i, place_of(i) < 0 ? 0 : window.code(place_of(i)));
    }
    return values;
  }
};

// The indexed path: `map` is asked for each lane.
template <class Map> struct Lanes {
  Map map;

  template <class B> DEVICE Index column_of(const B &block, int i) const {
    return block.has_lane(i) ? map(block.column_at(i / CHUNK) + i % CHUNK) : -1;
  }

  template <class B> DEVICE bool has(const B &block, int i) const { return column_of(block, i) >= 0; }

  template <class B, class T> DEVICE auto load_line(const B &block, const T *data, Index start, bool wanted) const {
    Vec<T, B::LANES> values;
    UNROLL
    for (int i = 0; i < B::LANES; i++)
      if (wanted && has(block, i))
        values.put(i, data[start + column_of(block, i)].bits);
    return values;
  }
};

template <int SIZE, int... LANES, class Map> DEVICE auto windows_picked_by(Map map) {
  return Windows<Map, SIZE, LANES...>{map};
}
template <class Map> DEVICE auto chunks_picked_by(Map map) {
  return windows_picked_by<CHUNK, 0, 1, 2, 3, 4, 5, 6, 7>(map);
}
template <class Map> DEVICE auto lanes_picked_by(Map map) { return Lanes<Map>{map}; }

// As the block's own loads, with the columns that one of those three picks.
template <class B, class Columns, class T>
DEVICE auto load_picked(const B &block, const Columns &columns, const PerRow<Index, B::ROWS> &rows, const T *data,
                        Index pitch) {
  PerRow<Vec<T, B::LANES>, B::ROWS> tile;
  UNROLL
  for (int row = 0; row < B::ROWS; row++)
    tile.rows[row] = columns.load_line(block, data, rows[row] * pitch, rows[row] >= 0);
  return tile;
}

template <class B, class Columns, class T>
DEVICE auto load_picked(const B &block, const Columns &columns, const T *data, Index pitch) {
  return load_picked(block, columns, block.rows_picked_by([](Index r) { return r; }), data, pitch);
}

template <class B, class Columns, class T>
DEVICE auto load_picked_per_column(const B &block, const Columns &columns, const T *data) {
  return columns.load_line(block, data, 0, true);
}

template <class Columns, class T> struct Side {
  const Columns &columns;
  const T *data;
  Index pitch;
};

template <class Columns, class T> DEVICE Side<Columns, T> side(const Columns &columns, const T *data, Index pitch) {
  return {columns, data, pitch};
}

// A concat along columns, straight from memory. Each chunk comes whole from the one side that has it.
template <class T, class B, class... Sides> DEVICE auto load_joined(const B &block, const Sides &...sides) {
  PerRow<Vec<T, B::LANES>, B::ROWS> tile;
  UNROLL
  for (int chunk = 0; chunk < B::CHUNKS; chunk++) {
    const T *data = nullptr;
    Index pitch = 0, column = -1;
    auto consider = [&](const auto &side) {
      if (auto found = side.columns.map(block.column_at(chunk)); found >= 0)
        data = side.data, pitch = side.pitch, column = found;
    };
    (consider(sides), ...);
    UNROLL
    for (int row = 0; row < B::ROWS; row++) {
      Vec<T, CHUNK> window;
      if (column >= 0 && block.has_lane(chunk * CHUNK) && block.has_row(row))
        load_window(data + block.row_at(row) * pitch + column, window);
      UNROLL
      for (int word = 0; word < window.WORDS; word++)
        tile.rows[row].words[chunk * window.WORDS + word] = window.words[word];
    }
  }
  return tile;
}

// A concat along rows.
template <class T, class First, class Second>
DEVICE auto either(bool takes_first, const First &first, const Second &second) {
  constexpr int N = lanes_of<First> != 1 ? lanes_of<First> : lanes_of<Second>;
  Vec<T, N> a = packed<T, N>(first), b = packed<T, N>(second);
  UNROLL
  for (int word = 0; word < a.WORDS; word++)
    a.words[word] = takes_first ? a.words[word] : b.words[word];
  return a;
}

// A concat along columns. Its first operand has those that `columns` finds.
template <class T, class B, class Columns, class First, class Second>
DEVICE auto either(const B &block, const Columns &columns, const First &first, const Second &second) {
  Vec<T, B::LANES> a = packed<T, B::LANES>(first), b = packed<T, B::LANES>(second), from_first;
  UNROLL
  for (int i = 0; i < B::LANES; i++)
    from_first.put(i, columns.has(block, i) ? ~0U >> (32 - a.BITS) : 0);
  UNROLL
  for (int word = 0; word < a.WORDS; word++)
    a.words[word] = (a.words[word] & from_first.words[word]) | (b.words[word] & ~from_first.words[word]);
  return a;
}

} // namespace fp8c
