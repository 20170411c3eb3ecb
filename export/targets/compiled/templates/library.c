/* The functions of the header. They choose a kernel and pass their arguments to `operations.py`. */

#ifdef _WIN32
#define CHARLSTM_API __declspec(dllexport)
#else
#define CHARLSTM_API __attribute__((visibility("default")))
#endif
#include "@name@.h"

#ifdef __thumb__
/* No float crosses a call, so firmware of either float ABI links, with any enum or wchar_t. */
__asm__(".eabi_attribute Tag_ABI_VFP_args, 3\n"
        ".eabi_attribute Tag_ABI_enum_size, 0\n"
        ".eabi_attribute Tag_ABI_PCS_wchar_t, 0");
#endif

#if defined(__APPLE__) && defined(__ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__)
/* Zig's linker would import this for calls into other libraries, of which there are none. */
void unused_binder(void) __asm__("dyld_stub_binder");
void unused_binder(void) {}
#endif

#define LINE 64 /* a cache line. The first of the scratch space remembers the kernel */
#define ADDRESS(pointer) ((int64_t)(uintptr_t)(pointer))
#define BITS(number) __builtin_bit_cast(int32_t, number)

enum { @operations@ };

static _Alignas(LINE) const unsigned char constants[] = {
#embed "constants.bin"
};

typedef int32_t kernel(int32_t operation, int64_t *arguments, const void *constants, void *scratch);
__attribute__((visibility("hidden"))) kernel @kernels@; /* the one for every CPU comes last */

/* Whether this CPU and its system run the instructions that LLVM knows by each name. */
#if defined(__x86_64__)
#include <cpuid.h>

static int has(unsigned registers, int subleaf, unsigned in_a, unsigned in_b, unsigned in_c) {
  unsigned a, b, c, d, needed = bit_OSXSAVE | bit_AVX | bit_FMA;
  if (__get_cpuid_max(0, 0) < 7) return 0;
  __cpuid(1, a, b, c, d);
  if ((c & needed) != needed) return 0;
  __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  if ((a & registers) != registers) return 0; /* the system does not save them */
  __cpuid_count(7, subleaf, a, b, c, d);
  return (a & in_a) == in_a && (b & in_b) == in_b && (c & in_c) == in_c;
}
#define HAS_avx2 has(0x06, 0, 0, bit_AVX2, 0)
#define HAS_avxvnni (HAS_avx2 && has(0x06, 1, bit_AVXVNNI, 0, 0))
#define HAS_avx512vnni \
  has(0xE6, 0, 0, bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL, bit_AVX512VNNI)

#elif defined(__aarch64__) && defined(__linux__)
/* Linux lets a program read the CPU's feature registers from 4.11 on, and kills it before that. */
static int has_dotprod(void) {
  char names[6][65];
  register long result __asm__("x0") = (long)names, number __asm__("x8") = 160; /* uname */
  __asm__ volatile("svc 0" : "+r"(result) : "r"(number) : "memory");
  if (result != 0) return 0;
  int version[2] = {0, 0};
  const char *release = names[2];
  for (int part = 0; part < 2; part++, release++)
    for (; *release >= '0' && *release <= '9'; release++)
      version[part] = 10 * version[part] + *release - '0';
  if (version[0] < 4 || (version[0] == 4 && version[1] < 11)) return 0;
  uint64_t features;
  __asm__ volatile("mrs %0, ID_AA64ISAR0_EL1" : "=r"(features));
  return (features >> 44 & 15) != 0;
}
#define HAS_dotprod has_dotprod()
#endif

static uint32_t best_kernel(void) { return @best_kernel@; }

static int32_t run(uint32_t chosen, int32_t operation, int64_t *arguments, void *scratch) {
  return (@kernel_by_number@)(operation, arguments, constants, scratch);
}

static unsigned char *aligned(void *scratch) {
  return (unsigned char *)scratch + -(uintptr_t)scratch % LINE;
}

static int32_t call(int32_t operation, int64_t *arguments, void *scratch, size_t size) {
  if (!scratch) return CHARLSTM_NULL_POINTER;
  if (size < CHARLSTM_SCRATCH_BYTES) return CHARLSTM_SHORT_SCRATCH;
  /* Asking the CPU takes microseconds, so the answer is kept. The seal ties it to this place in
   * this process, in case the scratch space is copied to another machine. */
  uint64_t *kept = (uint64_t *)aligned(scratch);
  uint64_t seal = ADDRESS(kept) * 0x9E3779B97F4A7C15u ^ ADDRESS(constants);
  if (@kernel_count@ > 1 && (*kept ^ seal) >= @kernel_count@) *kept = seal ^ best_kernel();
  return run(*kept ^ seal, operation, arguments, aligned(scratch) + LINE);
}

int32_t charlstm_start(charlstm_state *state, void *scratch, size_t scratch_size) {
  return call(START, (int64_t[]){ADDRESS(state), 0, 0}, scratch, scratch_size);
}

int32_t charlstm_feed(charlstm_state *state, const char *text, size_t size, void *scratch,
                      size_t scratch_size) {
  return call(FEED, (int64_t[]){ADDRESS(state), ADDRESS(text), size, 0, 0}, scratch, scratch_size);
}

int32_t charlstm_score(charlstm_state *state, const char *text, size_t size, float *scores,
                       size_t capacity, void *scratch, size_t scratch_size) {
  if (!scores && size) return CHARLSTM_NULL_POINTER;
  int64_t arguments[] = {ADDRESS(state), ADDRESS(text), size, ADDRESS(scores), capacity};
  return call(FEED, arguments, scratch, scratch_size);
}

int32_t charlstm_generate(charlstm_state *state, int32_t length, charlstm_sampling *sampling,
                          char *text, size_t capacity, void *scratch, size_t scratch_size) {
  if (!sampling) return CHARLSTM_NULL_POINTER;
  int64_t arguments[] = {
      ADDRESS(state), ADDRESS(text), capacity,
      length, sampling->top_k, sampling->seed, sampling->position,
      BITS(sampling->temperature), BITS(sampling->top_p), BITS(sampling->min_p),
      ADDRESS(sampling->allowed), ADDRESS(sampling->banned), ADDRESS(sampling->stop),
  };
  int32_t result = call(GENERATE, arguments, scratch, scratch_size);
  sampling->position = arguments[6];
  return result;
}

int32_t charlstm_complete(const charlstm_state *state, const charlstm_search *search,
                          charlstm_completion *completions, char *text, size_t capacity,
                          void *scratch, size_t scratch_size) {
  if (!search || !completions) return CHARLSTM_NULL_POINTER;
  int64_t arguments[] = {
      ADDRESS(state), ADDRESS(text), capacity,
      ADDRESS(aligned(scratch)) + CHARLSTM_SCRATCH_BYTES - LINE,
      (scratch_size - CHARLSTM_SCRATCH_BYTES) / 4,
      search->n, search->max_length, search->beam, ADDRESS(search->boundary), ADDRESS(completions),
  };
  return call(COMPLETE, arguments, scratch, scratch_size);
}

int32_t charlstm_step(charlstm_state *state, int32_t token, float *logits, size_t capacity,
                      void *scratch, size_t scratch_size) {
  int64_t arguments[] = {ADDRESS(state), ADDRESS(logits), capacity, token};
  return call(STEP, arguments, scratch, scratch_size);
}

int32_t charlstm_save(const charlstm_state *state, void *stored, size_t capacity) {
  return run(@kernel_count@ - 1, SAVE, (int64_t[]){ADDRESS(state), ADDRESS(stored), capacity}, 0);
}

int32_t charlstm_restore(charlstm_state *state, const void *stored, size_t size) {
  return run(@kernel_count@ - 1, RESTORE, (int64_t[]){ADDRESS(state), ADDRESS(stored), size}, 0);
}

int32_t charlstm_self_test(charlstm_state *state, void *scratch, size_t scratch_size) {
  char text[CHARLSTM_TEXT_BYTES(@test_length@)];
  charlstm_sampling sampling;
  sampling.seed = @test_seed@, sampling.position = 0, sampling.temperature = 1;
  sampling.top_k = @test_top_k@, sampling.top_p = @test_top_p@f, sampling.min_p = 0;
  sampling.allowed = sampling.banned = NULL, sampling.stop = "";
  int32_t status = charlstm_start(state, scratch, scratch_size);
  if (status < 0) return status;
  status = charlstm_generate(state, @test_length@, &sampling, text, sizeof text, scratch, scratch_size);
  uint32_t hash = 0;
  for (size_t at = 0; at < sizeof *state; at++) hash = 31 * hash + ((unsigned char *)state)[at];
  return status >= 0 && hash == @test_hash@u ? 0 : CHARLSTM_SELF_TEST_FAILED;
}

int32_t charlstm_code_point(int32_t token) {
  if (token < 0 || token >= CHARLSTM_VOCABULARY_SIZE) return CHARLSTM_BAD_OPTION;
  return ((const int32_t *)(constants + @code_points_at@))[token];
}

const char *charlstm_kernel(void) {
  uint32_t chosen = best_kernel();
  return (void)chosen, @kernel_name_by_number@;
}

const char *charlstm_message(int32_t status) {
  switch (status) {
@messages@
  }
  return status < 0 ? "an unknown status" : "no error";
}

#if CHARLSTM_KEYBOARD_BYTES

int32_t charlstm_suggest(charlstm_keyboard *keyboard, const char *text, size_t size,
                         const charlstm_point *taps, size_t tap_count, int32_t n,
                         charlstm_completion *suggestions, char *words, size_t capacity,
                         void *scratch, size_t scratch_size) {
  int64_t arguments[] = {
      ADDRESS(keyboard), ADDRESS(text), size, ADDRESS(taps), tap_count,
      ADDRESS(words), capacity, n, ADDRESS(suggestions),
  };
  return call(SUGGEST, arguments, scratch, scratch_size);
}

int32_t charlstm_correct(charlstm_keyboard *keyboard, const char *text, size_t size,
                         const charlstm_point *taps, size_t tap_count, char *word, size_t capacity,
                         void *scratch, size_t scratch_size) {
  int64_t arguments[] = {
      ADDRESS(keyboard), ADDRESS(text), size, ADDRESS(taps), tap_count, ADDRESS(word), capacity,
  };
  return call(CORRECT, arguments, scratch, scratch_size);
}

/* The others do not run the model, so they need no scratch space and no particular kernel. */
static int32_t without_model(int32_t operation, const charlstm_keyboard *keyboard,
                             const void *bytes, size_t size, const void *points, size_t count) {
  int64_t arguments[] = {ADDRESS(keyboard), ADDRESS(bytes), size, ADDRESS(points), count};
  return run(@kernel_count@ - 1, operation, arguments, 0);
}

int32_t charlstm_keyboard_start(charlstm_keyboard *keyboard) {
  return without_model(KEYBOARD_START, keyboard, 0, 0, 0, 0);
}

int32_t charlstm_last_word(const char *text, size_t size) {
  return without_model(LAST_WORD, 0, text, size, 0, 0);
}

int32_t charlstm_learn(charlstm_keyboard *keyboard, const char *text, size_t size) {
  return without_model(LEARN, keyboard, text, size, 0, 0);
}

int32_t charlstm_forget(charlstm_keyboard *keyboard, const char *word, size_t size) {
  return without_model(FORGET, keyboard, word, size, 0, 0);
}

int32_t charlstm_block(charlstm_keyboard *keyboard, const char *word, size_t size) {
  return without_model(BLOCK, keyboard, word, size, 0, 0);
}

int32_t charlstm_set_layout(charlstm_keyboard *keyboard, const char *keys, size_t size,
                            const charlstm_point *centres, size_t count) {
  return without_model(SET_LAYOUT, keyboard, keys, size, centres, count);
}

int32_t charlstm_save_learnt(const charlstm_keyboard *keyboard, void *stored, size_t capacity) {
  return without_model(SAVE_LEARNT, keyboard, stored, capacity, 0, 0);
}

int32_t charlstm_restore_learnt(charlstm_keyboard *keyboard, const void *stored, size_t size) {
  return without_model(RESTORE_LEARNT, keyboard, stored, size, 0, 0);
}

#endif
