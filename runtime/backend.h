// What differs between a GPU and the cpu target. Everything above this table is the same code for both.
#pragma once

#include "runtime/gemm_call.h"
#include "runtime/program.h"
#include "runtime/tiled_call.h"

typedef struct {
  unsigned blocks;
  unsigned cluster; // 0 for a kernel that has none.
} Grid;

// What a generated GEMM can count on.
typedef struct {
  bool runs_main_loop;
  int multiprocessors;
  int most_panel_rows; // 0 for no limit but the buffer's size.
} GemmHardware;

typedef struct Backend {
  bool needs_gemm_scratch;
  bool checks_workspace;                                                 // See poison.h.
  fp8c_status (*open)(const Program *program, int device, void **state); // Sets *state, for close, even if it fails.
  void (*close)(void *state);
  const char *(*gemm_provider)(void *state); // Names the GPU and library, since a tuning holds only for those.
  // These two come before and after a call's launches.
  fp8c_status (*enter)(void *state);
  void (*leave)(void *state);
  fp8c_status (*launch)(void *state, int kernel, Grid grid, void **arguments, void *stream);
  fp8c_status (*gemm)(void *state, const GemmCall *call, void *workspace, void *stream, bool *refused);
  GemmHardware (*gemm_hardware)(void *state);
  // Describes the bytes of `matrix` to the copy engine, which will take `box_rows` rows at a time. Only for the main
  // loop.
  fp8c_status (*map_matrix)(void *state, const GemmMatrix *matrix, int64_t rows, int64_t inner, int box_rows,
                            TensorMap *map);
} Backend;
