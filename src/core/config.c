#include "core/config.h"

#include "core/family.h"
#include "core/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_KNOB_VALUE = 1 << 20 };

static const wk_knob split_k_knob = {.name = "split_k", .orders_sums = true};

/* Knobs from WK_SPLIT_K on; the one after the last has no name. */
static const wk_knob *knob_of(const wk_family *family, int index)
{
    static const wk_knob end = {0};
    if (index == WK_SPLIT_K)
        return &split_k_knob;
    return family->knobs ? &family->knobs[index - WK_FIRST_OWN_KNOB] : &end;
}

static wk_config without_pins(const wk_family *family)
{
    wk_config pins = {.family = family};
    for (int index = 0; index < WK_MAX_KNOBS; index++)
        pins.knob[index] = WK_UNPINNED;
    return pins;
}

bool wk_config_meets(const wk_config *config, const wk_config *pins)
{
    for (int index = 0; index < WK_MAX_KNOBS; index++)
        if (pins->knob[index] != WK_UNPINNED && pins->knob[index] != config->knob[index])
            return false;
    return true;
}

wk_config wk_config_order(const wk_config *config)
{
    wk_config order = without_pins(config->family);
    order.knob[WK_TILE_K] = config->knob[WK_TILE_K];
    for (int index = WK_SPLIT_K; knob_of(config->family, index)->name; index++)
        if (knob_of(config->family, index)->orders_sums)
            order.knob[index] = config->knob[index];
    return order;
}

void wk_config_list_add(wk_config_list *list, const wk_config *config, const wk_config *pins)
{
    if (!wk_config_meets(config, pins))
        return;
    if (list->count == list->capacity) {
        const int capacity = list->capacity ? 2 * list->capacity : 256;
        wk_config *items = realloc(list->items, (size_t)capacity * sizeof *items);
        if (!items) {
            list->out_of_memory = true;
            return;
        }
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count] = *config;
    list->items[list->count++].family = pins->family;
}

static void swap(wk_config *a, wk_config *b)
{
    const wk_config held = *a;
    *a = *b;
    *b = held;
}

/* A selection, not a sort: planning needs a handful out of hundreds. */
void wk_config_list_rank_after(wk_config_list *list, int first, int count)
{
    for (int place = first; place - first < count && place < list->count; place++) {
        int best = place;
        for (int other = place + 1; other < list->count; other++)
            if (list->items[other].microseconds < list->items[best].microseconds)
                best = other;
        swap(&list->items[best], &list->items[place]);
    }
}

void wk_config_list_rank(wk_config_list *list, int count)
{
    wk_config_list_rank_after(list, 0, count);
}

static bool is_among_first(const wk_config_list *list, int count, const wk_family *family)
{
    for (int index = 0; index < count; index++)
        if (list->items[index].family == family)
            return true;
    return false;
}

int wk_config_list_rank_other_families(wk_config_list *list, int count)
{
    for (;; count++) {
        wk_config *best = NULL;
        for (int index = count; index < list->count; index++) {
            wk_config *each = &list->items[index];
            if ((!best || each->microseconds < best->microseconds) &&
                !is_among_first(list, count, each->family))
                best = each;
        }
        if (!best)
            return count;
        swap(best, &list->items[count]);
    }
}

/* Reads `count` numbers joined by 'x', and nothing more. */
static bool read_numbers(const char *text, int count, int32_t *numbers)
{
    for (int index = 0; index < count; index++) {
        char *end = NULL;
        if (*text < '0' || *text > '9')
            return false;
        const long number = strtol(text, &end, 10);
        if (number > MAX_KNOB_VALUE || *end != (index + 1 < count ? 'x' : '\0'))
            return false;
        numbers[index] = (int32_t)number;
        text = end + 1;
    }
    return true;
}

static wk_status read_value(const wk_family *family, const wk_knob *knob, const char *text, int32_t *value)
{
    if (!knob->words) {
        const int least = knob == &split_k_knob;
        if (read_numbers(text, 1, value) && *value >= least)
            return WK_OK;
        return wk_fail(WK_ERR_INVALID, "the pin has %s=%s; it must be a whole number from %d to %d",
                       knob->name, text, least, MAX_KNOB_VALUE);
    }
    for (*value = 0; knob->words[*value]; ++*value)
        if (strcmp(text, knob->words[*value]) == 0)
            return WK_OK;
    return wk_fail(WK_ERR_UNSUPPORTED, "%s has no %s called \"%s\"", family->name, knob->name, text);
}

static wk_status read_setting(const wk_family *family, const char *name, const char *value, wk_config *pins)
{
    if (strcmp(name, "family") == 0)
        return strcmp(value, family->name) == 0
                   ? WK_OK
                   : wk_fail(WK_ERR_UNSUPPORTED, "the pin asks for the family %s", value);
    if (strcmp(name, "tile") == 0) {
        int32_t *tile = &pins->knob[WK_TILE_M];
        if (read_numbers(value, 3, tile) && tile[0] > 0 && tile[1] > 0 && tile[2] > 0)
            return WK_OK;
        return wk_fail(WK_ERR_INVALID, "the pin has tile=%s; it must be MxNxK, such as 128x128x64", value);
    }
    for (int index = WK_SPLIT_K; knob_of(family, index)->name; index++)
        if (strcmp(name, knob_of(family, index)->name) == 0)
            return read_value(family, knob_of(family, index), value, &pins->knob[index]);
    return wk_fail(WK_ERR_UNSUPPORTED, "%s has no setting called \"%s\"", family->name, name);
}

wk_status wk_config_parse(const wk_family *family, const char *text, wk_config *pins)
{
    *pins = without_pins(family);
    char copy[WK_CONFIG_TEXT_BYTES];
    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        return wk_fail(WK_ERR_INVALID, "the pin has %zu characters; at most %zu are allowed", strlen(text),
                       sizeof copy - 1);
    char *rest = NULL;
    for (char *name = strtok_r(copy, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(name, '=');
        if (!equals)
            return wk_fail(WK_ERR_INVALID, "the pin has \"%s\"; each setting must be NAME=VALUE", name);
        *equals = '\0';
        WK_TRY(read_setting(family, name, equals + 1, pins));
    }
    return WK_OK;
}

bool wk_config_names_family(const wk_family *family, const char *text)
{
    char setting[WK_CONFIG_TEXT_BYTES];
    const size_t length = (size_t)snprintf(setting, sizeof setting, "family=%s", family->name);
    for (const char *at = strstr(text, setting); at; at = strstr(at + length, setting))
        if ((at == text || at[-1] == ' ') && (at[length] == '\0' || at[length] == ' '))
            return true;
    return false;
}

void wk_config_text(const wk_config *config, char text[WK_CONFIG_TEXT_BYTES])
{
    const int32_t *values = config->knob;
    const char *name = config->family->name;
    int length = values[WK_TILE_M] == WK_UNPINNED
                     ? snprintf(text, WK_CONFIG_TEXT_BYTES, "family=%s tile=*x*x%d", name, values[WK_TILE_K])
                     : snprintf(text, WK_CONFIG_TEXT_BYTES, "family=%s tile=%dx%dx%d", name,
                                values[WK_TILE_M], values[WK_TILE_N], values[WK_TILE_K]);
    for (int index = WK_SPLIT_K; knob_of(config->family, index)->name && length < WK_CONFIG_TEXT_BYTES;
         index++) {
        const wk_knob *knob = knob_of(config->family, index);
        if (values[index] == WK_UNPINNED)
            continue;
        const size_t room = (size_t)(WK_CONFIG_TEXT_BYTES - length);
        length += knob->words
                      ? snprintf(text + length, room, " %s=%s", knob->name, knob->words[values[index]])
                      : snprintf(text + length, room, " %s=%d", knob->name, values[index]);
    }
}
