#include "inspect/module.h"

#include "inspect/lines.h"
#include "inspect/list.h"

static device_function *find(const code_module *m, const char *symbol, size_t length)
{
    /* Tools list functions in one order each time, so the search starts after the last one found. */
    for (size_t i = 0; i < m->count; i++) {
        device_function *f = &m->functions[(m->current + i) % m->count];
        if (strncmp(f->symbol, symbol, length) == 0 && !f->symbol[length])
            return f;
    }
    return NULL;
}

device_function *module_select(code_module *m, const char *symbol, size_t length)
{
    device_function *f = find(m, symbol, length);
    if (!f) {
        device_function *functions = list_grow(m->functions, m->count, sizeof *functions);
        if (!functions)
            return NULL;
        m->functions = functions;
        f = &functions[m->count];
        *f = (device_function){strndup(symbol, length), .registers = -1, .shared_bytes = -1,
                               .spill_bytes = -1};
        if (!f->symbol)
            return NULL;
        m->count++;
    }
    m->current = (size_t)(f - m->functions) + 1;
    return f;
}

device_function *module_current(code_module *m)
{
    return m->current ? &m->functions[m->current - 1] : NULL;
}

bool module_add_callee(device_function *caller, const char *symbol)
{
    for (size_t i = 0; i < caller->callee_count; i++)
        if (strcmp(caller->callees[i], symbol) == 0)
            return true;
    char **callees = (char **)list_grow((void *)caller->callees, caller->callee_count, sizeof *callees);
    if (!callees)
        return false;
    caller->callees = callees;
    callees[caller->callee_count] = strdup(symbol);
    return callees[caller->callee_count++] != NULL;
}

/* ---- Judging --------------------------------------------------------------------------------------- */

/* Functions that the driver or the device runtime supplies. None multiplies matrices. */
static bool is_supplied(const char *symbol)
{
    return strcmp(symbol, "vprintf") == 0 || strcmp(symbol, "malloc") == 0 || strcmp(symbol, "free") == 0 ||
           strcmp(symbol, "__assertfail") == 0 || after_prefix(symbol, "__cuda") ||
           after_prefix(symbol, "cuda") || after_prefix(symbol, "cnp");
}

/* Whether a call to this function, which is no kernel, might lead to matrix work. */
static bool might_multiply(const device_function *f)
{
    return f->has_code ? f->matrix.count > 0 : !is_supplied(f->symbol);
}

typedef struct {
    const code_module *module;
    bool blind_calls_matter;
    size_t *reached; /* the functions that one kernel can get to, itself first */
    size_t *seen_by; /* for each function, one past the last kernel that reached it */
} call_search;

/* Fills in the kernel's verdict, and its instructions together with those of all that it calls by name. */
static bool judge_kernel(const call_search *s, size_t kernel, device_function *result)
{
    const code_module *m = s->module;
    bool in_doubt = false;
    size_t count = 0;
    s->reached[count++] = kernel;
    s->seen_by[kernel] = kernel + 1;
    for (size_t next = 0; next < count; next++) {
        const device_function *f = &m->functions[s->reached[next]];
        if (!tally_add_all(&result->matrix, &f->matrix))
            return false;
        in_doubt |= f->calls_blindly ? s->blind_calls_matter : !f->has_code && might_multiply(f);
        for (size_t i = 0; i < f->callee_count; i++) {
            const device_function *callee = find(m, f->callees[i], strlen(f->callees[i]));
            const size_t index = callee ? (size_t)(callee - m->functions) : kernel;
            in_doubt |= !callee && s->blind_calls_matter; /* the name is a register's */
            if (s->seen_by[index] != kernel + 1) {
                s->seen_by[index] = kernel + 1;
                s->reached[count++] = index;
            }
        }
    }
    result->tensor_cores = in_doubt ? ANSWER_UNKNOWN : ANSWER_NO;
    if (result->matrix.count > 0)
        result->tensor_cores = ANSWER_YES;
    return true;
}

static bool report_functions(const call_search *s, trouble *t)
{
    const code_module *m = s->module;
    bool well = true;
    for (size_t i = 0; well && i < m->count; i++) {
        device_function result = m->functions[i];
        if (!result.is_kernel || !result.has_code)
            continue;
        result.arch = m->arch;
        if (result.shared_bytes >= m->reserved_shared_bytes)
            result.shared_bytes -= m->reserved_shared_bytes;
        result.matrix = (tally){0};
        well =
            judge_kernel(s, i, &result) ? m->sink.take(m->sink.context, &result, t) : give_up_for_memory(t);
        tally_release(&result.matrix);
    }
    for (size_t i = 0; well && i < m->count; i++) {
        device_function result = m->functions[i];
        if (s->seen_by[i] || result.matrix.count == 0)
            continue;
        result.arch = m->arch;
        result.tensor_cores = ANSWER_YES;
        result.registers = -1; /* they are counted with its caller's */
        well = m->sink.take(m->sink.context, &result, t);
    }
    return well;
}

bool module_end(code_module *m, trouble *t)
{
    size_t *indices = calloc(2 * m->count + 1, sizeof *indices);
    if (!indices)
        return give_up_for_memory(t);
    call_search search = {m, .reached = indices, .seen_by = indices + m->count};
    for (size_t i = 0; i < m->count; i++)
        search.blind_calls_matter |= !m->functions[i].is_kernel && might_multiply(&m->functions[i]);
    const bool well = report_functions(&search, t);
    free(indices);
    module_clear(m);
    return well;
}

void module_clear(code_module *m)
{
    for (size_t i = 0; i < m->count; i++) {
        device_function *f = &m->functions[i];
        for (size_t j = 0; j < f->callee_count; j++)
            free(f->callees[j]);
        free((void *)f->callees);
        free(f->symbol);
        tally_release(&f->matrix);
    }
    free(m->functions);
    *m = (code_module){.sink = m->sink};
}
