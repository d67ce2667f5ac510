/* An NNAPI client for replay_nnapi.py. It builds the model that a file describes, and computes it
 * in each way that the NDK offers. For each way it writes every output's rank, dimensions and whole
 * buffer. If a call fails, it exits with FAILED plus the call's result. */
#define _GNU_SOURCE
#include <NeuralNetworks.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FAILED = 100, MAX_RANK = 32 };
enum { NO_VALUE, VALUE, SUBGRAPH };
enum { AT_ONCE, ON_A_THREAD, IN_A_BURST, FROM_MEMORY, WAYS };

static FILE *script;

/* What to free at the end, last first, even after a failure, so that any leak is the library's. */
static struct possession {
  struct possession *earlier;
  void (*release)(void *);
  void *object;
} *possessions;

static void *own(void *object, void (*release)(void *)) {
  struct possession *added = malloc(sizeof *added);
  if (!added || !object) abort();
  *added = (struct possession){possessions, release, object};
  possessions = added;
  return object;
}

static void finish(int status) {
  for (struct possession *earlier; possessions; possessions = earlier) {
    earlier = possessions->earlier;
    possessions->release(possessions->object);
    free(possessions);
  }
  exit(status);
}

static void check(int result) {
  if (result != ANEURALNETWORKS_NO_ERROR) finish(FAILED + result);
}

static void free_model(void *object) { ANeuralNetworksModel_free(object); }
static void free_compilation(void *object) { ANeuralNetworksCompilation_free(object); }
static void free_execution(void *object) { ANeuralNetworksExecution_free(object); }
static void free_memory(void *object) { ANeuralNetworksMemory_free(object); }
static void free_burst(void *object) { ANeuralNetworksBurst_free(object); }
static void free_event(void *object) { ANeuralNetworksEvent_free(object); }
static void close_file(void *object) { fclose(object); }

static uint32_t word(void) {
  uint32_t value;
  if (fread(&value, sizeof value, 1, script) != 1) abort();
  return value;
}

/* Each has an allocation of its exact size, so that a step beyond it is seen. */
typedef struct {
  uint32_t count;
  void *at; /* NULL if it is empty */
} list;

static list read_list(size_t item_bytes) {
  list read = {word(), NULL};
  if (read.count == 0) return read;
  read.at = own(malloc(read.count * item_bytes), free);
  if (fread(read.at, item_bytes, read.count, script) != read.count) abort();
  return read;
}

static ANeuralNetworksOperandType read_type(void) {
  ANeuralNetworksOperandType type = {.type = word()};
  list dims = read_list(4);
  type.dimensionCount = dims.count;
  type.dimensions = dims.at;
  memcpy(&type.scale, &(uint32_t){word()}, sizeof type.scale);
  type.zeroPoint = word();
  return type;
}

static void add_operand(ANeuralNetworksModel *model, int32_t index, ANeuralNetworksModel **models) {
  ANeuralNetworksOperandType type = read_type();
  check(ANeuralNetworksModel_addOperand(model, &type));
  list scales = read_list(4);
  ANeuralNetworksSymmPerChannelQuantParams channels = {word(), scales.count, scales.at};
  if (scales.count) {
    check(ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(model, index, &channels));
  }
  uint32_t source = word();
  if (source == VALUE) {
    list value = read_list(1);
    check(ANeuralNetworksModel_setOperandValue(model, index, value.at, value.count));
  } else if (source == SUBGRAPH) {
    check(ANeuralNetworksModel_setOperandValueFromModel(model, index, models[word()]));
  }
}

/* Each model comes after those that it refers to, and the last is the main one. */
static ANeuralNetworksModel *build_models(void) {
  uint32_t relaxed = word(), count = word();
  ANeuralNetworksModel **models = own(calloc(count, sizeof *models), free);
  for (uint32_t k = 0; k < count; k++) {
    check(ANeuralNetworksModel_create(&models[k]));
    ANeuralNetworksModel *model = own(models[k], free_model);
    for (uint32_t index = 0, operands = word(); index < operands; index++) {
      add_operand(model, index, models);
    }
    for (uint32_t operations = word(); operations > 0; operations--) {
      uint32_t code = word();
      list in = read_list(4), out = read_list(4);
      check(ANeuralNetworksModel_addOperation(model, code, in.count, in.at, out.count, out.at));
    }
    list in = read_list(4), out = read_list(4);
    const uint32_t *inputs = in.at ? in.at : out.at; /* Even an empty list must not be NULL. */
    check(ANeuralNetworksModel_identifyInputsAndOutputs(model, in.count, inputs, out.count,
                                                        out.at));
    check(ANeuralNetworksModel_relaxComputationFloat32toFloat16(model, relaxed));
    check(ANeuralNetworksModel_finish(model));
  }
  return models[count - 1];
}

/* A file with the data at an odd offset, as memory. */
static ANeuralNetworksMemory *share(list data, int *fd) {
  ANeuralNetworksMemory *memory;
  *fd = fileno(own(tmpfile(), close_file));
  if (pwrite(*fd, data.at, data.count, 1) != (ssize_t)data.count) abort();
  int protection = PROT_READ | PROT_WRITE;
  check(ANeuralNetworksMemory_createFromFd(1 + data.count, protection, *fd, 0, &memory));
  return own(memory, free_memory);
}

static void set_inputs(ANeuralNetworksExecution *execution, int way) {
  for (uint32_t k = 0, count = word(); k < count; k++) {
    ANeuralNetworksOperandType type = read_type();
    list data = read_list(1);
    int fd;
    check(way == FROM_MEMORY && data.at
              ? ANeuralNetworksExecution_setInputFromMemory(execution, k, &type, share(data, &fd),
                                                            1, data.count)
              : ANeuralNetworksExecution_setInput(execution, k, &type, data.at, data.count));
  }
}

static void compute(ANeuralNetworksCompilation *compilation, ANeuralNetworksExecution *execution,
                    int way) {
  if (way == ON_A_THREAD) {
    ANeuralNetworksEvent *event;
    check(ANeuralNetworksExecution_startCompute(execution, &event));
    check(ANeuralNetworksEvent_wait(own(event, free_event)));
  } else if (way == IN_A_BURST) {
    ANeuralNetworksBurst *burst;
    check(ANeuralNetworksBurst_create(compilation, &burst));
    own(burst, free_burst);
    check(ANeuralNetworksExecution_setReusable(execution, true));
    for (int k = 0; k < 2; k++) check(ANeuralNetworksExecution_burstCompute(execution, burst));
  } else {
    check(ANeuralNetworksExecution_compute(execution));
  }
}

static void execute(ANeuralNetworksCompilation *compilation, int way) {
  ANeuralNetworksExecution *execution;
  check(ANeuralNetworksExecution_create(compilation, &execution));
  own(execution, free_execution);
  set_inputs(execution, way);
  uint32_t count = word();
  list *outputs = own(calloc(count, sizeof *outputs), free);
  int *fds = own(calloc(count, sizeof *fds), free);
  for (uint32_t k = 0; k < count; k++) {
    uint32_t bytes = word();
    list data = outputs[k] = (list){bytes, own(calloc(bytes, 1), free)};
    check(way == FROM_MEMORY
              ? ANeuralNetworksExecution_setOutputFromMemory(execution, k, NULL,
                                                             share(data, &fds[k]), 1, bytes)
              : ANeuralNetworksExecution_setOutput(execution, k, NULL, data.at, bytes));
  }
  compute(compilation, execution, way);
  for (uint32_t k = 0; k < count; k++) {
    uint32_t rank, dims[MAX_RANK];
    check(ANeuralNetworksExecution_getOutputOperandRank(execution, k, &rank));
    if (rank) check(ANeuralNetworksExecution_getOutputOperandDimensions(execution, k, dims));
    if (way == FROM_MEMORY && pread(fds[k], outputs[k].at, outputs[k].count, 1) < 0) abort();
    fwrite(&rank, sizeof rank, 1, stdout);
    fwrite(dims, sizeof *dims, rank, stdout);
    fwrite(outputs[k].at, 1, outputs[k].count, stdout);
  }
}

int main(int count, char **arguments) {
  if (count != 2) return 2;
  script = own(fopen(arguments[1], "rb"), close_file);
  ANeuralNetworksCompilation *compilation;
  check(ANeuralNetworksCompilation_create(build_models(), &compilation));
  check(ANeuralNetworksCompilation_finish(own(compilation, free_compilation)));
  long request = ftell(script);
  for (int way = 0; way < WAYS; way++) {
    fseek(script, request, SEEK_SET);
    execute(compilation, way);
  }
  finish(0);
}
