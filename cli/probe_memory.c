/* The ceilings of copies within the GPU, and between it and the host. */
#include "probe.h"
#include "probes/args.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NARROW = 4, WIDE = 16, LONGEST_STRIDE = 32, CHUNK_PIECES = COPY_THREADS * COPY_PIECES };

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* ---- Copies ---------------------------------------------------------------------------------------- */

typedef struct {
    const wk_kernel *kernel;
    int piece_bytes;
    void *from, *to;
    copy_args args;
} copy;

static wk_status copy_turns(const void *context, int64_t turns)
{
    const copy *c = context;
    const int64_t most = INT32_MAX / c->args.chunks;
    wk_status status = WK_OK;
    for (; turns > 0 && status == WK_OK; turns -= most)
        status = WK_LAUNCH(c->kernel, least(turns, most) * c->args.chunks, COPY_THREADS, 0, NULL, c->args);
    return status;
}

/* The last piece must arrive, or less was copied than is counted. */
static exit_status check_copy(const probe *p, const copy *c, int64_t last)
{
    const uint32_t sent = (uint32_t)last + 1;
    uint32_t arrived = 0;
    TRY(from_library(wk_upload(p->device, (char *)c->from + last, &sent, sizeof sent, NULL)));
    TRY(from_library(wk_upload(p->device, (char *)c->to + last, &arrived, sizeof arrived, NULL)));
    TRY(from_library(copy_turns(c, 1)));
    TRY(from_library(wk_download(p->device, &arrived, (char *)c->to + last, sizeof arrived, NULL)));
    return arrived == sent ? EXIT_OK : fail(EXIT_CHECK_FAILED, "the probe's copy left its last piece out");
}

static exit_status measure_copy(probe *p, copy *c, const char *level, int64_t bytes, int stride)
{
    const int64_t step = (int64_t)stride * c->piece_bytes, pieces = bytes / step;
    c->args = (copy_args){c->from, c->to, (unsigned)(pieces / CHUNK_PIECES), stride};
    probe_row row = {"copy", .bytes = 2.0 * (double)pieces * c->piece_bytes};
    append(row.name, sizeof row.name, "%s, %d bytes at stride %d", level, c->piece_bytes, stride);
    append(row.members, sizeof row.members, "\"level\": \"%s\", \"piece_bytes\": %d, \"stride\": %d", level,
           c->piece_bytes, stride);
    TRY(check_copy(p, c, bytes - step));
    TRY(probe_time(p, copy_turns, c, &row.milliseconds));
    probe_report(p, &row);
    return EXIT_OK;
}

static exit_status measure_width(probe *p, copy *c, wk_module **module)
{
    short_text define = {""};
    append(define.text, sizeof define.text, "PIECE_BYTES=%d", c->piece_bytes);
    TRY(probe_load(p, "copy.cu", (const char *[]){define.text, NULL}, NULL, module, &c->kernel));
    for (int stride = 1; stride <= (c->piece_bytes == WIDE ? 1 : LONGEST_STRIDE); stride *= 2)
        TRY(measure_copy(p, c, "memory", p->bytes, stride));

    /* A cache in two halves may keep both buffers twice. */
    const int64_t grains = p->info.cache_bytes / 6 / PROBE_GRAIN_BYTES;
    const int64_t cached = least(p->bytes, (grains > 0 ? grains : 1) * PROBE_GRAIN_BYTES);
    return c->piece_bytes == WIDE ? measure_copy(p, c, "cache", cached, 1) : EXIT_OK;
}

exit_status probe_copies(probe *p)
{
    static const int widths[] = {WIDE, NARROW};
    copy c = {0};
    probe_heading(p, "Copies, counting the bytes that threads read and write");
    exit_status status = from_library(wk_allocate(p->device, p->bytes, &c.from));
    if (status == EXIT_OK)
        status = from_library(wk_allocate(p->device, p->bytes, &c.to));
    for (int i = 0; i < COUNT_OF(widths) && status == EXIT_OK; i++) {
        wk_module *module = NULL;
        c.piece_bytes = widths[i];
        status = measure_width(p, &c, &module);
        wk_module_destroy(module);
    }
    wk_free(p->device, c.from);
    wk_free(p->device, c.to);
    return status;
}

/* ---- Transfers ------------------------------------------------------------------------------------- */

typedef struct {
    wk_device *device;
    void *on_device, *pinned, *pageable;
    int64_t bytes;
    bool is_upload, is_pinned;
} transfer;

static wk_status transfer_turns(const void *context, int64_t turns)
{
    const transfer *t = context;
    void *host = t->is_pinned ? t->pinned : t->pageable;
    wk_status status = WK_OK;
    for (; turns > 0 && status == WK_OK; turns--)
        status = t->is_upload ? wk_upload(t->device, t->on_device, host, t->bytes, NULL)
                              : wk_download(t->device, host, t->on_device, t->bytes, NULL);
    return status;
}

static exit_status measure_transfers(probe *p, transfer *t)
{
    if (!t->pageable)
        return fail_for_memory();
    TRY(from_library(wk_allocate(p->device, t->bytes, &t->on_device)));
    TRY(from_library(wk_allocate_pinned(p->device, t->bytes, &t->pinned)));
    memset(t->pinned, 1, (size_t)t->bytes);
    memset(t->pageable, 1, (size_t)t->bytes); /* or its pages would not exist yet */
    for (int i = 0; i < 4; i++) {
        t->is_pinned = i < 2;
        t->is_upload = i % 2 == 0;
        const char *direction = t->is_upload ? "upload" : "download";
        probe_row row = {"transfer", .bytes = (double)t->bytes};
        append(row.name, sizeof row.name, "%s, %s", direction, t->is_pinned ? "pinned" : "pageable");
        append(row.members, sizeof row.members, "\"direction\": \"%s\", \"pinned\": %s", direction,
               t->is_pinned ? "true" : "false");
        TRY(probe_time(p, transfer_turns, t, &row.milliseconds));
        probe_report(p, &row);
    }
    return EXIT_OK;
}

exit_status probe_transfers(probe *p)
{
    transfer t = {p->device, .bytes = least(p->bytes, 128 << 20)};
    t.pageable = malloc((size_t)t.bytes);
    probe_heading(p, "Transfers between the host and the GPU");
    const exit_status status = measure_transfers(p, &t);
    free(t.pageable);
    wk_free_pinned(p->device, t.pinned);
    wk_free(p->device, t.on_device);
    return status;
}
