#include "inspect/matrix.h"

#include "inspect/lines.h"
#include "inspect/list.h"

#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* In machine code the opcode is what precedes the first dot. All that multiply matrices end in MMA: HMMA,
 * IMMA, BMMA, DMMA, QMMA, OMMA, Hopper's HGMMA to QGMMA, and Blackwell's UTCHMMA to UTCOMMA. */
bool is_matrix_instruction(const char *name)
{
    const size_t opcode = strcspn(name, ".");
    return opcode > 3 && strncmp(name + opcode - 3, "MMA", 3) == 0;
}

bool is_ptx_matrix_instruction(const char *name)
{
    return after_prefix(name, "mma.") || after_prefix(name, "wmma.mma.") ||
           after_prefix(name, "wgmma.mma_async.") || after_prefix(name, "tcgen05.mma.");
}

bool is_matrix_lookalike(const char *name)
{
    return after_prefix(name, "HFMA2.") && strstr(name, ".MMA");
}

/* ---- Tallies --------------------------------------------------------------------------------------- */

static tally_entry *find(const tally *t, const char *name)
{
    for (size_t i = 0; i < t->count; i++)
        if (strncmp(t->entries[i].name, name, sizeof t->entries[i].name - 1) == 0)
            return &t->entries[i];
    return NULL;
}

static int64_t saturated_sum(int64_t a, int64_t b)
{
    return a > INT64_MAX - b ? INT64_MAX : a + b;
}

bool tally_add(tally *t, const char *name, int64_t count)
{
    tally_entry *entry = find(t, name);
    if (!entry) {
        tally_entry *entries = list_grow(t->entries, t->count, sizeof *entries);
        if (!entries)
            return false;
        t->entries = entries;
        entry = &entries[t->count++];
        snprintf(entry->name, sizeof entry->name, "%s", name);
    }
    entry->count = saturated_sum(entry->count, count);
    return true;
}

bool tally_add_all(tally *t, const tally *more)
{
    for (size_t i = 0; i < more->count; i++)
        if (!tally_add(t, more->entries[i].name, more->entries[i].count))
            return false;
    return true;
}

int64_t tally_count(const tally *t, const char *name)
{
    const tally_entry *entry = find(t, name);
    return entry ? entry->count : 0;
}

int64_t tally_total(const tally *t)
{
    int64_t total = 0;
    for (size_t i = 0; i < t->count; i++)
        total = saturated_sum(total, t->entries[i].count);
    return total;
}

void tally_release(tally *t)
{
    free(t->entries);
    *t = (tally){0};
}

/* ---- Types ----------------------------------------------------------------------------------------- */

/* Those that only an operand can have. f16 is not among them, since a sum can be f16 too. */
static const char *const operand_types[] = {"bf16", "tf32", "f64", "e4m3", "e5m2", "e3m2", "e2m3",
                                            "e2m1", "s8",   "u8",  "s4",   "u4",   "b1"};

/* For a name that has none of them. Blackwell's instructions read the exact type from a descriptor. */
static const struct {
    const char *word, *type;
} implied_types[] = {
    {"DMMA", "f64"},
    {"BMMA", "b1"},
    {"BGMMA", "b1"},
    {"UTCHMMA", "f16/bf16/tf32"},
    {"UTCIMMA", "s8/u8"},
    {"UTCQMMA", "fp8/fp6/fp4"},
    {"UTCOMMA", "fp4"},
    {"kind::f16", "f16/bf16"},
    {"kind::tf32", "tf32"},
    {"kind::i8", "s8/u8"},
    {"kind::f8f6f4", "fp8/fp6/fp4"},
    {"kind::mxf8f6f4", "fp8/fp6/fp4"},
    {"kind::mxf4", "fp4"},
    {"kind::mxf4nvf4", "fp4"},
    {"HMMA", "f16"},
    {"HGMMA", "f16"},
    {"mma", "f16"},
    {"wgmma", "f16"},
};

static bool has_word(const char *text, const char *separator, const char *word)
{
    for (size_t length = 0; *text; text += length + (text[length] != '\0')) {
        length = strcspn(text, separator);
        if (length == strlen(word) && strncasecmp(text, word, length) == 0)
            return true;
    }
    return false;
}

static void add_type(type_names *names, const char *type)
{
    const size_t used = strlen(names->text);
    if (!has_word(names->text, " ", type))
        snprintf(names->text + used, sizeof names->text - used, "%s%s", used ? " " : "", type);
}

static void add_types_of(type_names *names, const char *instruction)
{
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(operand_types); i++)
        if (has_word(instruction, ".", operand_types[i])) {
            add_type(names, operand_types[i]);
            found = true;
        }
    for (size_t i = 0; !found && i < COUNT_OF(implied_types); i++)
        if (has_word(instruction, ".", implied_types[i].word)) {
            add_type(names, implied_types[i].type);
            found = true;
        }
}

type_names matrix_types(const tally *instructions)
{
    type_names names = {""};
    for (size_t i = 0; i < instructions->count; i++)
        add_types_of(&names, instructions->entries[i].name);
    return names;
}
