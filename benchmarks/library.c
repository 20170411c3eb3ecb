/* The library's features as a C program calls them. Each returns its units of work, or a status. */
#include <string.h>

#include "charlstm.h"

static unsigned char scratch[CHARLSTM_SEARCH_SCRATCH_BYTES(12, 24)];
static charlstm_state state, typed;
static char text[CHARLSTM_TEXT_BYTES(LENGTH)];
static float scores[sizeof text];

#define SCRATCH scratch, sizeof scratch

static int generate_with(int32_t top_k, float top_p) {
  charlstm_sampling sampling = CHARLSTM_SAMPLING_DEFAULTS;
  sampling.top_k = top_k, sampling.top_p = top_p, sampling.stop = "";
  charlstm_start(&state, SCRATCH);
  int32_t size = charlstm_generate(&state, LENGTH, &sampling, text, sizeof text, SCRATCH);
  return size < 0 ? size : LENGTH;
}

int generate(void) { return generate_with(0, 0); }
int top_k(void) { return generate_with(10, 0); }
int top_p(void) { return generate_with(0, 0.9f); }

int score(void) {
  charlstm_start(&state, SCRATCH);
  return charlstm_score(&state, text, strlen(text), scores, sizeof text, SCRATCH);
}

/* A keystroke and three completions, at each of the first places of the generated text. */
int keystroke(void) {
  static const charlstm_search search = CHARLSTM_SEARCH_DEFAULTS;
  charlstm_completion found[3];
  char suffixes[3 * CHARLSTM_TEXT_BYTES(24)];
  int keys = 0;
  charlstm_start(&typed, SCRATCH);
  for (const char *key = text, *next; *key && keys < 100; key = next, keys++) {
    for (next = key + 1; (*next & 0xC0) == 0x80;) next++;
    charlstm_feed(&typed, key, next - key, SCRATCH);
    int32_t count = charlstm_complete(&typed, &search, found, suffixes, sizeof suffixes, SCRATCH);
    if (count < 0) return count;
  }
  return keys;
}
