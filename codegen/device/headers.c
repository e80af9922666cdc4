#include "codegen/device/headers.h"

#include "ir/base/arena.h"
#include "ir/base/embed.h"

EMBED(fp8c_cuh, "codegen/device/fp8c.cuh");
EMBED(formats_cuh, "codegen/device/formats.cuh");
EMBED(gpu_cuh, "codegen/device/gpu.cuh");
EMBED(host_cuh, "codegen/device/host.cuh");
EMBED(values_cuh, "codegen/device/values.cuh");
EMBED(block_cuh, "codegen/device/block.cuh");
EMBED(folds_cuh, "codegen/device/folds.cuh");
EMBED(transpose_cuh, "codegen/device/transpose.cuh");
EMBED(blockwise_cuh, "codegen/device/blockwise.cuh");
EMBED(probes_cuh, "codegen/device/probes.cuh");
EMBED(support_cuh, "codegen/device/support.cuh");
EMBED(shortcuts_cuh, "codegen/device/shortcuts.cuh");
EMBED(lookahead_cuh, "codegen/device/lookahead.cuh");
EMBED(team_cuh, "codegen/device/team.cuh");
EMBED(gemm_cuh, "codegen/device/gemm/gemm.cuh");
EMBED(gemm_shape_cuh, "codegen/device/gemm/gemm_shape.cuh");
EMBED(tile_order_cuh, "codegen/device/gemm/tile_order.cuh");
EMBED(hopper_cuh, "codegen/device/gemm/hopper.cuh");
EMBED(pipeline_cuh, "codegen/device/gemm/pipeline.cuh");
EMBED(feeder_cuh, "codegen/device/gemm/feeder.cuh");
EMBED(sums_cuh, "codegen/device/gemm/sums.cuh");
EMBED(split_k_cuh, "codegen/device/gemm/split_k.cuh");
EMBED(main_loop_cuh, "codegen/device/gemm/main_loop.cuh");
EMBED(tiled_call_h, "runtime/tiled_call.h");
EMBED(ops_def, "ir/tables/ops.def");
EMBED(types_def, "ir/tables/types.def");
EMBED(targets_def, "ir/tables/targets.def");
EMBED(target_h, "ir/tables/target.h");
EMBED(scale_formats_def, "ir/tables/scale_formats.def");
EMBED(scale_format_h, "ir/tables/scale_format.h");
EMBED(gemm_call_h, "runtime/gemm_call.h");
EMBED(host_thread_h, "runtime/cpu/host_thread.h");

const Header device_headers[] = {
    {"fp8c.cuh", fp8c_cuh},
    {"formats.cuh", formats_cuh},
    {"gpu.cuh", gpu_cuh},
    {"host.cuh", host_cuh},
    {"values.cuh", values_cuh},
    {"block.cuh", block_cuh},
    {"folds.cuh", folds_cuh},
    {"transpose.cuh", transpose_cuh},
    {"support.cuh", support_cuh},
    {"blockwise.cuh", blockwise_cuh},
    {"probes.cuh", probes_cuh},
    {"shortcuts.cuh", shortcuts_cuh},
    {"lookahead.cuh", lookahead_cuh},
    {"team.cuh", team_cuh},
    {"gemm.cuh", gemm_cuh},
    {"gemm_shape.cuh", gemm_shape_cuh},
    {"tile_order.cuh", tile_order_cuh},
    {"hopper.cuh", hopper_cuh},
    {"pipeline.cuh", pipeline_cuh},
    {"feeder.cuh", feeder_cuh},
    {"sums.cuh", sums_cuh},
    {"split_k.cuh", split_k_cuh},
    {"main_loop.cuh", main_loop_cuh},
    {"tiled_call.h", tiled_call_h},
    {"ops.def", ops_def},
    {"types.def", types_def},
    {"targets.def", targets_def},
    {"target.h", target_h},
    {"scale_formats.def", scale_formats_def},
    {"scale_format.h", scale_format_h},
    {"gemm_call.h", gemm_call_h},
    {"host_thread.h", host_thread_h},
};

const int device_header_count = COUNT_OF(device_headers);
