/* The host's half of the simt tier. It knows a problem only as products of matrices. */
#pragma once

#include "core/family.h"
#include "cuda/kernel.h"
#include "parts/simt_args.h"

enum { WK_SIMT_SUMS = WK_FIRST_OWN_KNOB, WK_SIMT_FILTER, WK_SIMT_OVERLAP };
enum { WK_FILTER_AS_GIVEN, WK_FILTER_COPIED };
extern const wk_knob wk_simt_knobs[];

typedef struct {
    int bits;
    int access;       /* the adjacent terms that one load can bring */
    bool rows_adjoin; /* in memory, rather than terms */
    bool scattered;   /* neither do */
    bool has_zero_point;
} wk_simt_operand;

typedef struct {
    int64_t rows, columns, products;
    int64_t taps, channels; /* a sum has `channels` adjacent terms for each tap */
    int passes;             /* over the sum, each for some of the columns */
    wk_simt_operand x, w;
    bool is_over_pixels; /* the terms are a batch's pixels: very many, and each step finds new ones */
    bool is_integer, has_long_sums, stores_quads, has_addend;
    int compute_capability;
    double bytes; /* that must be read and written at least once */
} wk_simt_product;

/* What follows from a configuration. */
typedef struct {
    int thread_m, thread_n, threads;
    int piece, x_access, w_access;
    int x_rows, w_rows; /* of which a thread loads a piece in each step */
    int resident;       /* blocks whose registers fit one multiprocessor */
    int shared_bytes;
    int64_t padded_channels, steps, tiles_down, tiles_across, blocks;
} wk_simt_layout;

static inline int wk_simt_word_terms(const wk_simt_product *product)
{
    return product->is_integer ? 4 : 1;
}

/* Channels and terms are counted in int, with room to pass the end. */
enum { WK_SIMT_MAX_COUNT = INT32_MAX - (1 << 17) + 1 };

/* A tap's, in whole pieces. */
int64_t wk_simt_padded_channels(const wk_simt_product *product);

/* False if the configuration is not legal for the product. */
bool wk_simt_lay_out(const wk_simt_product *product, const int32_t *knob, wk_simt_layout *layout);

/* Of the main kernel alone. */
double wk_simt_microseconds(const wk_simt_product *product, const wk_device_info *device, const int32_t *knob,
                            const wk_simt_layout *layout);

/* Sets a configuration's workspace and time, or gives false if it is not legal. */
typedef bool wk_simt_pricer(const wk_problem *problem, const wk_device *device,
                            const wk_simt_product *product, wk_config *config);

typedef struct {
    const wk_problem *problem;
    const wk_device *device;
    wk_simt_pricer *price;
    int filter;                   /* the value of WK_SIMT_FILTER */
    wk_simt_product whole, split; /* without split_k and with it */
    const wk_config *pins;
} wk_simt_request;

/* Adds what is worth trying. */
void wk_simt_search(const wk_simt_request *request, wk_config_list *list);

void wk_simt_add_defines(const wk_simt_product *product, const int32_t *knob, const wk_simt_layout *layout,
                         wk_kernel_spec *spec);

simt_schedule wk_simt_schedule(const wk_simt_product *product, const int32_t *knob,
                               const wk_simt_layout *layout);

wk_launch_shape wk_simt_launch(const int32_t *knob, const wk_simt_layout *layout);

/* For a configuration that the search made, and so is legal. */
wk_simt_layout wk_simt_layout_of(const wk_simt_product *product, const int32_t *knob);

const char *wk_simt_instruction(wk_dtype dtype);
