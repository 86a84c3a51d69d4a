#include "inspect/trouble.h"

#include <stdarg.h>
#include <stdio.h>

void trouble_set(trouble *t, trouble_kind kind, const char *format, ...)
{
    t->kind = kind;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(t->text, sizeof t->text, format, arguments);
    va_end(arguments);
}
