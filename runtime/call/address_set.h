// A set of addresses that threads may share.
#pragma once

#include <pthread.h>

#include "runtime/error.h"

typedef struct {
  pthread_mutex_t lock;
  void *tree;
} AddressSet;

void address_set_start(AddressSet *set);
void address_set_release(AddressSet *set);
fp8c_status address_set_add(AddressSet *set, const void *address);
bool address_set_has(AddressSet *set, const void *address);
