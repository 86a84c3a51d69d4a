#include "engine/fiber.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SWITCH_HEAD \
    ".text\n.globl sim_fiber_switch\n.hidden sim_fiber_switch\n.p2align 4\nsim_fiber_switch:\n"

/* A switch pushes the registers that a call preserves, and pops the other fiber's. */
#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RETURN_WORD = 6 }; /* the spare word aligns the stack as a call would */
__asm__(SWITCH_HEAD "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
                    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
                    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
                    "ret\n");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RETURN_WORD = 1 };
__asm__(SWITCH_HEAD "stp x29, x30, [sp, -160]!\n"
                    "stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]\n"
                    "stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]; stp d8, d9, [sp, 96]\n"
                    "stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]\n"
                    "mov x2, sp; str x2, [x0]; ldr x2, [x1]; mov sp, x2\n"
                    "ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]\n"
                    "ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]; ldp d8, d9, [sp, 96]\n"
                    "ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]\n"
                    "ldp x29, x30, [sp], 160\n"
                    "ret\n");
#else
#error "The simulator's fibers need x86-64 or aarch64"
#endif

static char *map_stack(void)
{
    const size_t guard = (size_t)sysconf(_SC_PAGESIZE);
    char *mapping = mmap(NULL, guard + SIM_STACK_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    mprotect(mapping, guard, PROT_NONE);
    return mapping + guard;
}

bool sim_fiber_start(sim_fiber *fiber, void (*entry)(void))
{
    if (!fiber->stack)
        fiber->stack = map_stack();
    if (!fiber->stack)
        return false;

    /* Stacks that all began on a page boundary would compete for the same few cache sets. */
    const uintptr_t stagger = (uintptr_t)fiber->stack / 4096 % 61 * 64;
    uintptr_t *frame = (uintptr_t *)(fiber->stack + SIM_STACK_BYTES - stagger) - FRAME_WORDS;
    memset(frame, 0, FRAME_WORDS * sizeof *frame);
    frame[RETURN_WORD] = (uintptr_t)entry;
    fiber->stack_pointer = frame;
    return true;
}
