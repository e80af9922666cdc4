#include "runtime/call/ranges.h"

#include "runtime/library.h"

fp8c_status ranges_open(Ranges *ranges) {
  Library library = {"libnvtx3interop.so.1",
                     "--profile needs CUDA 13 or the nvidia-nvtx wheel, with CUDA_HOME set to its folder", NULL};
  RETURN_IF_FAILED(library_open(&library));
  RETURN_IF_FAILED(library_symbol(&library, "nvtxRangePushA", &ranges->push));
  return library_symbol(&library, "nvtxRangePop", &ranges->pop);
}

void range_start(const Ranges *ranges, const char *name) {
  if (ranges->push)
    ranges->push(name);
}

void range_end(const Ranges *ranges) {
  if (ranges->pop)
    ranges->pop();
}
