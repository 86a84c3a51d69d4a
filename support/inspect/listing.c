#include "inspect/listing.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Machine code ---------------------------------------------------------------------------------- */

/* -1 if the key is missing or has no number, as the stack of a recursive function has none. */
static int64_t resource(const char *line, const char *key)
{
    const char *at = strstr(line, key);
    if (!at || !isdigit((unsigned char)at[strlen(key)]))
        return -1;
    const long long value = strtoll(at + strlen(key), NULL, 10);
    return value <= UINT32_MAX ? value : -1;
}

static void read_resources(device_function *f, const char *line)
{
    const int64_t stack = resource(line, "STACK:"), local = resource(line, "LOCAL:");
    f->registers = resource(line, "REG:");
    f->shared_bytes = resource(line, "SHARED:");
    f->spill_bytes = stack < 0 || local < 0 ? -1 : stack + local;
}

/* `text` follows the address: a predicate or none, the name, and the operands. */
static bool read_instruction(device_function *f, const char *text)
{
    text = after_blanks(text + (*after_blanks(text) == '{' ? strcspn(text, "{") + 1 : 0));
    if (after_prefix(text, "@!PT ") || after_prefix(text, "@!UPT ")) /* padding, which never runs */
        return true;
    if (*text == '@')
        text = after_blanks(text + strcspn(text, " "));
    char name[sizeof f->matrix.entries->name];
    const size_t length = strcspn(text, " ;"), kept = length < sizeof name ? length : sizeof name - 1;
    memcpy(name, text, kept);
    name[kept] = '\0';

    f->has_code = true;
    f->lookalikes += is_matrix_lookalike(name);
    if (f->spill_bytes == 0 && (after_prefix(name, "STL") || after_prefix(name, "LDL")))
        f->spill_bytes = -1; /* separately compiled code has no figure until it is linked */
    f->calls_blindly |= after_prefix(name, "CALL.ABS") || strcmp(name, "JCAL") == 0;
    /* An empty group of wgmma is committed with an HGMMA that has no operands. */
    const bool is_empty = after_prefix(after_blanks(text + length), "RZ, gdesc[URZ]");
    return !is_matrix_instruction(name) || is_empty || tally_add(&f->matrix, name, 1);
}

/* Such as "STT_FUNC  STB_GLOBAL STO_ENTRY  U name", where the U marks one that is defined elsewhere. */
static bool read_symbol(code_module *m, const char *text)
{
    const char *binding = after_blanks(text), *kind = after_blanks(binding + strcspn(binding, " "));
    const char *name = after_blanks(kind + strcspn(kind, " ")), *undefined = after_prefix(name, "U ");
    name = undefined ? undefined : name;
    const bool is_kernel = after_prefix(kind, "STO_ENTRY");
    if (!is_kernel && !undefined) /* it is known by its code, or is part of a kernel's */
        return true;
    device_function *f = module_select(m, name, strlen(name));
    if (f)
        f->is_kernel = is_kernel;
    return f != NULL;
}

/* False if memory ran out. */
static bool read_machine_code(code_module *m, const char *line)
{
    device_function *f = module_current(m);
    const char *text = after_blanks(line), *rest = after_prefix(text, "/*");
    if (rest) {
        rest = after_prefix(rest + strspn(rest, "0123456789abcdef"), "*/");
        return !rest || !f || read_instruction(f, rest);
    }
    rest = after_prefix(text, "Function : ");
    if (rest)
        return module_select(m, rest, strlen(rest)) != NULL;
    rest = after_prefix(text, "Function ");
    if (rest && *rest)
        return module_select(m, rest, strlen(rest) - 1) != NULL; /* less its colon */
    rest = after_prefix(text, "STT_FUNC ");
    if (rest)
        return read_symbol(m, rest);
    if (after_prefix(text, "STT_") && strstr(text, " STO_RESERVED_SHARED ")) /* in linked code, from sm_90 */
        m->reserved_shared_bytes = 1024;
    rest = after_prefix(text, "code for ");
    if (rest)
        snprintf(m->arch.text, sizeof m->arch.text, "%s", rest);
    else if (f && after_prefix(text, "REG:"))
        read_resources(f, text);
    return true;
}

/* ---- Modules --------------------------------------------------------------------------------------- */

static bool end_module(listing_reader *r, trouble *t)
{
    return r->part == LISTING_PTX ? ptx_end(&r->ptx, t) : module_end(&r->module, t);
}

bool listing_line(void *context, char *line, trouble *t)
{
    listing_reader *r = context;
    /* A cubin in an archive has no heading of its own, so a member's name ends a module too. */
    if (after_prefix(line, "Fatbin ") || after_prefix(line, "member ")) {
        const bool well = end_module(r, t);
        r->part = after_prefix(line, "Fatbin ptx") ? LISTING_PTX_HEADING : LISTING_MACHINE_CODE;
        return well;
    }
    if (r->part == LISTING_PTX_HEADING && after_prefix(after_blanks(line), ".version")) {
        r->part = LISTING_PTX;
        r->ptx = (ptx_reader){.module = &r->module};
    }
    if (r->part == LISTING_PTX)
        return ptx_line(&r->ptx, line, t);
    return r->part == LISTING_PTX_HEADING || read_machine_code(&r->module, line) || give_up_for_memory(t);
}

bool listing_finish(listing_reader *reader, bool went_well, trouble *t)
{
    went_well = went_well && end_module(reader, t);
    module_clear(&reader->module);
    return went_well;
}

bool listing_parse(const uint8_t *bytes, size_t size, function_sink sink, trouble *t)
{
    listing_reader reader = {.module.sink = sink};
    return listing_finish(&reader, lines_of_bytes(bytes, size, listing_line, &reader, t), t);
}
