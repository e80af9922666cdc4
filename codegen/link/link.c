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

static bool put_text(const Workshop *workshop, const char *name, const char *text) {
  return workshop_put(workshop, name, text, strlen(text));
}

static bool put_fixed_files(const Workshop *workshop) {
  bool ok = put_text(workshop, "embed.h", embed_h) && put_text(workshop, "fp8c.h", fp8c_h) &&
            put_text(workshop, "program.h", program_h) &&
            workshop_put(workshop, "runtime.a", runtime_archive, (size_t)(runtime_archive_end - runtime_archive));
  for (int i = 0; ok && i < device_header_count; i++)
    ok = put_text(workshop, device_headers[i].name, device_headers[i].text);
  return ok;
}

static bool put_gpu_kernels(const Workshop *workshop, CompiledKernels cubins) {
  Arena *arena = workshop->context->arena;
  EACH (cubin, cubins)
    if (!put_text(workshop, kernel_source_file(arena, cubin->kernel), cubin->kernel->source) ||
        !workshop_put(workshop, kernel_cubin_file(arena, cubin->kernel, cubin->architecture), cubin->image.data,
                      cubin->image.bytes))
      return false;
  return true;
}

// Without exceptions and RTTI the kernels need no C++ library.
static bool compile_host_kernels(const Workshop *workshop, const Plan *plan) {
  Text source = text_new(workshop->context->arena);
  emit_host_kernels(&source, plan);
  return put_text(workshop, "kernels.cpp", source.data) &&
         workshop_compile(workshop, COMPILER_CXX,
                          "-std=c++17 -O1 -w -fPIC -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing "
                          "-fno-exceptions -fno-rtti -c kernels.cpp -o kernels.o");
}

bool link_model(const Plan *plan, const Targets *targets, CompiledKernels cubins, const char *prefix, Bytes *library) {
  Context *context = plan->graph->context;
  Workshop workshop;
  if (!workshop_open(context, &workshop))
    return false;
  Text host_code = text_new(context->arena);
  emit_host_code(&host_code, plan, targets, prefix);
  const char *link = arena_format(context->arena,
                                  "-std=c11 -w -shared -fPIC -fvisibility=hidden model.c %s runtime.a -Wl,--as-needed "
                                  "-lm -ldl -lpthread -o model.so",
                                  targets->cpu ? "kernels.o" : "");
  bool ok = put_fixed_files(&workshop) && put_text(&workshop, "model.c", host_code.data) &&
            (targets->cpu ? compile_host_kernels(&workshop, plan) : put_gpu_kernels(&workshop, cubins)) &&
            workshop_compile(&workshop, COMPILER_C, link) &&
            file_read(context, workshop_path(&workshop, "model.so"), SIZE_MAX - 1, library);
  workshop_close(&workshop);
  return ok;
}
