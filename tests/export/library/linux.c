/* What driver.c needs of a libc, for Linux and Android. It first prints the kernel's name. */
#include "charlstm.h"

int main(void);

#ifdef __aarch64__
enum { WRITE = 64, EXIT = 93 };
static void system_call(long number, long first, const void *second, long third) {
  __asm__ volatile("mov x8, %0; mov x0, %1; mov x1, %2; mov x2, %3; svc 0"
                   : : "r"(number), "r"(first), "r"(second), "r"(third) : "x8", "x0", "x1", "x2", "memory");
}
#else
enum { WRITE = 1, EXIT = 60 };
static void system_call(long number, long first, const void *second, long third) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
}
__attribute__((force_align_arg_pointer)) void _start(void);
#endif

int putchar(int character) {
  system_call(WRITE, 1, &character, 1);
  return character;
}

void _start(void) {
  for (const char *name = charlstm_kernel(); *name; name++) putchar(*name);
  putchar('\n');
  system_call(EXIT, main(), 0, 0);
}
