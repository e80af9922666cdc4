// Switches between fibers. swapcontext makes a system call each time, so x86-64 has a switch of its own.
#pragma once

#include <stddef.h>

#ifdef __x86_64__
typedef void *StackContext;
#else
#include <ucontext.h>
typedef ucontext_t StackContext;
#endif

// The first switch to `context` calls `entry`, which must never return. The stack is aligned to 16 bytes.
void stack_prepare(StackContext *context, void *stack, size_t bytes, void (*entry)(void));
void stack_switch(StackContext *from, StackContext *to);
