/* A character LSTM of @vocabulary_size@ characters, with @precision@ weights.
 *
 * The library has no heap, no mutable global and no dependency. You own the states and the scratch
 * space, so any number of threads may call it, each with its own.
 *
 * Text is UTF-8@normal_form@. A result below 0 is a status; the call then changed nothing but the
 * scratch space. */
#ifndef CHARLSTM_H
#define CHARLSTM_H

#include <stddef.h>
#include <stdint.h>

#define CHARLSTM_VOCABULARY_SIZE @vocabulary_size@
#define CHARLSTM_STATE_SIZE @state_size@
#define CHARLSTM_STORED_BYTES @stored_bytes@

/* Scratch space needs no alignment, and may be used again by the next call. Zero it once. */
#define CHARLSTM_SCRATCH_BYTES @scratch_bytes@
/* charlstm_complete needs more. `beam` is the larger of its beam and its n. */
#define CHARLSTM_SEARCH_SCRATCH_BYTES(beam, max_length) \
  (@search_bytes@ + 4 * (size_t)(max_length) + (size_t)(beam) * (@beam_bytes@ + @node_bytes@ * (size_t)(max_length)))
/* Room for so many generated characters and a terminating zero. */
#define CHARLSTM_TEXT_BYTES(length) (@widest@ * (size_t)(length) + 1)

enum {
@statuses@
};

/* The model's memory of a text. Assignment copies it. */
typedef struct {
  float h[CHARLSTM_STATE_SIZE], c[CHARLSTM_STATE_SIZE];
  float log_probs[CHARLSTM_VOCABULARY_SIZE]; /* of the next character, by token */
} charlstm_state;

/* A field that is 0 or NULL does nothing. */
typedef struct {
  uint64_t seed;      /* gives the same text as in Python */
  uint64_t position;  /* characters drawn with this seed so far; each call moves it on */
  float temperature;  /* 0 is greedy */
  int32_t top_k;      /* keep the k likeliest characters, */
  float top_p;        /* then those that add up to p, */
  float min_p;        /* then those at least p times as likely as the best */
  const char *allowed, *banned; /* characters */
  const char *stop;   /* the text ends before this. For a model of lines, NULL is the line break */
} charlstm_sampling;
#define CHARLSTM_SAMPLING_DEFAULTS {0, 0, @temperature@f, 0, 0, 0, NULL, NULL, NULL}

typedef struct {
  int32_t n;            /* suggestions */
  int32_t max_length;   /* a suffix this long is returned as it is */
  int32_t beam;         /* prefixes kept */
  const char *boundary; /* characters before which a suffix ends; NULL is a word's end */
} charlstm_search;
#define CHARLSTM_SEARCH_DEFAULTS {3, @max_length@, @beam@, NULL}

typedef struct {
  int32_t offset, size; /* of the suffix in the text, where a zero follows it */
  float log_probability;
} charlstm_completion;

#ifndef CHARLSTM_API
#define CHARLSTM_API
#endif
#ifdef __cplusplus
extern "C" {
#endif

/* Sets the state to that before any text. */
CHARLSTM_API int32_t charlstm_start(charlstm_state *state, void *scratch, size_t scratch_size);

/* Advances the state over a text. Returns the number of characters. */
CHARLSTM_API int32_t charlstm_feed(charlstm_state *state, const char *text, size_t size,
                                   void *scratch, size_t scratch_size);

/* The same, and writes each character's natural-log probability. A float a byte is enough. */
CHARLSTM_API int32_t charlstm_score(charlstm_state *state, const char *text, size_t size,
                                    float *scores, size_t capacity, void *scratch,
                                    size_t scratch_size);

/* Writes up to `length` characters and a zero, and advances the state over them and any stop.
 * `text` needs CHARLSTM_TEXT_BYTES(length). Returns the number of bytes, without the zero. */
CHARLSTM_API int32_t charlstm_generate(charlstm_state *state, int32_t length,
                                       charlstm_sampling *sampling, char *text, size_t capacity,
                                       void *scratch, size_t scratch_size);

/* Writes up to n completions, best first, and returns their number.
 * `text` needs n * CHARLSTM_TEXT_BYTES(max_length). */
CHARLSTM_API int32_t charlstm_complete(const charlstm_state *state, const charlstm_search *search,
                                       charlstm_completion *completions, char *text,
                                       size_t capacity, void *scratch, size_t scratch_size);

/* The raw step, which applies no reset: feeds one token, and writes the logits after it. */
CHARLSTM_API int32_t charlstm_step(charlstm_state *state, int32_t token, float *logits,
                                   size_t capacity, void *scratch, size_t scratch_size);

/* A state as CHARLSTM_STORED_BYTES bytes, which Python and every other library of this checkpoint
 * read. Returns that number. */
CHARLSTM_API int32_t charlstm_save(const charlstm_state *state, void *stored, size_t capacity);
CHARLSTM_API int32_t charlstm_restore(charlstm_state *state, const void *stored, size_t size);

/* Returns 0 if this device computes the exporter's very bits. It overwrites the state. */
CHARLSTM_API int32_t charlstm_self_test(charlstm_state *state, void *scratch, size_t scratch_size);

/* A token's character. */
CHARLSTM_API int32_t charlstm_code_point(int32_t token);
/* The instruction set that runs on this CPU. */
CHARLSTM_API const char *charlstm_kernel(void);
/* What a status means. */
CHARLSTM_API const char *charlstm_message(int32_t status);

/* The keyboard is there if the library was exported with --words. */
#define CHARLSTM_KEYBOARD_BYTES @keyboard_bytes@
#if CHARLSTM_KEYBOARD_BYTES

#define CHARLSTM_WORD_BYTES @word_bytes@ /* room for one suggestion and a zero */
#define CHARLSTM_MOST_SUGGESTIONS @most_suggestions@
#define CHARLSTM_LEARNT_BYTES @learnt_bytes@

/* One user's layout, blocked words and learnt words, and room to search. Too large for a stack. */
typedef struct {
  int32_t memory[CHARLSTM_KEYBOARD_BYTES / 4];
} charlstm_keyboard;

typedef struct {
  float x, y; /* in key widths. On QWERTY, q is at (0, 0), a at (0.5, 1) and z at (1.5, 2) */
} charlstm_point;

/* Sets a keyboard to QWERTY, with no word blocked or learnt. Call this first. */
CHARLSTM_API int32_t charlstm_keyboard_start(charlstm_keyboard *keyboard);

/* Writes up to n words that may replace the last one, best first, and returns their number.
 * `text` is what stands before the caret, in NFC; only its end is read. `taps` has a point for each
 * letter of the last word, or none. `words` needs n * CHARLSTM_WORD_BYTES. */
CHARLSTM_API int32_t charlstm_suggest(charlstm_keyboard *keyboard, const char *text, size_t size,
                                      const charlstm_point *taps, size_t tap_count, int32_t n,
                                      charlstm_completion *suggestions, char *words,
                                      size_t capacity, void *scratch, size_t scratch_size);

/* Writes the correction that a space commits, and a zero, and returns its size without the zero.
 * Returns 0 where the last word stays as it is. `word` needs CHARLSTM_WORD_BYTES. */
CHARLSTM_API int32_t charlstm_correct(charlstm_keyboard *keyboard, const char *text, size_t size,
                                      const charlstm_point *taps, size_t tap_count, char *word,
                                      size_t capacity, void *scratch, size_t scratch_size);

/* The number of bytes at the end of the text that a suggestion or a correction replaces. */
CHARLSTM_API int32_t charlstm_last_word(const char *text, size_t size);

/* Counts the words of a text that the user wrote. */
CHARLSTM_API int32_t charlstm_learn(charlstm_keyboard *keyboard, const char *text, size_t size);
/* Erases all that was learnt of a word. */
CHARLSTM_API int32_t charlstm_forget(charlstm_keyboard *keyboard, const char *word, size_t size);
/* This word is never suggested again, in any case. */
CHARLSTM_API int32_t charlstm_block(charlstm_keyboard *keyboard, const char *word, size_t size);
/* Replaces the layout. `keys` has a character for each centre. */
CHARLSTM_API int32_t charlstm_set_layout(charlstm_keyboard *keyboard, const char *keys, size_t size,
                                         const charlstm_point *centres, size_t count);

/* What was learnt, in at most CHARLSTM_LEARNT_BYTES bytes, which Python and every other library
 * read. Returns their number. */
CHARLSTM_API int32_t charlstm_save_learnt(const charlstm_keyboard *keyboard, void *stored,
                                          size_t capacity);
CHARLSTM_API int32_t charlstm_restore_learnt(charlstm_keyboard *keyboard, const void *stored,
                                             size_t size);
#endif

#ifdef __cplusplus
}
#endif
#endif
