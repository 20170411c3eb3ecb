#include "charlstm.h"

#include <math.h>
#include <string.h>

#define MALFORMED 0xFFFFFFFFu /* no character has this code point */
#define GREEDY_BELOW 1e-6f

static charlstm_status run(const charlstm_engine *engine, charlstm_state *state, int32_t token) {
    *engine->token = (charlstm_token)token;
    memcpy(engine->h, state->h, sizeof state->h);
    memcpy(engine->c, state->c, sizeof state->c);
    if (engine->invoke(engine->context) != 0) return CHARLSTM_INVOKE_FAILED;
    /* Inputs and outputs share memory: h_next copied straight to h could overwrite c_next. */
    memcpy(state->logits, engine->logits, sizeof state->logits);
    memcpy(state->h, engine->h_next, sizeof state->h);
    memcpy(state->c, engine->c_next, sizeof state->c);
    return CHARLSTM_OK;
}

charlstm_status charlstm_start(const charlstm_engine *engine, charlstm_state *state) {
    memset(state, 0, sizeof *state);
    return CHARLSTM_START_TOKEN < 0 ? CHARLSTM_OK : run(engine, state, CHARLSTM_START_TOKEN);
}

charlstm_status charlstm_step(const charlstm_engine *engine, charlstm_state *state, int32_t token) {
    if (token < 0 || token >= CHARLSTM_VOCABULARY_SIZE) return CHARLSTM_NOT_IN_VOCABULARY;
    if (token == CHARLSTM_RESET_TOKEN) memset(state, 0, sizeof *state);
    return run(engine, state, token);
}

/* Take one character off the text. A broken sequence never reads past the terminator. */
static uint32_t next_code_point(const unsigned char **text) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint32_t code = *(*text)++;
    int tail = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0);
    if (code < 0x80) return code;
    if (tail == 0 || code > 0xF4) return MALFORMED;
    code &= 0x3Fu >> tail;
    for (int i = 0; i < tail; i++) {
        if ((**text & 0xC0) != 0x80) return MALFORMED;
        code = code << 6 | (*(*text)++ & 0x3Fu);
    }
    return code < least[tail] ? MALFORMED : code;
}

static int32_t token_of(uint32_t code) {
    for (int32_t token = 0; token < CHARLSTM_VOCABULARY_SIZE; token++)
        if (charlstm_code_points[token] == code) return token;
    return CHARLSTM_UNKNOWN_TOKEN;
}

charlstm_status charlstm_feed(const charlstm_engine *engine, charlstm_state *state,
                              const char *text) {
    const unsigned char *rest = (const unsigned char *)text;
    charlstm_status status = CHARLSTM_OK;
    while (*rest && status == CHARLSTM_OK)
        status = charlstm_step(engine, state, token_of(next_code_point(&rest)));
    return status;
}

static float odds(const charlstm_state *state, int32_t token, int32_t best, float temperature) {
    int32_t below = (int32_t)state->logits[token] - state->logits[best];
    if (token == CHARLSTM_UNKNOWN_TOKEN) return 0;
    return expf((float)below * CHARLSTM_LOGITS_SCALE / temperature);
}

int32_t charlstm_sample(const charlstm_state *state, float temperature, float draw) {
    int32_t best = CHARLSTM_UNKNOWN_TOKEN == 0 ? 1 : 0;
    float total = 0, sum = 0;
    for (int32_t token = 0; token < CHARLSTM_VOCABULARY_SIZE; token++)
        if (token != CHARLSTM_UNKNOWN_TOKEN && state->logits[token] > state->logits[best])
            best = token;
    if (temperature < GREEDY_BELOW) return best;

    /* The odds are computed twice, which spares a buffer of floats. */
    for (int32_t token = 0; token < CHARLSTM_VOCABULARY_SIZE; token++)
        total += odds(state, token, best, temperature);
    for (int32_t token = 0; token < CHARLSTM_VOCABULARY_SIZE; token++)
        if ((sum += odds(state, token, best, temperature)) > draw * total) return token;
    return best;
}

const char *charlstm_text(int32_t token, char text[5]) {
    static const unsigned char lead[] = {0, 0xC0, 0xE0, 0xF0};
    uint32_t code = charlstm_code_points[token];
    int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    text[tail + 1] = '\0';
    for (int i = tail; i > 0; i--, code >>= 6) text[i] = (char)(0x80 | (code & 0x3F));
    text[0] = (char)(lead[tail] | code);
    return text;
}

charlstm_status charlstm_self_test(const charlstm_engine *engine, charlstm_state *scratch) {
    memset(scratch, 0, sizeof *scratch);
    for (int step = 0; step < CHARLSTM_ANSWER_STEPS; step++) {
        charlstm_status status = run(engine, scratch, charlstm_answer_tokens[step]);
        if (status != CHARLSTM_OK) return status;
        for (int probe = 0; probe < CHARLSTM_ANSWER_PROBES; probe++) {
            int32_t stored = scratch->logits[charlstm_answer_probes[step][probe]];
            float logit = (float)(stored - CHARLSTM_LOGITS_ZERO_POINT) * CHARLSTM_LOGITS_SCALE;
            if (fabsf(logit - charlstm_answer_logits[step][probe]) > CHARLSTM_ANSWER_TOLERANCE)
                return CHARLSTM_WRONG_ANSWER;
        }
    }
    return CHARLSTM_OK;
}
