// What a kernel compiled for the cpu target asks of the runtime. Kernels include this, so it uses no other header.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int thread;
  unsigned block, blocks;
} HostThread;

const HostThread *host_thread(void);
void host_sync_block(void);
// Waits for the warp, and returns the 32 lanes' values.
const unsigned *host_share_with_warp(unsigned value);
unsigned char *host_shared_memory(int bytes);

#ifdef __cplusplus
}
#endif
