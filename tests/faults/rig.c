#include "rig.h"

#include "core/dtype.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fail_test(const char *file, int line, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, values);
    va_end(values);
    fprintf(stderr, "\nthe latest message: %s\n", wk_last_error());
    _exit(EXIT_FAILURE);
}

job job_of(const operation *op, wk_device *device)
{
    return (job){op, .request = {device, .sizes = SMALL_SIZES, .dtype = op->dtype}};
}

static void fill_inputs(job *j)
{
    request *r = &j->request;
    _Alignas(8) char inputs[FIRST_OUTPUT][SLOT_BYTES] = {0};
    for (int slot = 0; slot < SLOTS; slot++) {
        const wk_dtype dtype = r->tensors[slot].dtype;
        r->data[slot] = dtype ? j->memory + (ptrdiff_t)slot * SLOT_BYTES : NULL;
        const int64_t bytes = dtype ? wk_tensor_bytes(&r->tensors[slot]) : 0;
        REQUIRE(bytes <= SLOT_BYTES, "slot %d is too small", slot);
        for (int i = 0; dtype && slot < FIRST_OUTPUT && i < bytes * 8 / wk_dtype_bits(dtype); i++)
            wk_store_float(dtype, inputs[slot], i, (float)((i * i + slot) % 7 % 3));
    }
    MUST(wk_upload(r->device, j->memory, inputs, sizeof inputs, NULL));
}

static void provide_memory(job *j)
{
    request *r = &j->request;
    wk_plan_info info = WK_PLAN_INFO_INIT;
    MUST(wk_plan_get_info(r->plan, &info));
    MUST(wk_allocate(r->device, (int64_t)SLOTS * SLOT_BYTES, (void **)&j->memory));
    MUST(wk_allocate(r->device, info.workspace_bytes, &r->workspace));
    fill_inputs(j);
    if (j->operation != operation_named("packed_conv"))
        return;
    MUST(wk_allocate(r->device, info.packed_filter_bytes, &j->packed));
    MUST(wk_pack_filter(r->plan, r->data[1], j->packed, NULL));
    r->data[1] = j->packed;
}

void job_prepare(job *j)
{
    MUST(j->operation->perform(&j->request, PLAN));
    provide_memory(j);
}

job job_sharing(const job *owner)
{
    job made = *owner;
    provide_memory(&made);
    return made;
}

outputs job_perform(job *j, form how)
{
    request *r = &j->request;
    char *first = j->memory + (ptrdiff_t)FIRST_OUTPUT * SLOT_BYTES;
    outputs poison, got;
    memset(&poison, 0xFF, sizeof poison);
    MUST(wk_upload(r->device, first, &poison, sizeof poison, NULL));
    MUST(j->operation->perform(r, how));
    MUST(wk_download(r->device, &got, first, sizeof got, NULL));
    REQUIRE(memcmp(&got, &poison, sizeof got) != 0, "%s wrote nothing", j->operation->name);
    return got;
}

void job_release_memory(job *j)
{
    wk_free(j->request.device, j->packed);
    wk_free(j->request.device, j->request.workspace);
    wk_free(j->request.device, j->memory);
}

void job_release(job *j)
{
    job_release_memory(j);
    wk_plan_destroy(j->request.plan);
}

void require_same(const outputs *got, const outputs *expected, const char *name)
{
    REQUIRE(memcmp(got, expected, sizeof *got) == 0, "%s gave another result", name);
}

void *simulated(const char *variable, const char *name)
{
    const char *path = getenv(variable);
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    void *function = library ? dlsym(library, name) : NULL;
    REQUIRE(function, "%s must name the simulator", variable);
    return function;
}
