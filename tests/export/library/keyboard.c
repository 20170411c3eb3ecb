/* Prints what a library's keyboard answers, as test_keyboard.py's `transcript` does for Python. */

#include <stdio.h>
#include <string.h>

#include "charlstm.h"

#define TEXT(literal) literal, sizeof literal - 1
#define EXPECT(status, call) if ((call) != (status)) return printf("line %d\n", __LINE__), 1
#define SCRATCH scratch, sizeof scratch

static charlstm_keyboard keyboard;
static char scratch[CHARLSTM_SCRATCH_BYTES], words[3 * CHARLSTM_WORD_BYTES];
static unsigned char stored[CHARLSTM_LEARNT_BYTES];
static charlstm_completion found[3];

static void answer(const char *text, const charlstm_point *taps, size_t count) {
  size_t size = strlen(text);
  int n = charlstm_suggest(&keyboard, text, size, taps, count, 3, found, words, sizeof words, SCRATCH);
  for (int at = 0; at < n; at++) {
    int32_t bits;
    memcpy(&bits, &found[at].log_probability, sizeof bits);
    printf("%.*s %d\n", (int)found[at].size, words + found[at].offset, (int)bits);
  }
  n = charlstm_correct(&keyboard, text, size, taps, count, words, sizeof words, SCRATCH);
  puts(n ? words : text + size - charlstm_last_word(text, size));
}

int main(void) {
  const charlstm_point taps[] = {{4.1f, 0.2f}, {2.3f, 0.1f}, {5.4f, 0.8f}};
  EXPECT(CHARLSTM_NOT_STARTED, charlstm_learn(&keyboard, TEXT("a")));
  EXPECT(CHARLSTM_NULL_POINTER, charlstm_keyboard_start(NULL));
  EXPECT(0, charlstm_keyboard_start(&keyboard));
  EXPECT(0, charlstm_block(&keyboard, TEXT("THEN")));
  EXPECT(0, charlstm_learn(&keyboard, TEXT("With Žofia and Siobhan")));
  EXPECT(0, charlstm_forget(&keyboard, TEXT("siobhan")));
  int size = charlstm_save_learnt(&keyboard, stored, sizeof stored);

  EXPECT(CHARLSTM_SHORT_BUFFER, charlstm_save_learnt(&keyboard, stored, size - 1));
  EXPECT(CHARLSTM_DAMAGED_WORDS, charlstm_restore_learnt(&keyboard, stored, size - 1));
  EXPECT(CHARLSTM_INVALID_UTF8, charlstm_learn(&keyboard, TEXT("new \xff word")));
  EXPECT(CHARLSTM_NOT_A_WORD, charlstm_block(&keyboard, TEXT("two words")));
  EXPECT(CHARLSTM_BAD_POINTS, charlstm_set_layout(&keyboard, TEXT("ab"), taps, 3));
  EXPECT(CHARLSTM_NULL_POINTER, charlstm_learn(&keyboard, NULL, 1));
  EXPECT(CHARLSTM_INVALID_UTF8, charlstm_correct(&keyboard, TEXT("a\xc3"), 0, 0, words, sizeof words, SCRATCH));
  EXPECT(CHARLSTM_NULL_POINTER, charlstm_correct(&keyboard, TEXT("a"), 0, 1, words, sizeof words, SCRATCH));
  EXPECT(CHARLSTM_SHORT_BUFFER, charlstm_suggest(&keyboard, TEXT("a"), 0, 0, 4, found, words, sizeof words, SCRATCH));
  EXPECT(CHARLSTM_BAD_OPTION, charlstm_suggest(&keyboard, TEXT("a"), 0, 0, 0, found, words, sizeof words, SCRATCH));
  EXPECT(0, charlstm_restore_learnt(&keyboard, stored, size));

  answer("With ", NULL, 0);
  answer("😀 Of wnidow", NULL, 0);
  answer("with žo", NULL, 0);
  answer("of teh", taps, 3);
  EXPECT(0, charlstm_set_layout(&keyboard, TEXT("xqw"), taps, 3));
  answer("of qindow", NULL, 0);
  for (int at = 0; at < size; at++) printf("%02x", stored[at]);
  return puts("") < 0;
}
