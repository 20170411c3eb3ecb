/* Calls every function with random, often wrong, arguments. Each buffer touches a page that cannot
 * be read, at one end or the other, so a step outside it kills the program.
 * Prints how often each status came back. */
#define _DEFAULT_SOURCE
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "charlstm.h"

#define THREADS 2
#define STATUSES 11
#define CHECK(holds) \
  if (!(holds)) fprintf(stderr, "line %d: %s\n", __LINE__, #holds), abort()
#define ONE_OF(type, ...) \
  ((type[]){__VA_ARGS__})[below(sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

static __thread uint64_t seed;
static __thread struct { char *start; size_t size; } maps[16];
static __thread int mapped;

static size_t below(size_t limit) {
  seed = seed * 6364136223846793005u + 1442695040888963407u;
  return (seed >> 33) % limit;
}

static void *guarded(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
  char *start = mmap(0, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(start != MAP_FAILED && !mprotect(start + page, inner, PROT_READ | PROT_WRITE));
  maps[mapped].start = start, maps[mapped++].size = inner + 2 * page;
  return start + page + (below(2) ? 0 : inner - size);
}

/* Mostly what is needed, exactly. */
static size_t about(size_t needed) {
  return below(8) || !needed ? needed : below(2) ? needed - 1 : below(needed);
}

static size_t put_utf8(char *at, int32_t code) {
  size_t size = 1 + (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
  for (size_t back = size - 1; back; back--, code >>= 6) at[back] = 0x80 | (code & 0x3F);
  at[0] = size > 1 ? (0xF00 >> size) | code : code;
  return size;
}

static char *random_text(size_t most, size_t *size, int terminated) {
  char text[1024];
  *size = 0;
  for (size_t count = below(most); count; count--)
    *size += put_utf8(text + *size, below(30) ? charlstm_code_point(below(CHARLSTM_VOCABULARY_SIZE))
                                              : ONE_OF(int32_t, '\r', 0x7FF, 0xD800, 0x10FFFF));
  if (*size && !below(6)) text[below(2) ? *size - 1 : below(*size)] = 1 + below(255);
  text[*size] = 0;
  return memcpy(guarded(*size + terminated), text, *size + terminated);
}

static const char *random_option(void) {
  size_t size;
  return below(3) ? NULL : random_text(5, &size, 1);
}

static float random_number(float usual) {
  return below(12) ? usual * below(5) / 4 : ONE_OF(float, NAN, INFINITY, -1, 1e-30f, 1e6f, 3e38f);
}

static int32_t random_count(int32_t most) {
  return below(12) ? 1 + (int32_t)below(most) : ONE_OF(int32_t, 0, -1, INT32_MIN, INT32_MAX);
}

static int32_t call_one(charlstm_state *state, void *scratch, size_t room) {
  size_t size, capacity;
  switch (below(7)) {
    case 0: {
      char *text = random_text(150, &size, 0);
      return charlstm_feed(state, text, size, scratch, room);
    }
    case 1: {
      char *text = random_text(150, &size, 0);
      capacity = below(2) ? size : below(size + 1);
      return charlstm_score(state, text, size, guarded(4 * capacity), capacity, scratch, room);
    }
    case 2: {
      charlstm_sampling sampling = {seed, below(2) ? 0 : UINT64_MAX - 3, random_number(2),
                                    below(2) ? 0 : random_count(99), random_number(1),
                                    random_number(1), random_option(), random_option(),
                                    random_option()};
      int32_t length = random_count(80);
      capacity = about(CHARLSTM_TEXT_BYTES(length < 0 || length > 80 ? 80 : length));
      char *text = guarded(capacity);
      int32_t result = charlstm_generate(state, length, &sampling, text, capacity, scratch, room);
      CHECK(result < 0 || strlen(text) == (size_t)result);
      return result;
    }
    case 3: {
      charlstm_search search = {random_count(20), random_count(6), random_count(20), random_option()};
      size_t n = search.n & 31, beam = search.beam & 31, length = search.max_length & 7;
      room = about(CHARLSTM_SEARCH_SCRATCH_BYTES(n > beam ? n : beam, length));
      capacity = about(n * CHARLSTM_TEXT_BYTES(length));
      charlstm_completion *found = guarded(n * sizeof *found);
      char *text = guarded(capacity);
      int32_t count = charlstm_complete(state, &search, found, text, capacity, guarded(room), room);
      for (int32_t at = 0; at < count; at++) {
        CHECK(found[at].size > 0 && strlen(text + found[at].offset) == (size_t)found[at].size);
        CHECK(found[at].log_probability <= (at ? found[at - 1].log_probability : 0));
      }
      return count;
    }
    case 4:
      capacity = about(CHARLSTM_VOCABULARY_SIZE);
      return charlstm_step(state, random_count(CHARLSTM_VOCABULARY_SIZE), guarded(4 * capacity),
                           capacity, scratch, room);
    default: {
      unsigned char *stored = guarded(capacity = about(CHARLSTM_STORED_BYTES));
      int32_t result = charlstm_save(state, stored, capacity);
      if (result < 0) return result;
      int is_damaged = below(2);
      if (is_damaged) stored[below(capacity)] ^= 1 << below(8);
      size = about(capacity);
      result = charlstm_restore(state, memcpy(guarded(size), stored, size), size);
      CHECK((result < 0) == (is_damaged || size < capacity));
      return result;
    }
  }
}

static void *fuzz(void *counts) {
  seed = ((long *)counts)[STATUSES];
  static __thread charlstm_state before;
  for (int round = 0; round < ROUNDS; round++) {
    size_t room = CHARLSTM_SCRATCH_BYTES + below(64);
    charlstm_state *state = guarded(sizeof *state);
    unsigned char *scratch = memset(guarded(room), below(256), room);
    CHECK(charlstm_start(state, scratch, room) == 0);
    if (!below(50)) CHECK(charlstm_self_test(state, scratch, room) == 0);
    for (int harmed = below(8) ? 0 : 1 + below(200); harmed; harmed--)
      ((float *)state)[below(sizeof *state / 4)] = below(60) ? ONE_OF(float, 3e38f, -3e38f, 9) : NAN;
    if (!below(30)) scratch = guarded(room = below(CHARLSTM_SCRATCH_BYTES));
    before = *state;
    int32_t result = call_one(below(50) ? state : NULL, below(50) ? scratch : NULL, room);
    CHECK(result > -STATUSES && (result >= 0 || !memcmp(state, &before, sizeof before)));
    ((long *)counts)[result < 0 ? -result : 0]++;
    for (; mapped; mapped--) munmap(maps[mapped - 1].start, maps[mapped - 1].size);
  }
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  static long counts[THREADS][STATUSES + 1];
  for (int at = 0; at < THREADS; at++) {
    counts[at][STATUSES] = at + 1;
    CHECK(!pthread_create(threads + at, NULL, fuzz, counts[at]));
  }
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
  for (int status = 0; status < STATUSES; status++)
    printf("%d %ld\n", -status, counts[0][status] + counts[1][status]);
  return 0;
}
