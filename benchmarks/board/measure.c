/* Samples LENGTH characters. Prints the instructions that took, then the bytes of RAM. */
#include "charlstm.h"

int putchar(int character);
extern uint32_t stack_top[];

#define SYSTICK ((volatile uint32_t *)0xE000E010) /* control, reload, current */
enum { PAINT = 0x5AC3E1F7, PAINTED_WORDS = 8192, LOOPS = 1000000 };

static charlstm_state state;
static unsigned char scratch[CHARLSTM_SCRATCH_BYTES];
static char text[CHARLSTM_TEXT_BYTES(LENGTH)];
static charlstm_sampling sampling = CHARLSTM_SAMPLING_DEFAULTS;

static void print(uint32_t number) {
  for (int shift = 28; shift >= 0; shift -= 4) putchar("0123456789abcdef"[number >> shift & 15]);
  putchar('\n');
}

/* With qemu's -icount, this clock advances by instructions. */
static void restart_clock(void) { SYSTICK[1] = 0xFFFFFF, SYSTICK[2] = 0, SYSTICK[0] = 5; }
static uint32_t ticks(void) { return SYSTICK[0] >> 16 ? 0 : 0xFFFFFF - SYSTICK[2]; /* 0: ran over */ }

int main(void) {
  uint32_t left = LOOPS;
  restart_clock();
  __asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(left) : : "cc", "memory");
  float instructions_a_tick = 2.0f * LOOPS / ticks();

  volatile uint32_t *here, *lowest = stack_top - PAINTED_WORDS;
  __asm__ volatile("mov %0, sp" : "=r"(here));
  for (volatile uint32_t *word = lowest; word < here; word++) *word = PAINT;

  sampling.stop = "";
  if (charlstm_start(&state, scratch, sizeof scratch) < 0) return 1;
  restart_clock();
  int32_t size = charlstm_generate(&state, LENGTH, &sampling, text, sizeof text, scratch, sizeof scratch);
  uint32_t instructions = ticks() * instructions_a_tick;
  while (*lowest == PAINT) lowest++;

  print(instructions), print(sizeof state), print(sizeof scratch), print(4 * (here - lowest));
  return size < LENGTH || !instructions;
}
