#include "inspect/names.h"

#include "inspect/lines.h"

#include <dlfcn.h>
#include <stdlib.h>

typedef char *demangler(const char *symbol, char *buffer, size_t *size, int *status);

/* Loaded on need, so that the program does not depend on C++. */
static demangler *find_demangler(void)
{
    static bool sought;
    static demangler *found;
    void *library = sought ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
    if (library)
        found = (demangler *)dlsym(library, "__cxa_demangle");
    sought = true;
    return found;
}

static void drop_parameters(char *name)
{
    size_t at = strlen(name);
    if (at == 0 || name[at - 1] != ')')
        return;
    for (int depth = 0; at-- > 0;) {
        depth += (name[at] == ')') - (name[at] == '(');
        if (depth == 0) {
            name[at] = '\0';
            return;
        }
    }
}

char *plain_name(const char *symbol)
{
    demangler *demangle = after_prefix(symbol, "_Z") ? find_demangler() : NULL;
    char *name = demangle ? demangle(symbol, NULL, NULL, NULL) : NULL;
    if (!name)
        return strdup(symbol);
    drop_parameters(name);
    const char *rest = after_prefix(name, "void "); /* a template's name comes with its result's type */
    if (rest)
        memmove(name, rest, strlen(rest) + 1);
    return name;
}
