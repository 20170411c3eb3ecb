/* The linker is given flash_start and ram_start. Both boards have 4 MB or more at each. */
ENTRY(reset)
SECTIONS {
  .vectors 0 : { KEEP(*(.vectors)) }
  .text flash_start : { *(.text*) *(.rodata*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .data ram_start : { *(.data*) }
  .bss : { *(.bss*) }
  stack_top = ram_start + 4M;
  ASSERT(. + 64K < stack_top, "the board has too little RAM")
}
