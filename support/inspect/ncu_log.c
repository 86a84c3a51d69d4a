#include "inspect/ncu_log.h"

#include "inspect/list.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

/* The columns that are not counters. */
enum { IGNORED = -1, ID = COUNTER_COUNT, SYMBOL, GRID, BLOCK, DEVICE, CAPABILITY, MODEL, BY_WARP, BY_THREAD };
enum { COLUMN_KINDS = BY_THREAD + 1 };

static const char *const headings[COLUMN_KINDS] = {
    [ID] = "ID",
    [SYMBOL] = "Kernel Name",
    [GRID] = "Grid Size",
    [BLOCK] = "Block Size",
    [DEVICE] = "Device",
    [CAPABILITY] = "CC",
    [MODEL] = METRIC_MODEL,
    [BY_WARP] = METRIC_WARP_INSTRUCTIONS,
    [BY_THREAD] = METRIC_THREAD_INSTRUCTIONS,
};

/* ---- Fields ---------------------------------------------------------------------------------------- */

/* Cuts the next field out of a row, in which ncu quotes them all. NULL if there is no whole one. */
static char *next_field(char **rest)
{
    if (**rest != '"')
        return NULL;
    char *field = *rest + 1, *to = field;
    for (char *at = field; *at; at++) {
        if (*at == '"' && *++at != '"') {
            *rest = at + (*at == ',');
            *to = '\0';
            return field;
        }
        *to++ = *at;
    }
    return NULL;
}

/* ncu writes numbers in the user's locale, and is asked for two decimals in all of them. So a last mark with
 * three digits after it is between thousands. NAN for "n/a" and the like. */
static double read_number(const char *text)
{
    double digits = 0;
    int count = 0, since_mark = -1;
    for (; *text && !strchr("(;)", *text); text++)
        if (isdigit((unsigned char)*text)) {
            digits = 10 * digits + (*text - '0');
            count++;
            since_mark += since_mark >= 0;
        } else if (*text == '.' || *text == ',') {
            since_mark = 0;
        } else if (isalpha((unsigned char)*text) || *text == '-') {
            return NAN;
        }
    if (count == 0 || count > 30)
        return NAN;
    return since_mark > 0 && since_mark != 3 ? digits / pow(10, since_mark) : digits;
}

static int64_t as_count(double number)
{
    return number > 0 ? (int64_t)fmin(number, 0x1p62) : 0;
}

/* "(32, 8, 1)" becomes "32x8x1". */
static void read_extent(const char *text, char *extent, size_t size)
{
    size_t length = 0;
    for (; text && *text && length + 1 < size; text++)
        if (isdigit((unsigned char)*text))
            extent[length++] = *text;
        else if (text[0] == ',' && text[1] == ' ')
            extent[length++] = 'x';
    extent[length] = '\0';
}

/* Tallies the names that `wanted` accepts in "96 (HMMA.16816.F32: 64; EXIT: 32)". */
static bool read_instructions(const char *text, bool (*wanted)(const char *), tally *instructions)
{
    for (const char *at = text ? strchr(text, '(') : NULL; at; at = strchr(at, ';')) {
        at = after_blanks(at + 1);
        const size_t length = strcspn(at, ":;");
        tally_entry entry = {.count = at[length] == ':' ? as_count(read_number(at + length + 1)) : 0};
        snprintf(entry.name, sizeof entry.name, "%.*s", (int)length, at);
        if (entry.count > 0 && wanted(entry.name) && !tally_add(instructions, entry.name, entry.count))
            return false;
    }
    return true;
}

/* A warp "executes" an instruction even if its predicate is false in every thread. Those are left out. */
static bool read_executed(const char *by_warp, const char *by_thread, readings *r)
{
    tally issued = {0}, effective = {0}, lookalikes = {0};
    bool well = read_instructions(by_warp, is_matrix_instruction, &issued) &&
                read_instructions(by_thread, is_matrix_instruction, &effective) &&
                read_instructions(by_warp, is_matrix_lookalike, &lookalikes);
    const bool knows_predicates = by_thread && strchr(by_thread, ':');
    for (size_t i = 0; well && i < issued.count; i++)
        if (!knows_predicates || tally_count(&effective, issued.entries[i].name) > 0)
            well = tally_add(&r->matrix, issued.entries[i].name, issued.entries[i].count);
    r->has_instructions = by_warp && strchr(by_warp, ':');
    r->lookalikes = tally_total(&lookalikes);
    tally_release(&issued);
    tally_release(&effective);
    tally_release(&lookalikes);
    return well;
}

/* ---- Launches -------------------------------------------------------------------------------------- */

static bool add_readings(readings *sum, const readings *more)
{
    const double share = more->values[NANOSECONDS] / (sum->values[NANOSECONDS] + more->values[NANOSECONDS]);
    for (int i = 0; i < FIRST_LEVEL; i++)
        sum->values[i] += more->values[i];
    for (int i = FIRST_LEVEL; i < COUNTER_COUNT; i++)
        sum->values[i] += share * (more->values[i] - sum->values[i]);
    sum->has_instructions &= more->has_instructions;
    sum->lookalikes = as_count((double)sum->lookalikes + (double)more->lookalikes);
    return tally_add_all(&sum->matrix, &more->matrix);
}

static bool is_same_kernel(const kernel_profile *a, const kernel_profile *b)
{
    return strcmp(a->grid, b->grid) == 0 && strcmp(a->block, b->block) == 0 &&
           strcmp(a->device, b->device) == 0 && strcmp(a->symbol, b->symbol) == 0;
}

static bool add_launch(profile *p, const kernel_profile *launch)
{
    for (size_t i = 0; i < p->count; i++)
        if (is_same_kernel(&p->kernels[i], launch)) {
            p->kernels[i].launches++;
            return add_readings(&p->kernels[i].sum, &launch->sum);
        }
    kernel_profile *kernels = list_grow(p->kernels, p->count, sizeof *kernels);
    if (!kernels)
        return false;
    p->kernels = kernels;
    kernel_profile *added = &kernels[p->count];
    *added = *launch;
    added->sum.matrix = (tally){0};
    added->symbol = strdup(launch->symbol);
    p->count += added->symbol != NULL;
    return added->symbol && tally_add_all(&added->sum.matrix, &launch->sum.matrix);
}

static bool read_row(profile *p, char *rest, trouble *t)
{
    kernel_profile launch = {.launches = 1};
    for (int i = 0; i < COUNTER_COUNT; i++)
        launch.sum.values[i] = NAN;
    char *fields[COLUMN_KINDS] = {0};
    size_t count = 0;
    for (char *field; count < p->column_count && (field = next_field(&rest)); count++) {
        const int column = p->columns[count];
        if (column >= COUNTER_COUNT)
            fields[column] = field;
        else if (column != IGNORED)
            launch.sum.values[column] = fmax(launch.sum.values[column], read_number(field));
    }
    if (count < p->column_count || *rest || !fields[ID] || !fields[SYMBOL])
        return give_up(t, TROUBLE_FAILURE, "a row of ncu's table does not match its heading");
    if (!*fields[ID]) /* the row of units */
        return true;

    launch.symbol = fields[SYMBOL];
    read_extent(fields[GRID], launch.grid, sizeof launch.grid);
    read_extent(fields[BLOCK], launch.block, sizeof launch.block);
    snprintf(launch.device, sizeof launch.device, "cuda:%s", fields[DEVICE] ? fields[DEVICE] : "0");
    snprintf(launch.model, sizeof launch.model, "%s", fields[MODEL] ? fields[MODEL] : "");
    const double capability = fields[CAPABILITY] ? read_number(fields[CAPABILITY]) : 0;
    launch.compute_capability = capability < 100 ? (int)lround(10 * capability) : 0;
    const bool well =
        read_executed(fields[BY_WARP], fields[BY_THREAD], &launch.sum) && add_launch(p, &launch);
    tally_release(&launch.sum.matrix);
    return well || give_up_for_memory(t);
}

/* ---- The log --------------------------------------------------------------------------------------- */

static int column_of(const char *heading)
{
    for (int column = ID; column < COLUMN_KINDS; column++)
        if (strcmp(heading, headings[column]) == 0)
            return column;
    return counter_of(heading);
}

static bool read_heading(profile *p, char *rest, trouble *t)
{
    p->column_count = 0;
    for (const char *field; (field = next_field(&rest));) {
        int *columns = list_grow(p->columns, p->column_count, sizeof *columns);
        if (!columns)
            return give_up_for_memory(t);
        p->columns = columns;
        columns[p->column_count++] = column_of(field);
    }
    return true;
}

static void keep_message(char *messages, size_t size, const char *message)
{
    const size_t used = strlen(messages);
    if (message && !strstr(messages, message))
        snprintf(messages + used, size - used, "%s\n", message);
}

bool ncu_printed_line(void *context, char *line, trouble *t)
{
    (void)t;
    profile *p = context;
    keep_message(p->errors, sizeof p->errors, after_prefix(line, "==ERROR== "));
    return true;
}

bool ncu_log_line(void *context, char *line, trouble *t)
{
    profile *p = context;
    if (after_prefix(line, "\"ID\","))
        return read_heading(p, line, t);
    if (*line == '"' && p->column_count > 0)
        return read_row(p, line, t);
    if (!strstr(line, "unmodified GPU clocks")) /* as was asked */
        keep_message(p->warnings, sizeof p->warnings, after_prefix(line, "==WARNING== "));
    return ncu_printed_line(p, line, t);
}

bool ncu_log_parse(const uint8_t *bytes, size_t size, profile *p, trouble *t)
{
    return lines_of_bytes(bytes, size, ncu_log_line, p, t);
}

void profile_release(profile *p)
{
    for (size_t i = 0; i < p->count; i++) {
        free(p->kernels[i].symbol);
        tally_release(&p->kernels[i].sum.matrix);
    }
    free(p->kernels);
    free(p->columns);
    *p = (profile){0};
}
