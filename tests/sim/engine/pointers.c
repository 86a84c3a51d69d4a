/* Checks the loads and stores that kernel source makes through plain pointers. Images are built with
 * -fsanitize=thread for its call before each access, and without its runtime: the calls come here. */
#include "engine/engine.h"

#include <dlfcn.h>

static bool is_in_image(const void *address)
{
    Dl_info image, place;
    return dladdr(address, &place) && dladdr(sim_cluster.launch->kernel, &image) &&
           place.dli_fbase == image.dli_fbase;
}

__attribute__((noinline)) static void check_elsewhere(const void *address, size_t bytes, size_t alignment)
{
    if (sim_allocation_near(address) || !is_in_image(address))
        sim_check_global("an access through a pointer", address, bytes, alignment);
}

/* Most accesses are to a thread's own variables or to the kernel's arguments, and take only this. */
static inline void check(const void *address, size_t bytes, size_t alignment)
{
    if ((uintptr_t)address - (uintptr_t)sim_self->stack < SIM_STACK_BYTES)
        return;
    const sim_kernel *kernel = sim_cluster.launch->kernel;
    if ((uintptr_t)address - (uintptr_t)kernel->args >= kernel->args_bytes)
        check_elsewhere(address, bytes, alignment);
}

#define HOOK(name, bytes, alignment)               \
    ENGINE void __tsan_##name(const void *address) \
    {                                              \
        check(address, bytes, alignment);          \
    }
#define HOOKS(bytes)                      \
    HOOK(read##bytes, bytes, bytes)       \
    HOOK(write##bytes, bytes, bytes)      \
    HOOK(unaligned_read##bytes, bytes, 1) \
    HOOK(unaligned_write##bytes, bytes, 1)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

ENGINE void __tsan_read_range(const void *address, size_t bytes)
{
    check(address, bytes, 1);
}

ENGINE void __tsan_write_range(const void *address, size_t bytes)
{
    check(address, bytes, 1);
}

ENGINE void __tsan_func_entry(const void *caller)
{
    (void)caller;
}

ENGINE void __tsan_func_exit(void)
{
}
