// Puts a file of the source tree into the program, so that an installed fp8c needs none of them.
#pragma once

// Declares `const char name[]`, with a zero byte at `name_end`. The Makefile finds dependencies by this macro's name.
#define EMBED(name, path)                                                                                              \
  __asm__(".pushsection .rodata\n.balign 16\n" #name ": .incbin \"" path "\"\n" #name "_end: .byte 0\n.popsection");   \
  extern const char name[] __attribute__((visibility("hidden"))), name##_end[] __attribute__((visibility("hidden")))
