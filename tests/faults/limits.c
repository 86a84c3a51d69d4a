/* What every operation must refuse or withstand: shared memory, huge sizes and ever new shapes. */
#include "controls.h"
#include "core/arithmetic.h"
#include "cuda/kernel.h"
#include "rig.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Overlaps -------------------------------------------------------------------------------------- */

static void require_overlap(job j, int output, char *address)
{
    j.request.data[output] = address;
    for (form how = RUN; how <= ONE_CALL; how++)
        REQUIRE(j.operation->perform(&j.request, how) == WK_ERR_INVALID &&
                    strstr(wk_last_error(), " overlaps "),
                "%s took an overlap of slot %d", j.operation->name, output);
}

/* Every element is followed by a gap, so the output fits into those of an operand with elements as large. */
static void check_pair(job j, int output, int other)
{
    const wk_tensor *written = &j.request.tensors[output], *beside = &j.request.tensors[other];
    const int64_t size = written->alignment, last = (wk_tensor_bytes(beside) - 1) / size * size;
    char *start = j.request.data[other];
    const bool is_in_place = output == FIRST_OUTPUT && j.operation->may_be_output >> other & 1;
    if (!is_in_place)
        require_overlap(j, output, start);
    if (beside->alignment >= size)
        require_overlap(j, output, start + last);
    if (beside->alignment != size)
        return;
    j.request.data[output] = is_in_place ? start : start + size;
    MUST(j.operation->perform(&j.request, RUN));
}

static void check_overlaps(const operation *op, wk_device *device)
{
    job j = job_of(op, device);
    j.request.has_gaps = true;
    job_prepare(&j);
    for (int output = FIRST_OUTPUT; output < SLOTS && j.request.data[output]; output++) {
        for (int other = 0; other < SLOTS; other++)
            if (other != output && j.request.data[other] && j.request.data[other] != j.packed)
                check_pair(j, output, other);
        if (j.packed)
            require_overlap(j, output, j.packed);
        job repeating = j;
        repeating.request.repeating = 1U << output;
        REQUIRE(op->perform(&repeating.request, PLAN) == WK_ERR_INVALID &&
                    strstr(wk_last_error(), "its elements overlap"),
                "%s took slot %d with strides of 0", op->name, output);
    }
    job_release(&j);
}

void test_overlaps(const char *device_name)
{
    wk_device *device = NULL;
    MUST(wk_device_open(device_name, &device));
    for (const operation *op = operations; op->name; op++)
        check_overlaps(op, device);
    wk_device_close(device);
}

/* ---- Huge sizes ------------------------------------------------------------------------------------ */

static bool skips_kernels;
static int launches_left;

wk_status __real_wk_cuda_kernel_get(wk_device *device, const wk_kernel_spec *spec,
                                    const wk_cuda_kernel **kernel);

/* Plans that are never run need no kernels, and compiling would take nearly all the time. */
wk_status __wrap_wk_cuda_kernel_get(wk_device *device, const wk_kernel_spec *spec,
                                    const wk_cuda_kernel **kernel)
{
    static const max_align_t nothing[16];
    if (!skips_kernels)
        return __real_wk_cuda_kernel_get(device, spec, kernel);
    *kernel = (const wk_cuda_kernel *)nothing;
    return WK_OK;
}

int __real_wk_cuda_kernel_registers(const wk_cuda_kernel *kernel);

int __wrap_wk_cuda_kernel_registers(const wk_cuda_kernel *kernel)
{
    return skips_kernels ? UINT8_MAX : __real_wk_cuda_kernel_registers(kernel);
}

wk_status __real_wk_cuda_launch(const wk_cuda_kernel *kernel, const wk_launch_shape *shape, const void *args,
                                wk_stream stream);

/* A run may have billions of launches, so it is stopped after a few. */
wk_status __wrap_wk_cuda_launch(const wk_cuda_kernel *kernel, const wk_launch_shape *shape, const void *args,
                                wk_stream stream)
{
    if (!skips_kernels)
        return __real_wk_cuda_launch(kernel, shape, args, stream);
    REQUIRE(shape->blocks > 0 && shape->blocks <= INT32_MAX, "a plan launches %lld blocks",
            (long long)shape->blocks);
    return --launches_left > 0 ? WK_OK : WK_ERR_DEVICE;
}

static void pretend_to_run(const operation *op, request *r)
{
    const uintptr_t spacing = UINT64_C(1) << 60;
    for (size_t slot = 0; slot < SLOTS; slot++)
        r->data[slot] = r->tensors[slot].dtype ? (void *)((slot + 1) * spacing) : NULL;
    r->workspace = (void *)((SLOTS + 1) * spacing);
    launches_left = 8;
    REQUIRE(op->perform(r, RUN) != WK_ERR_INVALID, "%s refused pointers that are far apart", op->name);
}

static bool refuse(const char *function)
{
    (void)function;
    return true;
}

static int64_t below(int64_t count)
{
    return lrand48() % count;
}

/* Beside a power of two, and most often beside one where some integer ends. */
static int64_t huge(void)
{
    static const int ends[] = {15, 16, 24, 28, 30, 31, 31, 32, 40, 52, 55, 56};
    const int64_t power = INT64_C(1) << (below(3) ? ends[below(WK_COUNT(ends))] : 10 + below(53));
    return below(30) ? power - (int64_t[]){0, 0, 1, 256, -1}[below(5)] : INT64_MAX;
}

static request huge_request(const operation *op, wk_device *device)
{
    static const wk_dtype types[] = {WK_F32, WK_F16, WK_F16, WK_BF16, WK_S8, WK_S4, WK_F8E4M3};
    request r = job_of(op, device).request;
    sizes *s = &r.sizes;
    int64_t *const each[] = {&s->n,      &s->c,      &s->k,        &s->height, &s->width,
                             &s->filter, &s->stride, &s->dilation, &s->pad,    &s->groups};
    if (below(2))
        *s = (sizes){1, 1, 1, 1, 1, 1, 1, 1, 0, 1};
    else if (below(2))
        s->c = s->k = 64;
    for (int64_t count = 1 + below(3); count > 0; count--)
        *each[below(below(2) ? 5 : WK_COUNT(each))] = huge();
    if (s->groups > 1 || below(8) == 0)
        s->c = s->k = s->groups = wk_max(s->groups, s->c);
    if (s->filter > s->width && below(4))
        s->width = s->filter;
    r.dtype = below(2) ? r.dtype : types[below(WK_COUNT(types))];
    r.channels_first = below(3) == 0;
    r.repeating = below(3) ? 0 : (unsigned)below(1 << FIRST_OUTPUT);
    return r;
}

static void print_request(const operation *op, const request *r)
{
    int64_t values[sizeof r->sizes / sizeof(int64_t)];
    memcpy(values, &r->sizes, sizeof values);
    printf("%s %s channels_first=%d repeating=%#x sizes:", op->name, wk_dtype_name(r->dtype),
           r->channels_first, r->repeating);
    for (int i = 0; i < WK_COUNT(values); i++)
        printf(" %lld", (long long)values[i]);
    printf("\n");
}

/* It is UBSan that sees an overflow, and the time limit a loop over a huge size. With $FAULTS_SEED the
 * problems are others, and each is printed first. */
void test_huge_sizes(const char *device_name)
{
    enum { TURNS = 300 };
    const char *seed = getenv("FAULTS_SEED");
    srand48(seed ? strtol(seed, NULL, 10) : 0);
    wk_device *device = NULL;
    int planned = 0, refused = 0;
    skips_kernels = true;
    const bool is_gpu = strcmp(device_name, "cpu") != 0;
    if (is_gpu)
        SIM_NVRTC(wk_sim_judge_calls)(refuse);
    MUST(wk_device_open(device_name, &device));
    for (int turn = 0; turn < TURNS; turn++)
        for (const operation *op = operations; op->name; op++) {
            request r = huge_request(op, device);
            wk_plan_info info = WK_PLAN_INFO_INIT;
            if (seed)
                print_request(op, &r);
            const wk_status status = op->perform(&r, PLAN);
            REQUIRE(status == WK_OK || status == WK_ERR_INVALID || status == WK_ERR_UNSUPPORTED,
                    "%s gave status %d in turn %d", op->name, (int)status, turn);
            planned += status == WK_OK;
            refused += status != WK_OK;
            if (status == WK_OK)
                MUST(wk_plan_get_info(r.plan, &info));
            REQUIRE(info.workspace_bytes >= 0 && info.packed_filter_bytes >= 0, "%s overflowed in turn %d",
                    op->name, turn);
            if (status == WK_OK && is_gpu)
                pretend_to_run(op, &r);
            wk_plan_destroy(r.plan);
        }
    REQUIRE(planned > TURNS && refused > TURNS, "%d were planned and %d refused", planned, refused);
    wk_device_close(device);
}

/* ---- Many shapes ----------------------------------------------------------------------------------- */

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static int64_t heap_bytes(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return (int64_t)__sanitizer_get_current_allocated_bytes();
    const struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

/* Once a device has as many plans as it keeps, new shapes must take no more memory. */
void test_many_shapes(const char *device_name)
{
    enum { SHAPES = 10000, SETTLED = 2000, SIDE = 100, MOST_GROWTH = 64 << 10, MOST_BYTES = 16 << 20 };
    wk_device *device = NULL;
    float *x = NULL, *y = NULL;
    int64_t settled = 0;
    MUST(wk_device_open(device_name, &device));
    MUST(wk_allocate(device, sizeof *x, (void **)&x));
    MUST(wk_allocate(device, sizeof *y * SIDE * SIDE, (void **)&y));
    const int64_t start = heap_bytes();
    for (int turn = 0; turn < SHAPES; turn++) {
        const int place = turn * 7919 % SHAPES; /* large and small ones come mixed */
        const int64_t shape[] = {1 + place % 10, 1 + place / 10 % 10, 1 + place / 100 % 10, 1 + place / 1000};
        const wk_tensor one = wk_tensor_contiguous(WK_F32, 0, NULL),
                        all = wk_tensor_contiguous(WK_F32, 4, shape);
        const wk_map_desc desc = {sizeof desc, WK_MAP_COPY, {&one}, &all, .alpha = 1};
        const wk_map_args args = {sizeof args, {x}, y, NULL};
        MUST(wk_map(device, &desc, &args, NULL, NULL));
        settled = turn == SETTLED ? heap_bytes() : settled;
    }
    const int64_t end = heap_bytes();
    printf("%d bytes after %d shapes, and %d after %d\n", (int)(settled - start), SETTLED, (int)(end - start),
           SHAPES);
    REQUIRE(settled > start && end - settled < MOST_GROWTH && end - start < MOST_BYTES,
            "the heap grew too much");
    wk_free(device, x);
    wk_free(device, y);
    wk_device_close(device);
}
