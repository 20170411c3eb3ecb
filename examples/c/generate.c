/* Text from an exported .onnx file, on ONNX Runtime's C API.
 *
 *     generate MODEL.onnx PROMPT LENGTH [TEMPERATURE]
 */
#include <math.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { NONE = -1 };

typedef struct {
    char bytes[4]; /* UTF-8 */
    size_t size;
} Character;

typedef struct {
    OrtSession *session;
    Character *vocabulary;
    int size, start, unknown, reset;
    int64_t state_size;
    int32_t token;
    float *logits, *state, *next; /* a state is h, then c */
    OrtValue *inputs[3], *outputs[3];
} Model;

static const OrtApi *ort;

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(OrtStatus *status) {
    if (status) fail(ort->GetErrorMessage(status));
}

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) fail("out of memory");
    return memory;
}

/* Takes one UTF-8 character off a text that is not empty. */
static Character take(const char **text) {
    Character c = {{*(*text)++}, 1};
    while ((c.bytes[0] & 0x80) && c.size < 4 && (**text & 0xc0) == 0x80)
        c.bytes[c.size++] = *(*text)++;
    return c;
}

/* The same inside a JSON string. The manifest spells only control characters as \u00XX. */
static Character take_json(const char **text) {
    static const char escapes[] = "n\nr\rt\tb\bf\f\"\"\\\\";
    unsigned code;
    int used;
    if (**text != '\\') return take(text);
    if (sscanf(*text, "\\u%4x%n", &code, &used) == 1) {
        *text += used;
        return (Character){{(char)code}, 1};
    }
    const char *escape = (*text)[1] ? strchr(escapes, (*text)[1]) : NULL;
    if (!escape) fail("the manifest is damaged. Export the file again");
    *text += 2;
    return (Character){{escape[1]}, 1};
}

/* The manifest has no spaces, and no key can occur inside its vocabulary of single characters. */
static const char *after(const char *manifest, const char *key) {
    const char *found = manifest ? strstr(manifest, key) : NULL;
    if (!found) fail("the file has no charlstm manifest of version 1. Export it with charlstm");
    return found + strlen(key);
}

static int special_token(const char *manifest, const char *key) {
    const char *value = after(manifest, key);
    return *value == 'n' ? NONE : atoi(value);
}

static void read_manifest(Model *m, const char *manifest) {
    after(manifest, "\"version\":1,");
    const char *text = after(manifest, "\"vocabulary\":[\"");
    m->vocabulary = zeros(strlen(text) / 4 + 1, sizeof(Character));
    while (*text) {
        m->vocabulary[m->size++] = take_json(&text);
        if (strncmp(text, "\",\"", 3) != 0) break;
        text += 3;
    }
    char *end = (char *)after(manifest, "\"widths\":");
    do m->state_size += strtol(end + 1, &end, 10);
    while (*end == ',');
    m->start = special_token(manifest, "\"start_token\":");
    m->unknown = special_token(manifest, "\"unknown_token\":");
    m->reset = special_token(manifest, "\"reset_token\":");
}

/* A tensor over our own memory: the token [1] if there are no columns, else floats [1, columns]. */
static OrtValue *tensor(void *data, int64_t columns) {
    OrtMemoryInfo *cpu;
    OrtValue *value;
    const int64_t shape[] = {1, columns};
    const ONNXTensorElementDataType type =
        columns ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT : ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    check(ort->CreateTensorWithDataAsOrtValue(
        cpu, data, 4 * (size_t)(columns ? columns : 1), shape, columns ? 2 : 1, type, &value));
    ort->ReleaseMemoryInfo(cpu);
    return value;
}

static void load(Model *m, OrtEnv *env, const char *path) {
    OrtSessionOptions *options;
    OrtModelMetadata *metadata;
    OrtAllocator *allocator;
    char *manifest;
    check(ort->CreateSessionOptions(&options));
    check(ort->SetIntraOpNumThreads(options, 1)); /* a step is too short to share */
    check(ort->CreateSession(env, path, options, &m->session));
    ort->ReleaseSessionOptions(options);

    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->SessionGetModelMetadata(m->session, &metadata));
    check(ort->ModelMetadataLookupCustomMetadataMap(metadata, allocator, "charlstm", &manifest));
    read_manifest(m, manifest);
    check(ort->AllocatorFree(allocator, manifest));
    ort->ReleaseModelMetadata(metadata);

    m->logits = zeros(m->size, sizeof(float));
    m->state = zeros(2 * m->state_size, sizeof(float));
    m->next = zeros(2 * m->state_size, sizeof(float));
    m->inputs[0] = tensor(&m->token, 0);
    m->outputs[0] = tensor(m->logits, m->size);
    for (int i = 0; i < 2; i++) {
        m->inputs[1 + i] = tensor(m->state + i * m->state_size, m->state_size);
        m->outputs[1 + i] = tensor(m->next + i * m->state_size, m->state_size);
    }
}

static void release(Model *m) {
    for (int i = 0; i < 3; i++) ort->ReleaseValue(m->inputs[i]), ort->ReleaseValue(m->outputs[i]);
    ort->ReleaseSession(m->session);
    free(m->vocabulary), free(m->logits), free(m->state), free(m->next);
}

static void step(Model *m, int token) {
    static const char *inputs[] = {"token", "h", "c"}, *outputs[] = {"logits", "h_next", "c_next"};
    const size_t bytes = 2 * m->state_size * sizeof(float);
    if (token == m->reset) memset(m->state, 0, bytes);
    m->token = token;
    const OrtValue **values = (const OrtValue **)m->inputs;
    check(ort->Run(m->session, NULL, inputs, values, 3, outputs, 3, m->outputs));
    memcpy(m->state, m->next, bytes);
}

/* The text must be NFC already: C has no library for that. */
static void feed(Model *m, const char *text) {
    while (*text) {
        Character c = take(&text);
        if (c.bytes[0] == '\r') c.bytes[0] = '\n', text += *text == '\n';
        int token = m->unknown;
        for (int t = 0; t < m->size; t++)
            if (memcmp(m->vocabulary[t].bytes, c.bytes, sizeof c.bytes) == 0) token = t;
        if (token == NONE) fail("the prompt has a character outside the vocabulary. Remove it");
        step(m, token);
    }
}

/* The best logit after Gumbel noise is a draw from the softmax; with no noise, greedy. */
static int sample(const Model *m, double temperature) {
    int best = 0;
    double top = -INFINITY;
    for (int t = 0; t < m->size; t++) {
        double score = m->logits[t] - temperature * log(-log((rand() + 0.5) / (RAND_MAX + 1.0)));
        if (t != m->unknown && score > top) best = t, top = score;
    }
    return best;
}

int main(int argc, char **argv) {
    long length;
    double temperature = 0.8;
    char extra;
    if (argc < 4 || argc > 5 || sscanf(argv[3], "%ld%c", &length, &extra) != 1 || length < 0 ||
        (argc == 5 && sscanf(argv[4], "%lf%c", &temperature, &extra) != 1) || !(temperature >= 0))
        fail("usage: generate MODEL.onnx PROMPT LENGTH [TEMPERATURE], with numbers of 0 or more");
    srand((unsigned)time(NULL));

    OrtEnv *env;
    Model model = {0};
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    if (!ort) fail("the ONNX Runtime library is older than its header. Compile this again");
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "charlstm", &env));
    load(&model, env, argv[1]);
    if (model.start != NONE) step(&model, model.start);
    feed(&model, argv[2]);
    while (length-- > 0) {
        int token = sample(&model, temperature);
        if (token == model.reset) break; /* a model of lines writes one line */
        fwrite(model.vocabulary[token].bytes, 1, model.vocabulary[token].size, stdout);
        step(&model, token);
    }
    putchar('\n');
    release(&model);
    ort->ReleaseEnv(env);
    return 0;
}
