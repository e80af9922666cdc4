#include "codegen/link/link.h"

#include <string.h>

#include "codegen/device/headers.h"
#include "codegen/host/tables.h"
#include "codegen/link/toolchain.h"
#include "ir/base/embed.h"

EMBED(embed_h, "ir/base/embed.h");
EMBED(fp8c_h, "runtime/fp8c.h");
EMBED(program_h, "runtime/program.h");
EMBED(runtime_archive, RUNTIME_ARCHIVE);

static bool put_text(const BuildFolder *build, const char *name, const char *text) {
  return build_folder_put(build, name, text, strlen(text));
}

static bool put_fixed_files(const BuildFolder *build) {
  bool ok = put_text(build, "embed.h", embed_h) && put_text(build, "fp8c.h", fp8c_h) &&
            put_text(build, "program.h", program_h) &&
            build_folder_put(build, "runtime.a", runtime_archive, (size_t)(runtime_archive_end - runtime_archive));
  for (int i = 0; ok && i < device_header_count; i++)
    ok = put_text(build, device_headers[i].name, device_headers[i].text);
  return ok;
}

static bool put_gpu_kernels(const BuildFolder *build, CompiledKernels cubins) {
  Arena *arena = build->context->arena;
  EACH (cubin, cubins)
    if (!put_text(build, kernel_source_file(arena, cubin->kernel), cubin->kernel->source) ||
        !build_folder_put(build, kernel_cubin_file(arena, cubin->kernel, cubin->architecture), cubin->image.data,
                          cubin->image.bytes))
      return false;
  return true;
}

// Without exceptions and RTTI the kernels need no C++ library.
static bool compile_host_kernels(const BuildFolder *build, const Plan *plan) {
  Text source = text_new(build->context->arena);
  emit_host_kernels(&source, plan);
  return put_text(build, "kernels.cpp", source.data) &&
         build_folder_compile(build, COMPILER_CXX,
                              "-std=c++17 -O1 -w -fPIC -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing "
                              "-fno-exceptions -fno-rtti -c kernels.cpp -o kernels.o");
}

bool link_model(const Plan *plan, const Targets *targets, CompiledKernels cubins, const char *prefix, Bytes *library) {
  Context *context = plan->graph->context;
  BuildFolder build;
  if (!build_folder_open(context, &build))
    return false;
  Text host_code = text_new(context->arena);
  emit_host_code(&host_code, plan, targets, prefix);
  const char *link = arena_format(context->arena,
                                  "-std=c11 -w -shared -fPIC -fvisibility=hidden model.c %s runtime.a -Wl,--as-needed "
                                  "-lm -ldl -lpthread -o model.so",
                                  targets->cpu ? "kernels.o" : "");
  bool ok = put_fixed_files(&build) && put_text(&build, "model.c", host_code.data) &&
            (targets->cpu ? compile_host_kernels(&build, plan) : put_gpu_kernels(&build, cubins)) &&
            build_folder_compile(&build, COMPILER_C, link) &&
            file_read(context, build_folder_path(&build, "model.so"), SIZE_MAX - 1, library);
  build_folder_close(&build);
  return ok;
}
