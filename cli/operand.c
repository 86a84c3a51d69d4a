#include "operand.h"

#include "random.h"

#include "reference/elements.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

exit_status operand_allocate(operand *o, const session *s, bool on_host_too)
{
    const int64_t bytes = wk_tensor_bytes(&o->tensor);
    const wk_status status = wk_allocate(s->device, bytes, &o->device);
    if (status == WK_ERR_OUT_OF_MEMORY)
        return fail(EXIT_BAD_INPUT, "too little memory for the %s: %s", o->role, wk_last_error());
    TRY(from_library(status));
    if (!s->info.is_gpu) {
        o->host = o->device;
    } else if (on_host_too && bytes > 0) {
        o->host = malloc((size_t)bytes);
        if (!o->host)
            return fail(EXIT_BAD_INPUT, "too little memory for the %s: the host cannot give %s", o->role,
                        format_bytes((double)bytes).text);
    }
    return EXIT_OK;
}

void operand_free(operand *o, const session *s)
{
    if (o->host != o->device)
        free(o->host);
    wk_free(s->device, o->device);
    o->host = o->device = NULL;
}

static exit_status upload(const operand *o, const session *s)
{
    if (o->host == o->device)
        return EXIT_OK;
    return from_library(wk_upload(s->device, o->device, o->host, wk_tensor_bytes(&o->tensor), NULL));
}

/* Repeats the pattern over the device's copy, and over `host` unless that is NULL. */
static exit_status fill_random(const operand *o, const session *s, uint8_t *host, double spread,
                               uint64_t seed)
{
    const int64_t bytes = wk_tensor_bytes(&o->tensor);
    const int64_t period = bytes < RANDOM_PERIOD_BYTES ? bytes : RANDOM_PERIOD_BYTES;
    if (bytes == 0)
        return EXIT_OK;
    void *pattern = malloc((size_t)period);
    if (!pattern)
        return fail_for_memory();
    random_pattern(o->tensor.dtype, spread, o->centre, seed, pattern, period);

    wk_status status = WK_OK;
    for (int64_t at = 0; at < bytes && status == WK_OK; at += period) {
        const int64_t part = bytes - at < period ? bytes - at : period;
        if (host)
            memcpy(host + at, pattern, (size_t)part);
        status = wk_upload(s->device, (uint8_t *)o->device + at, pattern, part, NULL);
    }
    free(pattern);
    return from_library(status);
}

exit_status operand_fill(operand *o, const session *s, uint64_t seed)
{
    if (!o->file)
        return fill_random(o, s, o->host == o->device ? NULL : o->host, o->spread, seed);
    if (o->tensor.dtype == WK_S4 && o->host) /* storing a nibble reads its byte */
        memset(o->host, 0, (size_t)wk_tensor_bytes(&o->tensor));
    TRY(tensor_file_load(o->file, &o->tensor, o->host, &o->rounded));
    return upload(o, s);
}

exit_status operand_fill_for_timing(const operand *o, const session *s, uint64_t seed)
{
    return fill_random(o, s, NULL, INFINITY, seed);
}

bool operand_is_narrowed(const operand *o)
{
    return !o->file && o->spread < random_full_spread(o->tensor.dtype);
}

exit_status operand_poison(const operand *o, const session *s)
{
    if (!o->host)
        return EXIT_OK;
    memset(o->host, ref_is_integer(o->tensor.dtype) ? 0x99 : 0xff, (size_t)wk_tensor_bytes(&o->tensor));
    return upload(o, s);
}

exit_status operand_download(const operand *o, const session *s)
{
    if (!o->host || o->host == o->device)
        return EXIT_OK;
    return from_library(wk_download(s->device, o->host, o->device, wk_tensor_bytes(&o->tensor), NULL));
}
