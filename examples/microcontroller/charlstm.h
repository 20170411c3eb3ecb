/* Text in and out of an exported model, in C99 with no heap. Link with -lm. */
#ifndef CHARLSTM_H
#define CHARLSTM_H

#include "model.h" /* from: charlstm export tflite CHECKPOINT --target micro -o model.tflite */

#ifdef __cplusplus
extern "C" {
#endif

/* The interpreter's own input and output tensors, in order, and the call that runs it. */
typedef struct {
    charlstm_token *token;
    charlstm_value *h, *c;
    const charlstm_value *logits, *h_next, *c_next;
    int (*invoke)(void *context); /* gives 0 on success */
    void *context;
} charlstm_engine;

/* All that the model remembers. Copy it to fork a text or to undo a character. */
typedef struct {
    charlstm_value h[CHARLSTM_STATE_SIZE], c[CHARLSTM_STATE_SIZE];
    charlstm_value logits[CHARLSTM_VOCABULARY_SIZE];
} charlstm_state;

typedef enum {
    CHARLSTM_OK,
    CHARLSTM_INVOKE_FAILED,
    CHARLSTM_NOT_IN_VOCABULARY, /* a bad token, or a character where there is no unknown token */
    CHARLSTM_WRONG_ANSWER
} charlstm_status;

/* The state before any text. */
charlstm_status charlstm_start(const charlstm_engine *engine, charlstm_state *state);

/* Read one token. */
charlstm_status charlstm_step(const charlstm_engine *engine, charlstm_state *state, int32_t token);

/* Read UTF-8 text that is in NFC, with \n for its line ends. */
charlstm_status charlstm_feed(const charlstm_engine *engine, charlstm_state *state,
                              const char *text);

/* The next token, for a uniform `draw` in [0, 1). A temperature of 0 is greedy. */
int32_t charlstm_sample(const charlstm_state *state, float temperature, float draw);

/* Write a token's character into `text` as a UTF-8 string, and give `text`. */
const char *charlstm_text(int32_t token, char text[5]);

/* Replay the known answers: does this device compute what was exported? Overwrites `scratch`. */
charlstm_status charlstm_self_test(const charlstm_engine *engine, charlstm_state *scratch);

#ifdef __cplusplus
}
#endif

#endif
