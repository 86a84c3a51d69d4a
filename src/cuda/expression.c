/* The expression becomes a function that comes before the kernel's own source. So it sees none of the
 * kernel's names but those of arch/base.cuh, and the compiler quotes it as it was written. */
#include "cuda/expression.h"

#include "core/status.h"

#include <string.h>

#define REFUSAL "the epilogue's expression \"%s\" does not compile: "

/* Whatever could end the function, or hide a bracket from the count. */
static const char *const forbidden[] = {"/*", "//", "\\", "\"", "'", "#", ";", "{", "}", "<%", "%>", "%:"};

static wk_status check_stays_inside(const char *expression)
{
    for (size_t i = 0; i < sizeof forbidden / sizeof *forbidden; i++)
        if (strstr(expression, forbidden[i]))
            return wk_fail(WK_ERR_COMPILE,
                           REFUSAL "it holds %s, and must be one C expression in v, without comments, "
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

wk_status wk_write_expression(const char *expression, wk_text *source)
{
    WK_TRY(check_stays_inside(expression));
    wk_text_print(source,
                  "#include \"arch/base.cuh\"\n"
                  "#ifndef INFINITY\n" /* NVRTC has the functions of math.h, but not its macros */
                  "#define INFINITY __int_as_float(0x7F800000)\n"
                  "#define NAN __int_as_float(0x7FFFFFFF)\n"
                  "#endif\n"
                  "#define USER_EXPRESSION user_expression(v)\n"
                  "INLINE float user_expression(float v) { return\n"
                  "#line 1 \"" WK_EXPRESSION_FILE "\"\n"
                  "(%s); }\n",
                  expression);
    return WK_OK;
}
