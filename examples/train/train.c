// Trains network.ir with optimiser.ir, once for each compiled network, on the same data. See run.sh.
// The task is to predict a fixed nonlinear function of x through noise, whose variance, 0.16, is the least loss.
// Models are found with dlopen, and their tensors by name: the same loop serves every recipe, whatever its state.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fp8c.h"

#ifdef ON_GPU
#include <cuda_runtime_api.h>
#endif

enum { TOKENS = 64, FEATURES = 16, MOST_TENSORS = 64, REPORTS = 6 };

static void require(int holds, const char *reason) {
  if (!holds) {
    fprintf(stderr, "%s\n", reason);
    exit(EXIT_FAILURE);
  }
}

// Zeroed memory that both the host and the model can use.
static void *allocate(size_t bytes) {
  void *memory = NULL;
#ifdef ON_GPU
  require(!cudaMallocManaged(&memory, bytes + 1, cudaMemAttachGlobal), "out of GPU memory");
#else
  require(!posix_memalign(&memory, FP8C_WORKSPACE_ALIGNMENT, bytes + 1), "out of memory");
#endif
  return memset(memory, 0, bytes);
}

static void wait_for_model(void) {
#ifdef ON_GPU
  require(!cudaDeviceSynchronize(), "a kernel failed");
#endif
}

typedef struct {
  const char *name;
  void *data;
  size_t count;
} Tensor;

typedef struct {
  Tensor tensors[MOST_TENSORS];
  int count;
} Pool;

static Tensor *pool_find(Pool *pool, const char *name) {
  for (int i = 0; i < pool->count; i++)
    if (!strcmp(pool->tensors[i].name, name))
      return &pool->tensors[i];
  require(pool->count < MOST_TENSORS, "too many tensors");
  pool->tensors[pool->count] = (Tensor){.name = name};
  return &pool->tensors[pool->count++];
}

typedef struct {
  const fp8c_descriptor *descriptor;
  fp8c_model *model;
  void *tensors[MOST_TENSORS];
  fp8c_call call;
} Model;

// Tensors of the same name are shared: the network's w1.grad is the optimiser's.
static void model_open(Model *model, const char *path, Pool *pool) {
  static const int64_t tokens = TOKENS;
  void *library = dlopen(path, RTLD_NOW);
  require(library != NULL, "cannot load a model");
  const fp8c_descriptor *(*describe)(void) = (const fp8c_descriptor *(*)(void))dlsym(library, "fp8c_describe");
  const fp8c_descriptor *descriptor = model->descriptor = describe();
  fp8c_sizes sizes = {.size = sizeof sizes};
  require(!descriptor->open(descriptor, 0, &model->model) && !descriptor->sizes(descriptor, &tokens, &sizes),
          descriptor->error());
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *info = descriptor->tensors[i];
    Tensor *tensor = pool_find(pool, info->name);
    tensor->count = 1;
    for (int axis = 0; axis < info->rank; axis++)
      tensor->count *= (size_t)info->shape[axis].factor * (info->shape[axis].powers ? TOKENS : 1);
    model->tensors[i] = tensor->data = tensor->data ? tensor->data : allocate(tensor->count * sizeof(float));
  }
  model->call = (fp8c_call){.size = sizeof(fp8c_call),
                            .dimensions = &tokens,
                            .tensors = model->tensors,
                            .workspace = allocate(sizes.workspace_bytes),
                            .workspace_bytes = sizes.workspace_bytes,
                            .saved = allocate(sizes.saved_bytes),
                            .saved_bytes = sizes.saved_bytes};
}

static void model_call(Model *model, fp8c_entry entry) {
  model->call.entry = entry;
  require(!model->descriptor->call(model->model, &model->call), model->descriptor->error());
}

static float normal(unsigned short random[3]) {
  return (float)(sqrt(-2 * log(1 - erand48(random))) * cos(2 * M_PI * erand48(random)));
}

static void make_batch(unsigned short random[3], fp8c_bf16 *x, float *target) {
  for (int token = 0; token < TOKENS; token++, x += FEATURES, target += FEATURES) {
    float values[FEATURES];
    for (int i = 0; i < FEATURES; i++) {
      uint32_t bits;
      values[i] = normal(random);
      memcpy(&bits, &values[i], sizeof bits);
      x[i].bits = (uint16_t)(bits >> 16);
    }
    for (int i = 0; i < FEATURES; i++)
      target[i] = 0.5F * values[(i + 3) % FEATURES] + 0.5F * fmaxf(values[i], 0) + 0.4F * normal(random);
  }
}

// Prints the mean loss over each of REPORTS stretches of the run.
static void train(const char *network_path, const char *optimiser_path, int steps, unsigned short seed) {
  Pool pool = {0};
  Model network, optimiser;
  model_open(&network, network_path, &pool);
  model_open(&optimiser, optimiser_path, &pool);
  unsigned short random[3] = {1, seed, 3};
  for (const char *const *name = (const char *[]){"w1", "w2", "w3", NULL}; *name; name++)
    for (size_t i = 0; i < pool_find(&pool, *name)->count; i++)
      ((float *)pool_find(&pool, *name)->data)[i] = 0.2F * normal(random);
  float *loss = pool_find(&pool, "loss")->data, *rate = pool_find(&pool, "rate")->data,
        *seed_gradient = pool_find(&pool, "loss.grad")->data;
  fp8c_bf16 *x = pool_find(&pool, "x")->data;
  float *target = pool_find(&pool, "target")->data;
  require(loss && rate && seed_gradient && x && target, "these are not the example's models");
  *seed_gradient = 1;
  double total = 0;
  for (int step = 1, stretch = steps / REPORTS; step <= stretch * REPORTS; step++) {
    make_batch(random, x, target);
    *rate = 0.2F * (1 - (float)step / (float)steps);
    model_call(&network, FP8C_FORWARD);
    model_call(&network, FP8C_BACKWARD);
    model_call(&optimiser, FP8C_FORWARD);
    wait_for_model();
    total += *loss;
    if (step % stretch == 0) {
      printf("%9.4f", total / stretch);
      total = 0;
    }
  }
  network.descriptor->close(network.model);
  optimiser.descriptor->close(optimiser.model);
}

int main(int argc, char **argv) {
  require(argc > 4, "usage: train STEPS SEED optimiser.so network.so...");
  int steps = (int)strtol(argv[1], NULL, 10);
  require(steps >= REPORTS, "too few steps");
  printf("%-24s", "mean loss up to step");
  for (int report = 1; report <= REPORTS; report++)
    printf("%9d", steps / REPORTS * report);
  for (int i = 4; i < argc; i++) {
    const char *name = strstr(argv[i], "/none.so") ? "bf16"
                       : strrchr(argv[i], '/')     ? strrchr(argv[i], '/') + 1
                                                   : argv[i];
    printf("\n%-24.*s", (int)strcspn(name, "."), name);
    train(argv[i], argv[3], steps, (unsigned short)strtol(argv[2], NULL, 10));
  }
  printf("\n");
  return EXIT_SUCCESS;
}
