/* Start-up code and putchar for qemu's MPS2 and MPS3 boards. qemu itself loads .data and .bss. */
#include <stdint.h>

int main(void);
extern char stack_top[];

enum { WRITE_CHARACTER = 0x03, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 };

static void semihost(uint32_t operation, uintptr_t argument) {
  __asm__ volatile("mov r0, %0; mov r1, %1; bkpt 0xAB"
                   : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

int putchar(int character) {
  semihost(WRITE_CHARACTER, (uintptr_t)&character);
  return character;
}

void reset(void) {
  *(volatile uint32_t *)0xE000ED88 = 0xF << 20; /* CPACR: turn on the FPU, and Helium with it */
  __asm__ volatile("dsb; isb" : : : "memory");
  semihost(EXIT, main() == 0 ? FINISHED : FAILED);
}

static void fault(void) { semihost(EXIT, FAILED); }

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_top, reset, fault, fault};
