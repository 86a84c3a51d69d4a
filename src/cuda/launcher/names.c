#include "cuda/launcher/names.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

typedef char *demangler(const char *symbol, char *buffer, size_t *size, int *status);

enum { NO_MEMORY = -1 }; /* its status */

static demangler *demangle;

/* Loaded on need, so that the library does not depend on C++. */
static void load_demangler(void)
{
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
    demangle = library ? (demangler *)dlsym(library, "__cxa_demangle") : NULL;
}

char *wk_name_of_symbol(const char *symbol)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const char result[] = "void "; /* a template's name comes with it */
    if (strncmp(symbol, "_Z", 2) != 0)
        return strdup(symbol);
    pthread_once(&once, load_demangler);
    int status = 0;
    char *name = demangle ? demangle(symbol, NULL, NULL, &status) : NULL;
    if (status == NO_MEMORY)
        return NULL;
    if (name && strncmp(name, result, strlen(result)) == 0)
        memmove(name, name + strlen(result), strlen(name) - strlen(result) + 1);
    return name ? name : strdup(symbol);
}

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$';
}

/* People place spaces and `const` otherwise than the demangler does. */
static const char *skip_spelling(const char *text)
{
    static const char word[] = "const";
    text += strspn(text, " ");
    if (strncmp(text, word, strlen(word)) == 0 && !is_in_word(text[strlen(word)]))
        text += strlen(word);
    return text + strspn(text, " ");
}

/* What follows in `name` if it starts with the whole words of `wanted`, or NULL. */
static const char *after(const char *name, const char *wanted)
{
    for (size_t length = 0;; name += length, wanted += length) {
        name = skip_spelling(name);
        wanted = skip_spelling(wanted);
        if (!*wanted)
            return name;
        for (length = 1; is_in_word(wanted[0]) && is_in_word(wanted[length]);)
            length++;
        if (strncmp(name, wanted, length) != 0 || (is_in_word(wanted[0]) && is_in_word(name[length])))
            return NULL;
    }
}

int wk_name_closeness(const char *name, const char *wanted)
{
    enum { SOME = 1, TEMPLATE_ARGUMENTS = 1, NAMESPACES = 2, EXACT = 5 };
    if (strcmp(name, wanted) == 0)
        return EXACT;
    int depth = 0;
    for (const char *at = name; *at; at++) {
        const bool starts_a_name = at == name || (depth == 0 && at[-1] == ':');
        const char *rest = starts_a_name ? after(at, wanted) : NULL;
        if (rest && rest != at && (!*rest || *rest == '(' || *rest == '<'))
            return SOME + (*rest == '<' ? 0 : TEMPLATE_ARGUMENTS) + (at == name ? NAMESPACES : 0);
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
    }
    return 0;
}
