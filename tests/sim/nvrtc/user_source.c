#include "nvrtc/user_source.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const char mark[] = "__global__";

bool sim_is_user_source(const char *source)
{
    return strstr(source, mark) != NULL;
}

static bool is_template(const char *source, const char *at)
{
    while (at > source && isspace((unsigned char)at[-1]))
        at--;
    const char *line = at;
    while (line > source && line[-1] != '\n')
        line--;
    return strncmp(line, "template", strlen("template")) == 0 && at[-1] == '>';
}

/* The word before the first bracket that does not belong to an attribute. */
static void export_kernel(FILE *out, const char *at)
{
    for (const char *end = strchr(at, '('); end; end = strchr(end + 1, '(')) {
        const char *name = end;
        while (isalnum((unsigned char)name[-1]) || name[-1] == '_')
            name--;
        if (name < end && strncmp(name, "__", 2) != 0) {
            fprintf(out, "SIM_EXPORT(%.*s, %.*s)\n", (int)(end - name), name, (int)(end - name), name);
            return;
        }
    }
}

char *sim_add_exports(const char *source, char *const *instances, int count)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    fprintf(out, "%s\n", source);
    for (const char *at = strstr(source, mark); at; at = strstr(at + 1, mark))
        if (!is_template(source, at))
            export_kernel(out, at);
    for (int i = 0; i < count; i++)
        fprintf(out, "SIM_EXPORT(" SIM_INSTANCE ", %s)\n", i, instances[i]);
    fclose(out);
    return text;
}
