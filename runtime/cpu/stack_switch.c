#include "runtime/cpu/stack_switch.h"

#ifdef __x86_64__

enum { SAVED_REGISTERS = 6 };

__asm__(".pushsection .text\n"
        ".globl stack_switch\n"
        ".hidden stack_switch\n"
        "stack_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n"
        ".popsection");

void stack_prepare(StackContext *context, void *stack, size_t bytes, void (*entry)(void)) {
  void (**top)(void) = (void (**)(void))((char *)stack + bytes);
  top[-1] = NULL; // Where entry's own return address would be.
  top[-2] = entry;
  *context = top - 2 - SAVED_REGISTERS;
}

#else

void stack_prepare(StackContext *context, void *stack, size_t bytes, void (*entry)(void)) {
  getcontext(context);
  context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
  makecontext(context, entry, 0);
}

void stack_switch(StackContext *from, StackContext *to) { swapcontext(from, to); }

#endif
