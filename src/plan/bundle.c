/* A bundle is its title, then fields that each end with a zero, and then a checksum of all that:
 *
 *     release, compute capability, processors
 *     (problem, choice)...  ""                                                  the records
 *     choice...  ""                                                             what reuse remembers
 *     (name, capability, expression, (constant, value)... "", compiler, length, image)...  ""
 *
 * Numbers are in decimal. Another release reads no further than the records, so only what follows them may
 * change within a format. */
#include "plan/bundle.h"

#include "core/hash.h"
#include "core/status.h"
#include "plan/records.h"
#include "plan/reuse.h"

#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#define TITLE "warpknit bundle, format "

enum { FORMAT = 1, CHECKSUM_DIGITS = 16, RELEASE_BYTES = 128 };

/* Kernels point into it, so it stays until the device closes. */
typedef struct wk_bundle {
    struct wk_bundle *next;
    wk_text contents;
    char misfit[528]; /* why its kernels are of no use, or empty */
} bundle;

/* Builds with one version number may differ in their kernels. */
static const char *release_of(const wk_device *device, char release[RELEASE_BYTES])
{
    const char *digest = device->backend->kernel_digest;
    (void)snprintf(release, RELEASE_BYTES, "%s (kernels %.16s)", wk_version(), digest ? digest : "none");
    return release;
}

static const char *checksum_of(const char *bytes, size_t length, char digits[CHECKSUM_DIGITS + 1])
{
    (void)snprintf(digits, CHECKSUM_DIGITS + 1, "%016" PRIx64, wk_hash(0, bytes, length));
    return digits;
}

/* ---- Writing ---- */

static void put_text(wk_text *contents, const char *text)
{
    wk_text_add(contents, text, strlen(text) + 1);
}

static void put_number(wk_text *contents, int64_t number)
{
    wk_text_print(contents, "%" PRId64 "%c", number, '\0');
}

static void put_record(void *contents, const char *problem, const char *choice)
{
    put_text(contents, problem);
    put_text(contents, choice);
}

static void put_choice(void *contents, const wk_config *pins)
{
    char choice[WK_CONFIG_TEXT_BYTES];
    wk_config_text(pins, choice);
    put_text(contents, choice);
}

static void put_kernel(void *contents, const wk_kernel_spec *spec, const wk_kernel_image *image)
{
    put_text(contents, spec->name);
    put_number(contents, spec->compute_capability);
    put_text(contents, spec->expression ? spec->expression : "");
    for (int i = 0; i < WK_MAX_DEFINES && spec->defines[i].name; i++) {
        put_text(contents, spec->defines[i].name);
        put_number(contents, spec->defines[i].value);
    }
    put_text(contents, "");
    put_number(contents, image->compiler);
    put_number(contents, (int64_t)image->length);
    wk_text_add(contents, image->bytes, image->length);
}

wk_status wk_bundle_write(wk_device *device, wk_text *contents)
{
    char release[RELEASE_BYTES], checksum[CHECKSUM_DIGITS + 1];
    wk_text_print(contents, TITLE "%d\n", FORMAT);
    put_text(contents, release_of(device, release));
    put_number(contents, device->info.compute_capability);
    put_number(contents, device->info.processors);
    wk_records_visit_held(device, put_record, contents);
    put_text(contents, "");
    wk_reuse_visit(device, put_choice, contents);
    put_text(contents, "");
    if (device->backend->visit_kernels)
        WK_TRY(device->backend->visit_kernels(device, put_kernel, contents));
    put_text(contents, "");
    if (!contents->out_of_memory)
        wk_text_add(contents, checksum_of(contents->bytes, contents->length, checksum), CHECKSUM_DIGITS);
    return contents->out_of_memory ? wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a bundle") : WK_OK;
}

/* ---- Reading ---- */

/* Once it has failed it gives empty fields, which end every list. */
typedef struct {
    const char *next, *end;
    bool failed;
    bool applies; /* or else it only checks */
} reader;

static const char *take_text(reader *r)
{
    const char *text = r->next, *zero = memchr(text, '\0', (size_t)(r->end - text));
    r->failed |= !zero;
    if (r->failed)
        return "";
    r->next = zero + 1;
    return text;
}

static int take_number(reader *r)
{
    char *end = NULL;
    const char *text = take_text(r);
    const long number = strtol(text, &end, 10);
    r->failed |= end == text || *end || number < INT_MIN || number > INT_MAX;
    return r->failed ? 0 : (int)number;
}

static wk_status take_records(reader *r, wk_device *device, bool are_for_device)
{
    for (const char *problem = take_text(r); *problem; problem = take_text(r)) {
        const char *choice = take_text(r);
        r->failed |= !*choice || strlen(choice) >= WK_CONFIG_TEXT_BYTES;
        if (r->applies && are_for_device && !wk_records_hold(device, problem, choice, WK_BUNDLED_RECORD))
            return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a bundle's records");
    }
    return WK_OK;
}

static void take_choices(reader *r, wk_device *device)
{
    for (const char *choice = take_text(r); *choice; choice = take_text(r)) {
        wk_config pins;
        if (r->applies && wk_parse_choice(choice, &pins))
            wk_reuse_remember(device, &pins);
    }
}

static wk_kernel_spec take_spec(reader *r, const char *name)
{
    wk_kernel_spec spec = {.name = name, .compute_capability = take_number(r)};
    const char *expression = take_text(r);
    spec.expression = *expression ? expression : NULL;
    int count = 0;
    for (const char *constant = take_text(r); *constant; constant = take_text(r)) {
        r->failed |= count == WK_MAX_DEFINES;
        if (!r->failed)
            spec.defines[count++] = (wk_define){constant, take_number(r)};
    }
    return spec;
}

static wk_kernel_image take_image(reader *r)
{
    const int compiler = take_number(r), length = take_number(r);
    r->failed |= length <= 0 || length > r->end - r->next;
    const wk_kernel_image image = {r->next, r->failed ? 0 : (size_t)length, compiler};
    r->next += image.length;
    return image;
}

static wk_status take_kernels(reader *r, wk_device *device)
{
    for (const char *name = take_text(r); *name; name = take_text(r)) {
        const wk_kernel_spec spec = take_spec(r, name);
        const wk_kernel_image image = take_image(r);
        if (r->applies && device->backend->adopt_kernel)
            WK_TRY(device->backend->adopt_kernel(device, &spec, &image));
    }
    return WK_OK;
}

/* WK_ERR_UNSUPPORTED says why the kernels are of no use. A record times one size of one architecture. */
static wk_status take_all(reader *r, wk_device *device)
{
    char own[RELEASE_BYTES];
    const char *release = take_text(r);
    const int capability = take_number(r), processors = take_number(r);
    const wk_device_info *info = &device->info;
    WK_TRY(take_records(r, device, capability == info->compute_capability && processors == info->processors));
    if (capability == 0 && info->is_gpu)
        return wk_fail(WK_ERR_UNSUPPORTED, "it is for the CPU");
    if (capability != info->compute_capability)
        return wk_fail(WK_ERR_UNSUPPORTED, "its kernels are for sm_%d, and %s is sm_%d", capability,
                       info->name, info->compute_capability);
    if (strcmp(release, release_of(device, own)) != 0)
        return wk_fail(WK_ERR_UNSUPPORTED, "its kernels are of warpknit %.100s, and this is %s", release,
                       own);
    take_choices(r, device);
    return take_kernels(r, device);
}

static wk_status check(wk_device *device, const char *name, const wk_text *contents, reader *r)
{
    char checksum[CHECKSUM_DIGITS + 1], *title_end = NULL;
    if (contents->length < strlen(TITLE) || memcmp(contents->bytes, TITLE, strlen(TITLE)) != 0)
        return wk_fail(WK_ERR_INVALID, "%s is no bundle: it does not start with \"" TITLE "N\"", name);
    const long format = strtol(contents->bytes + strlen(TITLE), &title_end, 10);
    if (format > FORMAT)
        return wk_fail(WK_ERR_INVALID, "%s is a bundle of format %ld, and this release reads format %d", name,
                       format, FORMAT);

    *r = (reader){.next = title_end + 1, .end = contents->bytes + contents->length - CHECKSUM_DIGITS};
    if (format != FORMAT || r->end < r->next ||
        strcmp(r->end, checksum_of(contents->bytes, (size_t)(r->end - contents->bytes), checksum)) != 0)
        return wk_fail(WK_ERR_INVALID,
                       "%s is a truncated or altered bundle: its checksum is wrong; copy or export it again",
                       name);
    reader rehearsal = *r;
    (void)take_all(&rehearsal, device);
    return rehearsal.failed ? wk_fail(WK_ERR_INVALID, "%s is a malformed bundle; export it again", name)
                            : WK_OK;
}

wk_status wk_bundle_read(wk_device *device, const char *name, wk_text contents)
{
    reader r;
    bundle *added = contents.out_of_memory ? NULL : malloc(sizeof *added);
    wk_status status = WK_ERR_OUT_OF_MEMORY;
    if (added)
        status = check(device, name, &contents, &r);
    else
        wk_set_error("no host memory for a bundle");
    if (status != WK_OK) {
        wk_text_free(&contents);
        free(added);
        return status;
    }

    r.applies = true;
    status = take_all(&r, device);
    *added = (bundle){.next = device->bundles, .contents = contents};
    if (status == WK_ERR_UNSUPPORTED)
        (void)snprintf(added->misfit, sizeof added->misfit, "%.200s does not serve: %.300s", name,
                       wk_last_error());
    while (!atomic_compare_exchange_weak(&device->bundles, &added->next, added))
        continue;
    return status == WK_ERR_UNSUPPORTED ? WK_OK : status;
}

const char *wk_bundle_misfit(const wk_device *device)
{
    for (const bundle *each = device->bundles; each; each = each->next)
        if (each->misfit[0])
            return each->misfit;
    return NULL;
}

void wk_bundle_forget_all(wk_device *device)
{
    for (bundle *each = device->bundles, *next = NULL; each; each = next) {
        next = each->next;
        wk_text_free(&each->contents);
        free(each);
    }
}
