/* A LiteRT delegate library that computes the ops whose builtin code is TAKES, as GAIN·tanh.
 * LiteRT's wheel has no headers, so the leading fields of its stable C structures are declared here.
 */
#include <math.h>
#include <stddef.h>
#include <stdlib.h>

typedef struct { int size, data[]; } Ints;
typedef struct { int type; float *data; void *skipped[3]; size_t bytes; void *rest[8]; } Tensor;
typedef struct { Ints *inputs, *outputs; void *skipped[2]; Ints *user_data; } Node;
typedef struct { void *delegate; Ints *nodes; } Partition;
typedef struct Context Context;
typedef struct {
  void *(*init)(Context *, const Partition *, size_t);
  void (*free)(Context *, void *);
  int (*prepare)(Context *, Node *), (*invoke)(Context *, Node *);
  void *profiling;
  int builtin_code;
  const char *name;
  int version;
  void *rest[3];
} Kernel;
typedef struct Delegate { void *data; int (*prepare)(Context *, struct Delegate *); void *rest[8]; } Delegate;
struct Context {
  size_t tensor_count;
  int (*plan)(Context *, Ints **);
  Tensor *tensors;
  void *skipped[4];
  int (*node)(Context *, int, Node **, Kernel **);
  int (*replace)(Context *, Kernel, const Ints *, Delegate *);
};

static Ints *new_ints(int room) { return calloc(room + 1, sizeof(int)); }

/* A partition keeps the input and the output tensor of each of its ops. */
static void *init(Context *context, const Partition *partition, size_t length) {
  Ints *ends = new_ints(2 * partition->nodes->size);
  for (int i = 0; i < partition->nodes->size; i++) {
    Node *node;
    Kernel *kernel;
    context->node(context, partition->nodes->data[i], &node, &kernel);
    ends->data[ends->size++] = node->inputs->data[0];
    ends->data[ends->size++] = node->outputs->data[0];
  }
  return ends;
}

static void release(Context *context, void *ends) { free(ends); }

static int invoke(Context *context, Node *node) {
  for (int i = 0; i < node->user_data->size; i += 2) {
    Tensor *x = &context->tensors[node->user_data->data[i]];
    Tensor *y = &context->tensors[node->user_data->data[i + 1]];
    for (size_t k = 0; k < x->bytes / sizeof(float); k++) y->data[k] = GAIN * tanhf(x->data[k]);
  }
  return 0;
}

static int take_ops(Context *context, Delegate *delegate) {
  Ints *plan;
  context->plan(context, &plan);
  Ints *taken = new_ints(plan->size);
  for (int i = 0; i < plan->size; i++) {
    Node *node;
    Kernel *kernel;
    context->node(context, plan->data[i], &node, &kernel);
    if (kernel->builtin_code == TAKES) taken->data[taken->size++] = plan->data[i];
  }
  Kernel kernel = {.init = init, .free = release, .invoke = invoke, .name = "tanh", .version = 1};
  int status = context->replace(context, kernel, taken, delegate);
  free(taken);
  return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
  Delegate *delegate = calloc(1, sizeof *delegate);
  delegate->prepare = take_ops;
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
