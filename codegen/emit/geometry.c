#include "codegen/emit/geometry.h"

#include "passes/fusion/gemm_cost.h"

enum {
  WARP = 32,
  BLOCK_THREADS = 256,
  LARGEST_BLOCK_THREADS = 512,
  MOST_CHUNKS = 4,
  TILE_THREADS_ACROSS = 16,
  // A fixed grid, not one sized to the GPU at hand, so that sums have the same order everywhere.
  MULTIPROCESSORS = 132,
  PERSISTENT_THREADS = MULTIPROCESSORS * 512,
  LIGHT_TERMS = 64,
  MOST_PARTS = 512, // The partial results of a fold down columns that its second kernel takes in a few microseconds.
  TURNS_IN_A_BATCH = 16,
  FOLD_BYTES = 2 * WARP * (int)sizeof(float), // As in device/block.cuh.
};

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

static int power_of_two_from(int64_t least, int64_t most) {
  int power = 2; // Two chunks make a padded row's 16 elements.
  while (power < least && power < most)
    power *= 2;
  return power;
}

static int bytes_loaded_per_element(const Body *body) {
  int bytes = 0;
  EACH (term, body->terms)
    if ((*term)->kind == TERM_LOAD && (*term)->span == SPAN_FULL) {
      const AxisMap *columns = (*term)->access.columns;
      bytes += dtypes[(*term)->node->dtype].bytes * (columns && columns->window.size ? columns->window.size : CHUNK);
    } else if (term_joins_loads(*term)) {
      bytes -= dtypes[(*term)->node->dtype].bytes * CHUNK;
    }
  return bytes / CHUNK;
}

// Whether it needs so many loads for each element that those of one chunk keep memory busy.
static bool joins_many_loads(const Body *body) {
  return (body_count_terms(body, TERM_SHORT_FOLD, SPAN_FULL) || body_count_terms(body, TERM_CONCAT, SPAN_FULL)) &&
         bytes_loaded_per_element(body) > 12;
}

// Enough loads in flight to hide the latency of memory, and few enough to stay in registers.
static int preferred_chunks(const Body *body) {
  if (body->guard || body_count_indexed(body) || body->terms.count > LIGHT_TERMS)
    return 1;
  return bytes_loaded_per_element(body) <= 4 ? MOST_CHUNKS : MOST_CHUNKS / 2;
}

static Geometry flat_geometry(const Body *body) {
  Dim elements = domain_elements(body->domain, SPAN_FULL);
  Geometry geometry = {.across = BLOCK_THREADS, .down = 1, .rows = 1, .chunks = preferred_chunks(body)};
  if (dim_is_fixed(elements) && elements.factor <= (int64_t)BLOCK_THREADS * CHUNK * MOST_CHUNKS)
    geometry =
        (Geometry){.across = MAX(WARP, power_of_two_from(divide_up(elements.factor, CHUNK), BLOCK_THREADS)), 1, 1, 1};
  geometry.row_blocks = blocks_for(dim_fixed(1), 1);
  geometry.column_blocks = blocks_for(elements, geometry.across * geometry.chunks * CHUNK);
  return geometry;
}

static int threads_across(const Body *body, int chunks) {
  int64_t threads = divide_up(body->domain.columns.factor, (int64_t)chunks * CHUNK);
  if (body_has_blocks(body))
    threads = MAX(threads, BLOCK_SIZE / CHUNK);
  return threads <= WARP ? power_of_two_from(threads, WARP) : (int)divide_up(threads, WARP) * WARP;
}

// The fewest idle lanes, and then the most chunks. Under eight threads, a row's loads would not fill a cache line.
static Geometry rows_geometry(const Body *body) {
  int64_t columns = body->domain.columns.factor;
  int fewest = (int)divide_up(columns, (int64_t)LARGEST_BLOCK_THREADS * CHUNK);
  Geometry geometry = {.across = threads_across(body, fewest), .rows = 1, .chunks = fewest};
  for (int chunks = fewest + 1; chunks <= preferred_chunks(body); chunks++) {
    int across = threads_across(body, chunks);
    if (across >= CHUNK && across * chunks <= geometry.across * geometry.chunks) {
      geometry.across = across;
      geometry.chunks = chunks;
    }
  }
  geometry.down = MAX(1, BLOCK_THREADS / geometry.across);
  if (body_count_terms(body, TERM_GROUP_FOLD, SPAN_FULL))
    geometry.staging_bytes = geometry.across * geometry.down * geometry.chunks * (int)sizeof(float);
  geometry.row_blocks = blocks_for(body_rows_in_a_batch(body), geometry.down);
  geometry.column_blocks = blocks_for(dim_fixed(1), 1);
  return geometry;
}

static Geometry tiles_geometry(const Body *body) {
  Dim columns = body->domain.columns;
  int transposed_bytes = body_widest_transpose(body);
  bool light =
      bytes_loaded_per_element(body) <= 2 && transposed_bytes && transposed_bytes <= 2 && preferred_chunks(body) > 1;
  Geometry geometry = {.across = TILE_THREADS_ACROSS, .rows = light ? 8 : 4, .chunks = 1};
  if (dim_is_fixed(columns) && !body_has_blocks(body))
    geometry.across = power_of_two_from(divide_up(columns.factor, CHUNK), geometry.across);
  bool square = body_needs_square_tiles(body);

  if ((preferred_chunks(body) == 1 || joins_many_loads(body)) && !transposed_bytes && !square)
    geometry.rows = body->guard && body->experts ? 8 : 1; // The fewer blocks, the sooner they have all left.
  if (body_count_terms(body, TERM_GROUP_FOLD, SPAN_FULL) && body_count_writes(body, WRITE_FOLDED, SPAN_COLUMN))
    geometry.rows = MAX(geometry.rows, 2); // Each tile leaves a partial result for each column of each head.
  geometry.down = square ? BLOCK_SIZE / geometry.rows : BLOCK_THREADS / geometry.across;
  geometry.staging_bytes = geometry.across * geometry.down * geometry.rows * CHUNK * transposed_bytes;
  geometry.row_blocks = blocks_for(body_rows_in_a_batch(body), geometry.down * geometry.rows);
  geometry.column_blocks = blocks_for(columns, geometry.across * CHUNK);
  return geometry;
}

// A square patch stores whole sectors of memory both ways round, and suits reductions along either axis. Otherwise long
// rows are best.
static Geometry patch_geometry(const Body *body) {
  int transposed_bytes = body_widest_transpose(body);
  bool square = !body_has_blocks(body) && (transposed_bytes || body_count_writes(body, WRITE_FOLDED, SPAN_COLUMN));
  Geometry geometry = {.across = square ? 4 : TILE_THREADS_ACROSS,
                       .rows = (transposed_bytes && !square) || body_is_bare_gemm(body) ? 8 : 4,
                       .chunks = 1};
  geometry.down = WARP / geometry.across;
  geometry.staging_bytes = WARP * geometry.rows * CHUNK * transposed_bytes;
  geometry.row_blocks = blocks_for(body->domain.rows, geometry.down * geometry.rows);
  geometry.column_blocks = blocks_for(body->domain.columns, geometry.across * CHUNK);
  return geometry;
}

static void set_tiling(Geometry *geometry, const Gemm *gemm, Tiling tiling) {
  geometry->tiling = tiling;
  geometry->stages = tiling_stages(gemm, tiling, FOLD_BYTES + geometry->staging_bytes, &geometry->shared_bytes);
  if (!tiling_has_main_loop(gemm))
    geometry->shared_bytes = 0;
}

static void limit_grid(const Body *body, Geometry *geometry) {
  int64_t blocks = PERSISTENT_THREADS / (geometry->across * geometry->down);
  int64_t blocks_across =
      divide_up((int64_t)dim_estimate(body->domain.columns), (int64_t)geometry->across * geometry->chunks * CHUNK);
  geometry->persistent = true;
  if (body->layout == LAYOUT_FLAT)
    geometry->column_blocks.most = blocks;
  else if (dim_is_fixed(body->batches))
    geometry->row_blocks.most = divide_up(blocks, blocks_across * MAX(body->batches.factor, 1));
  else
    geometry->row_blocks.divisor *= TURNS_IN_A_BATCH;
}

// Tiles of a tall, narrow matrix would each leave a partial result; and many batches fill the GPU with one block each.
// Other collected writes need each tile finished.
static bool should_fold_many_tiles(const Body *body, const Geometry *geometry) {
  bool has_many_batches =
      body->batches.factor && dim_is_fixed(body->batches) &&
      size_estimate(geometry_blocks_across(body, geometry)) * geometry_threads(geometry) >= 4 * PERSISTENT_THREADS;
  return !body->products.count && !body_widest_transpose(body) && !body_has_blocks(body) &&
         !body_count_writes(body, WRITE_FOLDED, SPAN_ROW) &&
         (size_estimate(geometry->row_blocks) > MOST_PARTS || has_many_batches);
}

bool term_is_fetched(const Term *term) {
  return term->kind == TERM_LOAD && term->span == SPAN_FULL && dtype_is_wide(term->node->dtype) &&
         !term_picks_rows(term) && !term->access.columns;
}

// Square tiles of several inputs take all of a multiprocessor's registers.
static void consider_looking_ahead(const Body *body, Geometry *geometry) {
  enum { MOST_BYTES = 8 };
  int inputs = 0, bytes = 0;
  EACH (term, body->terms)
    if (term_is_fetched(*term)) {
      inputs++;
      bytes += dtypes[(*term)->node->dtype].bytes;
    }
  bool folds = false;
  EACH (write, body->writes)
    folds |= write->kind == WRITE_FOLDED;
  if (inputs > 1 && bytes <= MOST_BYTES && !folds && !geometry->ragged && !body->experts) {
    geometry->most_blocks = MULTIPROCESSORS;
    geometry->shared_bytes = bytes * BLOCK_SIZE * BLOCK_SIZE;
  }
}

static bool is_misaligned(Access access) {
  return access.span & SPAN_COLUMN && !access.columns && (access.width.factor | access.offset) % CHUNK;
}

static bool is_ragged(const Body *body) {
  if (body->layout == LAYOUT_FLAT)
    return domain_elements(body->domain, SPAN_FULL).factor % CHUNK;
  bool ragged = body->domain.columns.factor % CHUNK;
  EACH (term, body->terms)
    ragged |= (*term)->kind == TERM_LOAD && is_misaligned((*term)->access);
  EACH (write, body->writes)
    ragged |= is_misaligned(write->access);
  return ragged;
}

static void cover_experts(const Body *body, Geometry *geometry) {
  Cover cover = geometry->cover =
      cover_of_body(body, geometry->down * geometry->rows, geometry->across * geometry->chunks * CHUNK);
  *(cover.axis == SPAN_ROW ? &geometry->row_blocks : &geometry->column_blocks) = cover_strips(&cover);
}

static Geometry sort_geometry(const Body *body) {
  return (Geometry){LARGEST_BLOCK_THREADS, .down = 1, .row_blocks = size_of_dim(dim_fixed(body->experts + 1)),
                    .column_blocks = size_of_dim(dim_fixed(1))};
}

Geometry geometry_choose(const Body *body) {
  if (body_is_route(body))
    return sort_geometry(body);
  Geometry geometry = body->products.count          ? patch_geometry(body)
                      : body->layout == LAYOUT_FLAT ? flat_geometry(body)
                      : body->layout == LAYOUT_ROWS ? rows_geometry(body)
                                                    : tiles_geometry(body);
  geometry.ragged = is_ragged(body);

  bool folds_columns = body_count_writes(body, WRITE_FOLDED, SPAN_COLUMN);
  if (body->experts)
    cover_experts(body, &geometry);
  else if ((body->guard && !body->products.count) ||
           (folds_columns && (body->layout == LAYOUT_ROWS || should_fold_many_tiles(body, &geometry))))
    limit_grid(body, &geometry);
  if (folds_columns || body_needs_square_tiles(body))
    geometry.staging_bytes = MAX(geometry.staging_bytes, geometry.across * geometry.down * CHUNK * (int)sizeof(float));
  if (body_needs_square_tiles(body))
    consider_looking_ahead(body, &geometry);
  if (body->products.count) {
    Gemm gemm = gemm_describe(body->products.items[0]->node);
    set_tiling(&geometry, &gemm, body_tiling(body));
  }
  return geometry;
}

Geometry geometry_with_narrow_tiles(const Body *body) {
  Geometry geometry = geometry_choose(body);
  Gemm gemm = gemm_describe(body->products.items[0]->node);
  set_tiling(&geometry, &gemm, tiling_narrow(&gemm, body_is_bare_gemm(body)));
  return geometry;
}

Size geometry_times_batches(const Body *body, int64_t count) { return size_times(blocks_for(body->batches, 1), count); }

// A kernel with batches has a fixed width.
Size geometry_blocks_across(const Body *body, const Geometry *geometry) {
  return body->batches.factor ? geometry_times_batches(body, (int64_t)size_estimate(geometry->column_blocks))
                              : geometry->column_blocks;
}

int geometry_threads(const Geometry *geometry) {
  return geometry->tiling.threads ? geometry->tiling.threads : geometry->across * geometry->down;
}
