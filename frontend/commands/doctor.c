// fp8c doctor: looks for each thing that fp8c can need, in the same way as the code that needs it.
#include <string.h>

#include "codegen/link/toolchain.h"
#include "frontend/commands/commands.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/jit.h"

// Each says what it found, or gives NULL after an error that names the remedy.
typedef const char *Search(Context *context);

static const char *find_compiler(Context *context, Compiler compiler, const char *flags) {
  static const char program[] = "#include <stdint.h>\nint64_t probe;\n";
  BuildFolder build;
  if (!build_folder_open(context, &build))
    return NULL;
  bool works =
      build_folder_put(&build, "probe", program, strlen(program)) &&
      build_folder_compile(&build, compiler, arena_format(context->arena, "%s -shared -fPIC probe -o probe.so", flags));
  build_folder_close(&build);
  return works ? compiler_command(compiler) : NULL;
}

static const char *find_c_compiler(Context *context) { return find_compiler(context, COMPILER_C, "-x c"); }

static const char *find_cxx_compiler(Context *context) {
  return find_compiler(context, COMPILER_CXX, "-x c++ -std=c++17");
}

static bool succeeds(Context *context, fp8c_status status) { return !status || fail(context, "%s", runtime_error()); }

static const char *find_nvrtc(Context *context) {
  Jit jit;
  int major = 0, minor = 0;
  if (!succeeds(context, jit_open(&jit, NULL, 0)))
    return NULL;
  jit.nvrtcVersion(&major, &minor);
  return arena_format(context->arena, "version %d.%d", major, minor);
}

static const char *find_cublas(Context *context) {
  Library library = BLAS_LIBRARY;
  size_t (*version)(void);
  if (!succeeds(context, library_open(&library)) ||
      !succeeds(context, library_symbol(&library, "cublasLtGetVersion", &version)))
    return NULL;
  return arena_format(context->arena, "version %zu.%zu.%zu", version() / 10000, version() / 100 % 100, version() % 100);
}

static const char *find_gpu(Context *context) {
  Driver driver;
  char name[128];
  if (!succeeds(context, driver_open(&driver, 0)) ||
      !succeeds(context, DRIVER_CALL(&driver, cuDeviceGetName, name, sizeof name, driver.device)))
    return NULL;
  return arena_format(context->arena, "%s (sm_%d), with a driver for CUDA %d.%d", name, driver.architecture,
                      driver.version / 1000, driver.version % 1000 / 10);
}

bool command_doctor(Context *context, const Options *options) {
  static const struct {
    const char *thing, *purpose;
    Search *search;
  } needs[] = {{"C compiler", "to compile", find_c_compiler},
               {"C++ compiler", "for --target=cpu", find_cxx_compiler},
               {"NVRTC", "to compile for a GPU", find_nvrtc},
               {"cuBLASLt", "to run on a GPU", find_cublas},
               {"GPU", "to run on a GPU", find_gpu}};
  (void)options;
  Text report = text_new(context->arena);
  int missing = 0;
  for (int i = 0; i < COUNT_OF(needs); i++) {
    Context attempt = {.arena = context->arena};
    const char *found = needs[i].search(&attempt);
    missing += !found;
    if (found)
      text_print(&report, "found    %-13s %s\n", needs[i].thing, found);
    else
      text_print(&report, "missing  %-13s needed %s: %s\n", needs[i].thing, needs[i].purpose,
                 attempt.error + strlen("fp8c: error: "));
  }
  return file_write(context, "-", report.data, report.length) &&
         (!missing || fail(context, "%d of %d are missing", missing, COUNT_OF(needs)));
}
