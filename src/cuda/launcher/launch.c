/* Checks and launches a user's kernel. This is the hot path: no locks and no allocation. */
#include "cuda/launcher/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define XYZ "%" PRId64 "x%" PRId64 "x%" PRId64
#define AXES(size) (size).x, (size).y, (size).z

enum { WARP = 32, MAX_GRID_YZ = 65535, MAX_BLOCK_Z = 64 };

static bool is_within(wk_xyz size, int64_t least, wk_xyz most)
{
    return size.x >= least && size.y >= least && size.z >= least && size.x <= most.x && size.y <= most.y &&
           size.z <= most.z;
}

static wk_status check_block(const wk_kernel_info *info, wk_xyz threads, int64_t shared_bytes)
{
    const int most = info->max_threads;
    if (!is_within(threads, 1, (wk_xyz){most, most, MAX_BLOCK_Z}) || threads.x * threads.y * threads.z > most)
        return wk_fail(WK_ERR_INVALID,
                       "%s is given blocks of " XYZ
                       " threads; with its launch bounds and its %d registers a block has "
                       "1 to %d, and at most %d along z",
                       info->name, AXES(threads), info->registers, most, MAX_BLOCK_Z);
    if (shared_bytes < 0 || shared_bytes > info->max_dynamic_shared_bytes)
        return wk_fail(WK_ERR_INVALID,
                       "%s is given %" PRId64 " bytes of dynamic shared memory; it can have 0 to %" PRId64,
                       info->name, shared_bytes, info->max_dynamic_shared_bytes);
    return WK_OK;
}

static wk_status check_shape(const wk_kernel_info *info, const wk_launch_desc *desc)
{
    if (!is_within(desc->blocks, 0, (wk_xyz){INT32_MAX, MAX_GRID_YZ, MAX_GRID_YZ}))
        return wk_fail(WK_ERR_INVALID, "%s is given a grid of " XYZ " blocks; it can have 0 to %dx%dx%d",
                       info->name, AXES(desc->blocks), INT32_MAX, MAX_GRID_YZ, MAX_GRID_YZ);
    if (info->required_threads.x > 0 && memcmp(&desc->threads, &info->required_threads, sizeof(wk_xyz)) != 0)
        return wk_fail(WK_ERR_INVALID, "%s is given blocks of " XYZ " threads; it was built for exactly " XYZ,
                       info->name, AXES(desc->threads), AXES(info->required_threads));
    return check_block(info, desc->threads, desc->shared_bytes);
}

/* Triton requires a block size, and adds one or two pointers to the parameters that its user wrote. */
static bool lacks_tritons_pointers(const wk_kernel_info *info, int32_t count)
{
    bool lacks =
        info->required_threads.x > 0 && count < info->parameter_count && count + 2 >= info->parameter_count;
    for (int32_t i = count; lacks && i < info->parameter_count; i++)
        lacks = info->parameter_bytes[i] == sizeof(void *);
    return lacks;
}

__attribute__((cold)) static wk_status refuse_count(const wk_kernel_info *info, int32_t count)
{
    char sizes[512] = "";
    for (size_t i = 0, used = 0; i < (size_t)info->parameter_count && used < sizeof sizes; i++)
        used += (size_t)snprintf(sizes + used, sizeof sizes - used, "%s%zu", i ? ", " : ", of ",
                                 info->parameter_bytes[i]);
    return wk_fail(
        WK_ERR_INVALID, "%s is given %d arguments; it takes %d%s%s%s", info->name, count,
        info->parameter_count, sizes, *sizes ? " bytes" : "",
        lacks_tritons_pointers(info, count)
            ? "; if Triton made it, the rest point to scratch memory, and are null unless its metadata "
              "gives that a size"
            : "");
}

static wk_status read_arguments(const wk_kernel_info *info, int32_t count, const wk_argument *arguments,
                                void **values)
{
    const bool is_known = info->parameter_count >= 0;
    if (count < 0 || count > WK_MAX_PARAMETERS)
        return wk_fail(WK_ERR_INVALID, "count is %d; it must be from 0 to %d", count, WK_MAX_PARAMETERS);
    if (is_known && count != info->parameter_count)
        return refuse_count(info, count);
    if (count > 0)
        WK_TRY(wk_check_given("arguments", arguments));
    for (int32_t i = 0; i < count; i++) {
        if (is_known && arguments[i].bytes != info->parameter_bytes[i])
            return wk_fail(WK_ERR_INVALID,
                           "argument %d of %s, counted from 1, has %zu bytes; its parameter has %zu", i + 1,
                           info->name, arguments[i].bytes, info->parameter_bytes[i]);
        if (!arguments[i].value)
            return wk_fail(WK_ERR_INVALID,
                           "arguments[%d].value is NULL; it must point to the value, also to a null pointer",
                           i);
        values[i] = (void *)arguments[i].value;
    }
    return WK_OK;
}

wk_status wk_launch(const wk_kernel *kernel, const wk_launch_desc *desc, int32_t count,
                    const wk_argument *arguments, wk_stream stream)
{
    wk_launch_desc known = WK_LAUNCH_DESC_INIT;
    void *values[WK_MAX_PARAMETERS];
    WK_TRY(wk_check_given("kernel", kernel));
    WK_TRY(wk_read_struct("desc", desc, &known));
    WK_TRY(check_shape(&kernel->info, &known));
    WK_TRY(read_arguments(&kernel->info, count, arguments, values));
    const wk_xyz blocks = known.blocks, threads = known.threads;
    if (blocks.x == 0 || blocks.y == 0 || blocks.z == 0)
        return WK_OK;

    const CUlaunchConfig config = {(unsigned)blocks.x,
                                   (unsigned)blocks.y,
                                   (unsigned)blocks.z,
                                   (unsigned)threads.x,
                                   (unsigned)threads.y,
                                   (unsigned)threads.z,
                                   (unsigned)known.shared_bytes,
                                   stream,
                                   NULL,
                                   0};
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(kernel->device, &scope));
    const wk_status status =
        wk_gpu_leave(&scope, WK_CU(cuLaunchKernelEx, &config, kernel->function, count ? values : NULL, NULL));
    if (status != WK_OK)
        wk_set_error("launching %s with " XYZ " blocks of " XYZ " threads: %s", kernel->info.name,
                     AXES(blocks), AXES(threads), wk_last_error());
    return status;
}

wk_status wk_kernel_get_occupancy(const wk_kernel *kernel, int64_t threads, int64_t shared_bytes,
                                  int32_t *blocks, double *share)
{
    wk_gpu_scope scope;
    int resident = 0, most_threads = 0;
    WK_TRY(wk_check_given("kernel", kernel));
    WK_TRY(wk_check_given("blocks", blocks));
    WK_TRY(wk_check_given("share", share));
    WK_TRY(check_block(&kernel->info, (wk_xyz){threads, 1, 1}, shared_bytes));
    WK_TRY(WK_CU(cuDeviceGetAttribute, &most_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                 wk_gpu_of(kernel->device)->handle));
    WK_TRY(wk_gpu_enter_relaxed(kernel->device, &scope));
    WK_TRY(wk_gpu_leave(&scope, WK_CU(cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident,
                                      kernel->function, (int)threads, (size_t)shared_bytes)));
    const int64_t warps = (threads + WARP - 1) / WARP;
    *blocks = resident;
    *share = (double)(resident * warps * WARP) / most_threads;
    return WK_OK;
}
