#include "plan/pin.h"

#include "core/status.h"
#include "plan/families.h"

#include <stdio.h>
#include <string.h>

static const char division_setting[] = "parts=";

wk_status wk_pin_read(const char *text, wk_pin *pin)
{
    *pin = (wk_pin){.choices = strdup(text), .count = 1};
    if (!pin->choices)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a pin");
    for (char *at = pin->choices; *at; at++)
        if ((at == pin->choices || at[-1] == ' ') &&
            strncmp(at, division_setting, strlen(division_setting)) == 0) {
            const size_t length = strcspn(at, " ;");
            const char *name = at + strlen(division_setting);
            (void)snprintf(pin->division, sizeof pin->division, "%.*s", (int)strcspn(name, " ;"), name);
            if (!pin->division[0])
                return wk_fail(WK_ERR_INVALID,
                               "the pin has parts=; it must have a name, such as parts=phases");
            memset(at, ' ', length);
        }
    for (char *end = strchr(pin->choices, ';'); end; end = strchr(end + 1, ';')) {
        *end = '\0';
        pin->count++;
    }
    return WK_OK;
}

const char *wk_pin_of_part(const wk_pin *pin, int index, const wk_problem *problem)
{
    const char *choice = pin->choices;
    if (pin->count == 1 && wk_only_finishes(problem->op) && !wk_names_family_of(choice, problem->op))
        return "";
    for (; pin->count > 1 && index > 0; index--)
        choice += strlen(choice) + 1;
    return choice + strspn(choice, " ");
}
