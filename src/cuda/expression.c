/* The expression becomes a function that comes before the kernel's own source. So it sees none of the
 * kernel's names but those of arch/base.cuh, and the compiler quotes it as it was written. */
#include "cuda/expression.h"

#include "core/status.h"

#include <string.h>

#define REFUSAL "the expression \"%s\" does not compile: "

/* Whatever could end the function, or hide a bracket from the count. */
static const char *const forbidden[] = {"/*", "//", "\\", "\"", "'", "#", ";", "{", "}", "<%", "%>", "%:"};

static wk_status check_stays_inside(const char *expression)
{
    for (size_t i = 0; i < sizeof forbidden / sizeof *forbidden; i++)
        if (strstr(expression, forbidden[i]))
            return wk_fail(WK_ERR_COMPILE,
                           REFUSAL "it holds %s, and must be one C expression, without comments, "
                                   "quotes, braces, semicolons or directives",
                           expression, forbidden[i]);
    int open = 0;
    for (const char *at = expression; *at; at++) {
        open += (*at == '(') - (*at == ')');
        if (open < 0)
            return wk_fail(WK_ERR_COMPILE, REFUSAL "the ) at character %d closes nothing", expression,
                           (int)(at - expression) + 1);
    }
    return open ? wk_fail(WK_ERR_COMPILE, REFUSAL "a ( is never closed", expression) : WK_OK;
}

static int map_inputs(const wk_kernel_spec *spec)
{
    for (int i = 0; i < WK_MAX_DEFINES && spec->defines[i].name; i++)
        if (strcmp(spec->defines[i].name, "MAP_INPUTS") == 0)
            return spec->defines[i].value;
    return 0;
}

static void write_call_and_head(int inputs, wk_text *source)
{
    wk_text_print(source, "#define USER_EXPRESSION user_expression(%s", inputs ? "v[0]" : "v");
    for (int i = 1; i < inputs; i++)
        wk_text_print(source, ", v[%d]", i);
    wk_text_print(source, ")\nINLINE float user_expression(float %c", inputs ? 'a' : 'v');
    for (int i = 1; i < inputs; i++)
        wk_text_print(source, ", float %c", 'a' + i);
    wk_text_print(source, ")");
}

wk_status wk_write_expression(const wk_kernel_spec *spec, wk_text *source)
{
    WK_TRY(check_stays_inside(spec->expression));
    wk_text_print(source, "#include \"arch/base.cuh\"\n"
                          "#ifndef INFINITY\n" /* NVRTC has the functions of math.h, but not its macros */
                          "#define INFINITY __int_as_float(0x7F800000)\n"
                          "#define NAN __int_as_float(0x7FFFFFFF)\n"
                          "#endif\n");
    write_call_and_head(map_inputs(spec), source);
    wk_text_print(source, " { return\n#line 1 \"" WK_EXPRESSION_FILE "\"\n(%s); }\n", spec->expression);
    return WK_OK;
}
