/* Fills a struct of function pointers from a library that dlopen gave. */
#pragma once

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *name;
    void *pointer; /* the address of the function pointer to set */
} wk_symbol;

/* Sets every pointer that it can, and gives the first name that the library lacks, or NULL. */
static inline const char *wk_resolve_symbols(void *library, const wk_symbol *symbols, size_t count)
{
    const char *lacking = NULL;
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        memcpy(symbols[i].pointer, (const void *)&function, sizeof function);
        if (!function && !lacking)
            lacking = symbols[i].name;
    }
    return lacking;
}
