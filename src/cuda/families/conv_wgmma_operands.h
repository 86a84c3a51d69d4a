/* The ways to arrange a convolution's operands for the copy engine. What it cannot read as it is gets
 * repacked into the workspace first. What is left for the kernel is then another convolution with the same
 * result. */
#pragma once

#include "cuda/families/conv_wgmma_maps.h"
#include "cuda/repacking.h"

typedef enum {
    /* Channels-last, with the channels padded to 16 bytes. */
    WK_AS_PIXELS,
    /* With few channels, the pixels under one filter row are a single run of memory. The kernel sees those
     * runs as pixels, which overlap, under a filter of width 1. So a 7x7 filter on 3 channels takes 7 steps,
     * not 49. */
    WK_AS_RUNS,
    /* Windows that do not overlap, as in a patch embedding, are a matrix that is no larger than x. */
    WK_AS_WINDOWS,
    /* The same matrix, which the kernel gathers from x as it goes. */
    WK_AS_GATHERED_WINDOWS,
    /* A 1x1 filter on a channels-first x, which stays where it is. */
    WK_AS_STRIPS,
    WK_ARRANGEMENTS
} wk_arrangement;

typedef struct {
    wk_problem problem;        /* as the kernel sees it */
    unsigned loaders;          /* a bit for each LOADER_* that can fetch its x */
    bool has_filter_per_image; /* the groups of a batch of matrix products have become images */
    wk_filter_view filter;
    double filter_bytes;
    int gather_bytes; /* of a copy of LOADER_GATHER, whose windows x.job describes; or 0 */

    /* For a weight gradient: the layer, whose x is the kernel's w, and the columns of one tap, with padding.
     */
    wk_problem layer;
    wk_tensor images;
    int64_t tap_columns;
    bool must_meet_in_memory;

    struct {
        bool repacked;
        wk_repack_job job;
        int64_t offset; /* in the workspace; or, if it is not repacked, from the caller's pointer */
    } x, w;
    int64_t workspace_bytes;
} wk_wgmma_operands;

/* Whether tiles and steps can keep within the groups. If not, they may still become images. */
bool wk_wgmma_takes_groups(const wk_problem *problem);

/* The job that makes a tensor channels-last, with its channels padded for the copy engine. */
wk_repack_job wk_wgmma_padded_copy(const wk_tensor *tensor);

/* False if the problem does not allow the arrangement, or has nothing to gain from it. */
bool wk_wgmma_arrange(const wk_problem *problem, wk_arrangement arrangement, wk_wgmma_operands *operands);

/* ---- conv_wgmma_gather.c ---- */

/* The bytes of one copy, or 0 if threads cannot gather these windows of x. */
int wk_gather_bytes(const wk_tensor *x, const wk_repack_job *windows);

/* Without x's address. */
gather_args wk_gather_args(const wk_wgmma_operands *operands);

/* ---- conv_wgmma_turned.c: a form of WK_AS_PIXELS ---- */

bool wk_wgmma_has_batch_along_width(const wk_problem *problem);
bool wk_wgmma_arrange_width_as_batch(const wk_problem *problem, wk_wgmma_operands *operands);

/* ---- weight_gradient_wgmma.c ---- */

bool wk_wgmma_arrange_gradient(const wk_problem *problem, wk_wgmma_operands *operands);

/* dw as an output whose images are the filters and whose pixels are the taps. */
wk_problem wk_gradient_as_output(const wk_problem *problem);

/* ---- conv_wgmma_plan.c: the functions of both families ---- */

void wk_wgmma_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                         wk_config_list *list);
int wk_wgmma_specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                        wk_kernel_spec specs[WK_MAX_KERNELS]);
wk_status wk_wgmma_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                           wk_prepared *prepared);
wk_status wk_wgmma_run(const void *prepared, const wk_buffers *buffers, wk_stream stream);

/* ---- conv_wgmma_product.c ---- */

wk_wgmma_product wk_wgmma_product_of(const wk_wgmma_operands *operands);

/* A loader that pads the image covers so many pixels of an axis at a time. */
int64_t wk_wgmma_block_side(int loader, int axis);
