/* Prints the transcript of conftest.py's Case, for the TEXT that the compiler is given.
 * It needs nothing but putchar, so it also runs on a bare CPU. */
#include "charlstm.h"

int putchar(int character);

#define LENGTH 70

static const char text[] = TEXT;
static unsigned char scratch[CHARLSTM_SEARCH_SCRATCH_BYTES(12, 24)], stored[CHARLSTM_STORED_BYTES];
static charlstm_state state;
static float floats[CHARLSTM_VOCABULARY_SIZE + sizeof text];
static char written[3 * CHARLSTM_TEXT_BYTES(LENGTH)];
static charlstm_sampling greedy, sampling = {0x8000000000000005, 0, 0.9f, 20, 0.9f, 0.01f};
static const charlstm_search search = CHARLSTM_SEARCH_DEFAULTS;
static charlstm_completion found[3];
static char first[5];

#define SCRATCH scratch, sizeof scratch

static void say(const char *words) {
  while (*words) putchar(*words++);
}

static void hex(const void *content, int32_t size) {
  if (size < 0) say(" "), say(charlstm_message(size));
  if (size > 0) say(" ");
  for (const unsigned char *at = content; size > 0; size--, at++)
    putchar("0123456789abcdef"[*at >> 4]), putchar("0123456789abcdef"[*at & 15]);
}

static void line(const char *name, const void *content, int32_t size) {
  say(name), hex(content, size), say("\n");
}

int main(void) {
  charlstm_start(&state, SCRATCH);
  line("start", stored, charlstm_save(&state, stored, sizeof stored));
  charlstm_step(&state, 1, floats, CHARLSTM_VOCABULARY_SIZE, SCRATCH);
  line("logits", floats, 4 * CHARLSTM_VOCABULARY_SIZE);

  charlstm_restore(&state, stored, sizeof stored);
  charlstm_feed(&state, text, sizeof text - 1, SCRATCH);
  line("fed", stored, charlstm_save(&state, stored, sizeof stored));
  charlstm_start(&state, SCRATCH);
  line("scores", floats, 4 * charlstm_score(&state, text, sizeof text - 1, floats, sizeof text, SCRATCH));

  line("greedy", written, charlstm_generate(&state, LENGTH, &greedy, written, sizeof written, SCRATCH));
  charlstm_restore(&state, stored, sizeof stored);
  for (int at = 0; at == 0 || (text[at] & 0xC0) == 0x80; at++) first[at] = text[at];
  sampling.banned = first, sampling.stop = "";
  line("sampled", written, charlstm_generate(&state, LENGTH, &sampling, written, sizeof written, SCRATCH));

  charlstm_restore(&state, stored, sizeof stored);
  int32_t count = charlstm_complete(&state, &search, found, written, sizeof written, SCRATCH);
  for (int32_t place = 0; place < count; place++) {
    say("completion"), hex(written + found[place].offset, found[place].size);
    line("", &found[place].log_probability, 4);
  }
  say(charlstm_self_test(&state, SCRATCH) == 0 ? "self-test passed\n" : "self-test failed\n");
  return 0;
}
