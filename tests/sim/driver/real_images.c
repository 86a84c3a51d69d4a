/* What the driver would say of the kernels in a real cubin or in real PTX. */
#include "driver/images.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Cubins ---------------------------------------------------------------------------------------- */

enum { MAX_THREADS = 0x05, REQUIRED_THREADS = 0x10, STACK_BYTES = 0x12, PARAMETER = 0x17, REGISTERS = 0x2F };

typedef struct {
    u8 format, attribute;
    u16 payload_bytes;
    u32 words[3];
} record;

static const record *next_record(const record *r)
{
    enum { WITH_PAYLOAD = 4 };
    return (const record *)((const u8 *)r->words + (r->format == WITH_PAYLOAD ? r->payload_bytes : 0));
}

static void read_records(const sim_image *image, const char *section, u32 symbol, sim_traits *traits)
{
    size_t bytes;
    const u8 *start = sim_section(image, section, &bytes);
    for (const record *r = (const record *)start; start && (const u8 *)r < start + bytes;
         r = next_record(r)) {
        if (r->attribute == REGISTERS && r->words[0] == symbol)
            traits->registers = (int)r->words[1];
        else if (r->attribute == STACK_BYTES && r->words[0] == symbol)
            traits->local_bytes = (int)r->words[1];
        else if (r->attribute == MAX_THREADS || r->attribute == REQUIRED_THREADS)
            traits->max_threads = (int)(r->words[0] * r->words[1] * r->words[2]);
        else if (r->attribute == PARAMETER && traits->parameter_count++ < SIM_MAX_PARAMETERS)
            traits->parameter_bytes[(u16)r->words[1] % SIM_MAX_PARAMETERS] = r->words[2] >> 18;
    }
}

static int cubin_target(const sim_image *image)
{
    return (int)(image->e_flags >> (image->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xFF);
}

static bool describe_in_cubin(const sim_image *image, int index, sim_traits *traits)
{
    enum { IS_ENTRY = 0x10, RESERVED_SHARED_BYTES = 1024 };
    size_t bytes, shared_bytes;
    const char *names = sim_section(image, ".strtab", &bytes);
    const Elf64_Sym *symbols = sim_section(image, ".symtab", &bytes);
    for (u32 i = 0; names && i < bytes / sizeof *symbols; i++) {
        if (ELF64_ST_TYPE(symbols[i].st_info) != STT_FUNC || !(symbols[i].st_other & IS_ENTRY) || index-- > 0)
            continue;
        char section[sizeof traits->name + 16];
        snprintf(traits->name, sizeof traits->name, "%s", names + symbols[i].st_name);
        snprintf(section, sizeof section, ".nv.info.%s", traits->name);
        read_records(image, ".nv.info", i, traits);
        read_records(image, section, i, traits);
        snprintf(section, sizeof section, ".nv.shared.%s", traits->name);
        sim_section(image, section, &shared_bytes);
        const bool counts_reserve = cubin_target(image) >= 90 && shared_bytes >= RESERVED_SHARED_BYTES;
        traits->static_shared_bytes = (int)shared_bytes - (counts_reserve ? RESERVED_SHARED_BYTES : 0);
        return true;
    }
    return false;
}

/* ---- PTX ------------------------------------------------------------------------------------------- */

/* Of a declaration such as ".param .align 8 .b8 name[24]". */
static unsigned parameter_bytes(const char *at)
{
    const char *end = at + strcspn(at, ",)"), *array = memchr(at, '[', (size_t)(end - at));
    unsigned long bits = 0;
    for (; at < end && bits == 0; at++)
        if (at[0] == '.' && strchr("bfsu", at[1]))
            bits = strtoul(at + 2, NULL, 10);
    return (unsigned)(bits / 8 * (array ? strtoul(array + 1, NULL, 10) : 1));
}

/* PTX has no registers until a real driver translates it. */
static bool describe_in_ptx(const char *at, int index, sim_traits *traits)
{
    static const char entry[] = ".entry ";
    for (; index >= 0; index--, at += strlen(entry)) {
        at = strstr(at, entry);
        if (!at)
            return false;
    }
    snprintf(traits->name, sizeof traits->name, "%.*s", (int)strcspn(at, "( \n"), at);
    const char *end = at + strcspn(at, "){");
    while ((at = strstr(at + 1, ".param ")) && at < end && traits->parameter_count < SIM_MAX_PARAMETERS)
        traits->parameter_bytes[traits->parameter_count++] = parameter_bytes(at);
    return true;
}

/* ---- Either ---------------------------------------------------------------------------------------- */

bool sim_describe_real(const sim_image *image, int index, sim_traits *traits)
{
    *traits = (sim_traits){.max_threads = SIM_MAX_THREADS};
    return sim_is_real_ptx(image) ? describe_in_ptx((const char *)image, index, traits)
                                  : describe_in_cubin(image, index, traits);
}

static bool runs_on(int target, int capability)
{
    return target / 10 == capability / 10 && target <= capability;
}

const void *sim_image_for_chip(const void *image, int capability)
{
    enum { CUBIN = 2 };
    typedef struct {
        u16 kind, version;
        u32 header_bytes;
        u64 bytes;
    } entry;
    if (strncmp(image, "\x50\xED\x55\xBA", 4) != 0)
        return !sim_is_image(image) || !sim_is_cubin(image) || runs_on(cubin_target(image), capability)
                   ? image
                   : NULL;

    const u8 *at = (const u8 *)image + sizeof(entry), *end = at + ((const entry *)image)->bytes;
    for (const entry *e; at < end; at += e->header_bytes + e->bytes) {
        e = (const entry *)at;
        const void *inside = at + e->header_bytes;
        if (e->kind == CUBIN && sim_is_image(inside) && runs_on(cubin_target(inside), capability))
            return inside;
    }
    return NULL;
}
