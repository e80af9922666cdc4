#include "runtime/call/address_set.h"

#include <search.h>

static int compare(const void *a, const void *b) {
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void keep(void *address) { (void)address; }

void address_set_start(AddressSet *set) {
  set->tree = NULL;
  pthread_mutex_init(&set->lock, NULL);
}

void address_set_release(AddressSet *set) {
  tdestroy(set->tree, keep);
  pthread_mutex_destroy(&set->lock);
}

fp8c_status address_set_add(AddressSet *set, const void *address) {
  pthread_mutex_lock(&set->lock);
  bool added = tsearch(address, &set->tree, compare);
  pthread_mutex_unlock(&set->lock);
  return added ? FP8C_OK : runtime_fail(FP8C_FAILED, "out of host memory");
}

bool address_set_has(AddressSet *set, const void *address) {
  pthread_mutex_lock(&set->lock);
  bool found = tfind(address, &set->tree, compare);
  pthread_mutex_unlock(&set->lock);
  return found;
}
