#include "inspect/ptx.h"

#include <ctype.h>
#include <stdio.h>

/* A name, a number, a directive, or an instruction with all its modifiers, such as .kind::f16. */
static size_t word_length(const char *text)
{
    const char *at = text;
    while (isalnum((unsigned char)*at) || (*at && strchr("_$%.", *at)) || after_prefix(at, "::"))
        at += *at == ':' ? 2 : 1;
    return (size_t)(at - text);
}

static bool take_word_in_body(ptx_reader *r, device_function *f, const char *word)
{
    if (r->awaited == PTX_CALLEE && r->parentheses == 0) { /* the results come first, in parentheses */
        r->awaited = PTX_ANYTHING;
        return module_add_callee(f, word);
    }
    if (strcmp(word, "call") == 0 || after_prefix(word, "call."))
        r->awaited = PTX_CALLEE;
    return !is_ptx_matrix_instruction(word) || tally_add(&f->matrix, word, 1);
}

/* False if memory ran out. */
static bool take_word(ptx_reader *r, const char *word)
{
    code_module *m = r->module;
    if (r->braces > 0)
        return !module_current(m) || take_word_in_body(r, module_current(m), word);

    if (r->awaited == PTX_TARGET) {
        if (after_prefix(word, "sm_"))
            snprintf(m->arch.text, sizeof m->arch.text, "compute_%s", word + strlen("sm_"));
        r->awaited = PTX_ANYTHING;
    } else if (strcmp(word, ".target") == 0) {
        r->awaited = PTX_TARGET;
    } else if (strcmp(word, ".entry") == 0) {
        r->awaited = PTX_KERNEL_NAME;
    } else if (strcmp(word, ".func") == 0) {
        r->awaited = PTX_FUNCTION_NAME;
    } else if ((r->awaited == PTX_KERNEL_NAME || r->awaited == PTX_FUNCTION_NAME) && r->parentheses == 0 &&
               *word != '.') {
        device_function *f = module_select(m, word, strlen(word));
        if (!f)
            return false;
        f->is_kernel = r->awaited == PTX_KERNEL_NAME;
        r->awaited = PTX_BODY;
    } else if (r->awaited == PTX_BODY && strcmp(word, ".pragma") == 0) {
        r->in_pragma = true;
    }
    return true;
}

static void take_mark(ptx_reader *r, char mark)
{
    r->parentheses += (mark == '(') - (mark == ')');
    if (mark == '{' && r->braces++ == 0) {
        device_function *f = module_current(r->module);
        if (f && r->awaited == PTX_BODY)
            f->has_code = true;
        else
            r->module->current = 0; /* a table or a debugging section */
        r->awaited = PTX_ANYTHING;
    } else if (mark == '}') {
        r->braces--;
    } else if (mark == ';') {
        r->awaited = r->in_pragma ? PTX_BODY : PTX_ANYTHING;
        r->in_pragma = false;
    }
}

/* Steps over a comment or a string, if one is at `at`. */
static char *skip_inert(ptx_reader *r, char *at)
{
    if (r->in_comment || after_prefix(at, "/*")) {
        char *end = strstr(r->in_comment ? at : at + 2, "*/");
        r->in_comment = !end;
        return end ? end + 2 : at + strlen(at);
    }
    if (after_prefix(at, "//"))
        return at + strlen(at);
    if (*at != '"')
        return at;
    char *end = strchrnul(at + 1, '"');
    return *end ? end + 1 : end;
}

bool ptx_line(void *context, char *line, trouble *t)
{
    ptx_reader *r = context;
    for (char *at = line, *next = NULL; *at; at = next) {
        next = skip_inert(r, at);
        if (next != at)
            continue;
        next = at + word_length(at);
        if (next == at) {
            take_mark(r, *next++);
            continue;
        }
        const char following = *next;
        *next = '\0';
        if (!take_word(r, at))
            return give_up_for_memory(t);
        *next = following;
    }
    return true;
}

bool ptx_end(ptx_reader *r, trouble *t)
{
    if (!*r->module->arch.text)
        return give_up(t, TROUBLE_INPUT, "it is not PTX, since it has no .target");
    if (r->braces != 0 || r->parentheses != 0 || r->in_comment || r->awaited != PTX_ANYTHING)
        return give_up(t, TROUBLE_INPUT, "the PTX is cut short, or its brackets do not match");
    *r = (ptx_reader){.module = r->module};
    return module_end(r->module, t);
}

bool ptx_parse(const uint8_t *bytes, size_t size, function_sink sink, trouble *t)
{
    code_module module = {.sink = sink};
    ptx_reader reader = {.module = &module};
    const bool well = lines_of_bytes(bytes, size, ptx_line, &reader, t) && ptx_end(&reader, t);
    module_clear(&module);
    return well;
}
