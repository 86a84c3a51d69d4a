/* A configuration is a family and a value for each of its knobs. The planner ranks, prints, pins and
 * records configurations without knowing what the knobs mean. */
#pragma once

#include "warpknit.h"

typedef struct wk_family wk_family;

enum { WK_MAX_KNOBS = 16, WK_UNPINNED = -1 };

/* Every family's first knobs. The tile's three are written as one setting, tile=MxNxK: output pixels,
 * output channels and input channels. */
enum { WK_TILE_M, WK_TILE_N, WK_TILE_K, WK_SPLIT_K, WK_FIRST_OWN_KNOB };

typedef struct {
    const char *name;
    const char *const *words; /* NULL for a number, or else the names of values 0, 1, ... and a NULL */
    bool at_run_time;         /* it does not change which kernel is compiled */
    bool orders_sums; /* it can change the last bits of a floating-point sum, as tile K and split_k can */
} wk_knob;

typedef struct {
    const wk_family *family;
    int32_t knob[WK_MAX_KNOBS];
    int64_t workspace_bytes;
    double microseconds; /* modelled */
} wk_config;

typedef struct {
    wk_config *items;
    int count, capacity;
    bool out_of_memory; /* an addition was lost */
    bool is_narrowed;   /* by a pin or a limit, so its best is not the problem's best */
} wk_config_list;

static inline int32_t wk_pinned_or(const wk_config *pins, int knob, int64_t proposal)
{
    return pins->knob[knob] == WK_UNPINNED ? (int32_t)proposal : pins->knob[knob];
}

/* Whether `config` has the value of each pinned knob. */
bool wk_config_meets(const wk_config *config, const wk_config *pins);

/* Pins for the knobs that order sums, with the values that `config` has. */
wk_config wk_config_order(const wk_config *config);

/* Adds a copy of `config` for the pins' family, unless it disagrees with a pinned knob. */
void wk_config_list_add(wk_config_list *list, const wk_config *config, const wk_config *pins);

/* Moves the `count` cheapest to the front, in order. */
void wk_config_list_rank(wk_config_list *list, int count);

/* Likewise for all but the first `first`, which stay where they are. */
void wk_config_list_rank_after(wk_config_list *list, int first, int count);

/* Follows the first `count` with the best of each family that has none among them, cheapest first. Gives the
 * number in both parts. */
int wk_config_list_rank_other_families(wk_config_list *list, int count);

/* Reads settings such as "tile=64x64x64 split_k=2" for one family; other knobs become WK_UNPINNED. Gives
 * WK_ERR_UNSUPPORTED for a setting that this family lacks, and WK_ERR_INVALID for malformed text. */
wk_status wk_config_parse(const wk_family *family, const char *text, wk_config *pins);

/* Whether one of the settings in such a text asks for this family, whatever the others are. */
bool wk_config_names_family(const wk_family *family, const char *text);

enum { WK_CONFIG_TEXT_BYTES = 384 };
/* Also takes what wk_config_order gives, whose tile it writes as "*x*xK". */
void wk_config_text(const wk_config *config, char text[WK_CONFIG_TEXT_BYTES]);
