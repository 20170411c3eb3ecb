/* The native methods of Library.java. Each lends Java's arrays to one function of the header.
 *
 * They are found by name and never call back into Java. So R8's and ProGuard's usual rule for
 * native methods is enough, and either may remove those that an app does not use. */

#include "@name@.h"

/* JNI is a table of functions, whose places its specification fixes. Android's jni.h would need
 * Android's libc. */
typedef void *const *const *Env;
typedef void *Object;
enum { NEW_STRING = 167, ARRAY_LENGTH = 171, BUFFER_ADDRESS = 230, BUFFER_CAPACITY = 231 };
typedef enum { BYTES = 184, INTS = 187, FLOATS = 189 } Kind; /* Get<Kind>ArrayElements */
enum { RELEASE = 8 };                                        /* places after that */
typedef enum { WRITE = 0, READ = 2 } Mode;                   /* 2 is JNI_ABORT */
#define JNI(place, result, env, ...) ((result(*)(Env, Object))(*(env))[place])(env, __VA_ARGS__)

/* The package's name stands alone here, so that --name does not change it. */
#define METHOD(result, method, ...)             \
  __attribute__((visibility("default"))) result \
  Java_##charlstm##_@class_name@_##method(Env env, Object type __VA_OPT__(, ) __VA_ARGS__)

typedef struct {
  void *data;
  size_t count;
} Span;

/* What one native method has borrowed. After a fault it borrows no more, as Java may have an
 * exception pending. */
typedef struct {
  Env env;
  int32_t status, count;
  Span scratch;
  struct {
    Object array;
    void *data;
    Kind kind;
    Mode mode;
  } loans[8];
} Call;

static void begin(Call *call, Env env, Object scratch) {
  call->env = env, call->status = call->count = 0;
  call->scratch.data = scratch ? JNI(BUFFER_ADDRESS, void *, env, scratch) : NULL;
  call->scratch.count = call->scratch.data ? JNI(BUFFER_CAPACITY, int64_t, env, scratch) : 0;
}
#define SCRATCH call.scratch.data, call.scratch.count

static void require(Call *call, bool condition, int32_t otherwise) {
  if (!call->status && !condition) call->status = otherwise;
}

static Span borrow(Call *call, Object array, Kind kind, Mode mode) {
  require(call, array, CHARLSTM_NULL_POINTER);
  if (call->status) return (Span){NULL, 0};
  size_t count = JNI(ARRAY_LENGTH, int32_t, call->env, array);
  void *data = ((void *(*)(Env, Object, void *))(*call->env)[kind])(call->env, array, NULL);
  require(call, data, CHARLSTM_NULL_POINTER);
  if (data) call->loans[call->count++] = (typeof(*call->loans)){array, data, kind, mode};
  return (Span){data, count};
}

static charlstm_state *borrow_state(Call *call, Object array, Mode mode) {
  Span state = borrow(call, array, FLOATS, mode);
  require(call, sizeof(float) * state.count == sizeof(charlstm_state), CHARLSTM_OTHER_MODEL);
  return state.data;
}

/* An option that may be null, and else ends in a zero. */
static const char *borrow_string(Call *call, Object array) {
  if (!array) return NULL;
  Span text = borrow(call, array, BYTES, READ);
  require(call, text.data && text.count && !((char *)text.data)[text.count - 1], CHARLSTM_BAD_OPTION);
  return text.data;
}

static int32_t give_back(Call *call, int32_t result) {
  while (call->count--) {
    auto loan = &call->loans[call->count];
    auto release = (void (*)(Env, Object, void *, int32_t))(*call->env)[loan->kind + RELEASE];
    release(call->env, loan->array, loan->data, loan->mode);
  }
  return result;
}
/* Makes the call only if every argument was sound. */
#define FINISH(expression) give_back(&call, call.status ? call.status : (expression))

METHOD(int32_t, nativeStart, Object state, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_state *own = borrow_state(&call, state, WRITE);
  return FINISH(charlstm_start(own, SCRATCH));
}

METHOD(int32_t, nativeFeed, Object state, Object text, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_state *own = borrow_state(&call, state, WRITE);
  Span in = borrow(&call, text, BYTES, READ);
  return FINISH(charlstm_feed(own, in.data, in.count, SCRATCH));
}

METHOD(int32_t, nativeScore, Object state, Object text, Object scores, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_state *own = borrow_state(&call, state, WRITE);
  Span in = borrow(&call, text, BYTES, READ), out = borrow(&call, scores, FLOATS, WRITE);
  return FINISH(charlstm_score(own, in.data, in.count, out.data, out.count, SCRATCH));
}

METHOD(int32_t, nativeGenerate, Object state, int32_t length, int64_t seed, float temperature,
       int32_t top_k, float top_p, float min_p, Object allowed, Object banned, Object stop,
       Object text, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_state *own = borrow_state(&call, state, WRITE);
  charlstm_sampling sampling = {seed, 0, temperature, top_k, top_p, min_p};
  sampling.allowed = borrow_string(&call, allowed);
  sampling.banned = borrow_string(&call, banned);
  sampling.stop = borrow_string(&call, stop);
  Span out = borrow(&call, text, BYTES, WRITE);
  return FINISH(charlstm_generate(own, length, &sampling, out.data, out.count, SCRATCH));
}

METHOD(int32_t, nativeComplete, Object state, int32_t n, int32_t max_length, int32_t beam,
       Object boundary, Object completions, Object text, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  const charlstm_state *own = borrow_state(&call, state, READ);
  charlstm_search search = {n, max_length, beam, borrow_string(&call, boundary)};
  Span found = borrow(&call, completions, INTS, WRITE), out = borrow(&call, text, BYTES, WRITE);
  int32_t room = sizeof(int32_t) * found.count / sizeof(charlstm_completion);
  require(&call, n <= room, CHARLSTM_SHORT_BUFFER);
  return FINISH(charlstm_complete(own, &search, found.data, out.data, out.count, SCRATCH));
}

METHOD(int32_t, nativeStep, Object state, int32_t token, Object logits, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_state *own = borrow_state(&call, state, WRITE);
  Span out = borrow(&call, logits, FLOATS, WRITE);
  return FINISH(charlstm_step(own, token, out.data, out.count, SCRATCH));
}

METHOD(int32_t, nativeSave, Object state, Object stored) {
  Call call;
  begin(&call, env, NULL);
  const charlstm_state *own = borrow_state(&call, state, READ);
  Span out = borrow(&call, stored, BYTES, WRITE);
  return FINISH(charlstm_save(own, out.data, out.count));
}

METHOD(int32_t, nativeRestore, Object state, Object stored) {
  Call call;
  begin(&call, env, NULL);
  charlstm_state *own = borrow_state(&call, state, WRITE);
  Span in = borrow(&call, stored, BYTES, READ);
  return FINISH(charlstm_restore(own, in.data, in.count));
}

METHOD(int32_t, nativeSelfTest, Object state, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_state *own = borrow_state(&call, state, WRITE);
  return FINISH(charlstm_self_test(own, SCRATCH));
}

METHOD(int32_t, nativeCodePoint, int32_t token) { return charlstm_code_point(token); }

/* Both are ASCII, which JNI's modified UTF-8 leaves as it is. */
METHOD(Object, nativeKernel) { return JNI(NEW_STRING, Object, env, (Object)charlstm_kernel()); }
METHOD(Object, nativeMessage, int32_t status) {
  return JNI(NEW_STRING, Object, env, (Object)charlstm_message(status));
}

#if CHARLSTM_KEYBOARD_BYTES

static charlstm_keyboard *keyboard_in(Call *call, Object buffer) {
  require(call, buffer, CHARLSTM_NULL_POINTER);
  if (call->status) return NULL;
  int64_t capacity = JNI(BUFFER_CAPACITY, int64_t, call->env, buffer);
  require(call, capacity == CHARLSTM_KEYBOARD_BYTES, CHARLSTM_SHORT_BUFFER);
  return JNI(BUFFER_ADDRESS, void *, call->env, buffer);
}

/* Points come as x and y in turn. */
static Span borrow_points(Call *call, Object array) {
  Span numbers = borrow(call, array, FLOATS, READ);
  require(call, numbers.count % 2 == 0, CHARLSTM_BAD_POINTS);
  return (Span){numbers.data, numbers.count / 2};
}

METHOD(int32_t, nativeKeyboardStart, Object keyboard) {
  Call call;
  begin(&call, env, NULL);
  charlstm_keyboard *own = keyboard_in(&call, keyboard);
  return FINISH(charlstm_keyboard_start(own));
}

METHOD(int32_t, nativeSuggest, Object keyboard, Object text, Object taps, Object suggestions,
       Object words, Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_keyboard *own = keyboard_in(&call, keyboard);
  Span in = borrow(&call, text, BYTES, READ), points = borrow_points(&call, taps);
  Span found = borrow(&call, suggestions, INTS, WRITE), out = borrow(&call, words, BYTES, WRITE);
  int32_t n = sizeof(int32_t) * found.count / sizeof(charlstm_completion);
  return FINISH(charlstm_suggest(own, in.data, in.count, points.data, points.count, n, found.data,
                                 out.data, out.count, SCRATCH));
}

METHOD(int32_t, nativeCorrect, Object keyboard, Object text, Object taps, Object word,
       Object scratch) {
  Call call;
  begin(&call, env, scratch);
  charlstm_keyboard *own = keyboard_in(&call, keyboard);
  Span in = borrow(&call, text, BYTES, READ), points = borrow_points(&call, taps);
  Span out = borrow(&call, word, BYTES, WRITE);
  return FINISH(charlstm_correct(own, in.data, in.count, points.data, points.count, out.data,
                                 out.count, SCRATCH));
}

METHOD(int32_t, nativeLastWord, Object text) {
  Call call;
  begin(&call, env, NULL);
  Span in = borrow(&call, text, BYTES, READ);
  return FINISH(charlstm_last_word(in.data, in.count));
}

METHOD(int32_t, nativeSetLayout, Object keyboard, Object keys, Object centres) {
  Call call;
  begin(&call, env, NULL);
  charlstm_keyboard *own = keyboard_in(&call, keyboard);
  Span in = borrow(&call, keys, BYTES, READ), points = borrow_points(&call, centres);
  return FINISH(charlstm_set_layout(own, in.data, in.count, points.data, points.count));
}

#define ON_BYTES(method, function, mode)                     \
  METHOD(int32_t, method, Object keyboard, Object bytes) {   \
    Call call;                                               \
    begin(&call, env, NULL);                                 \
    charlstm_keyboard *own = keyboard_in(&call, keyboard);   \
    Span given = borrow(&call, bytes, BYTES, mode);          \
    return FINISH(function(own, given.data, given.count));   \
  }
ON_BYTES(nativeLearn, charlstm_learn, READ)
ON_BYTES(nativeForget, charlstm_forget, READ)
ON_BYTES(nativeBlock, charlstm_block, READ)
ON_BYTES(nativeSaveLearnt, charlstm_save_learnt, WRITE)
ON_BYTES(nativeRestoreLearnt, charlstm_restore_learnt, READ)

#endif
