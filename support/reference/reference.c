#include "reference/reference.h"

#include "reference/epilogue.h"
#include "reference/passes.h"
#include "reference/sample.h"
#include "reference/sum.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 32, MULTIPLICATIONS_PER_THREAD = 1 << 22 };

/* A pass finds both factors of every product anew, which takes as long as this many multiplications. */
enum { COST_OF_PASS_TERM = 16 };

/* One thread's share of a walk over the output. */
typedef struct walker walker;
typedef void visitor(walker *self, const int64_t *index, ref_sum sum);
struct walker {
    const wk_conv_desc *desc;
    const wk_conv_args *args;
    const ref_pass
        *pass; /* if it is set, it makes the sums, and `desc` describes no more than their epilogue */
    const void *result;
    visitor *visit;
    ref_sample sample;
    const ref_factors *filters;
    ref_factors window;
    int64_t first_pixel, end_pixel;
    ref_report report;
};

/* ---- What to do with each sum ---------------------------------------------------------------------- */

/* Whether the element shares its byte with the nibble that follows an odd number of s4 channels. */
static bool precedes_spare_nibble(const wk_tensor *y, const int64_t *index)
{
    return y->dtype == WK_S4 && index[1] == y->shape[1] - 1 && index[1] % 2 == 0;
}

static void store(walker *self, const int64_t *index, ref_sum sum)
{
    const wk_tensor *y = self->desc->y;
    const int64_t offset = ref_offset(y, index);
    ref_store(y->dtype, self->args->y, offset, ref_epilogue(self->desc, self->args, index, sum.exact));
    if (precedes_spare_nibble(y, index))
        ref_store(WK_S4, self->args->y, offset + 1, 0);
}

static bool comes_before(const int64_t *a, const int64_t *b)
{
    int axis = 0;
    while (axis < WK_MAX_RANK - 1 && a[axis] == b[axis])
        axis++;
    return a[axis] < b[axis];
}

static void merge(ref_report *total, const ref_report *part)
{
    const ref_report before = *total;
    if (part->wrong && (!before.wrong || comes_before(part->index, before.index)))
        *total = *part;
    total->checked = before.checked + part->checked;
    total->wrong = before.wrong + part->wrong;
    total->saturated = before.saturated + part->saturated;
}

static void add_mistake(ref_report *report, const int64_t *index, ref_report mistake)
{
    mistake.wrong = 1;
    memcpy(mistake.index, index, sizeof mistake.index);
    merge(report, &mistake);
}

static bool is_within_bounds(const walker *self, const int64_t *index, ref_sum sum, ref_report *element)
{
    const ref_range range = ref_epilogue_range(self->desc, self->args, index, sum);
    element->lowest = range.lowest;
    element->highest = range.highest;
    return isnan(element->got) ? range.may_be_nan
                               : range.lowest <= element->got && element->got <= range.highest;
}

static bool saturates(wk_dtype dtype, double value)
{
    if (ref_is_fp8(dtype))
        return fabs(value) > ref_highest(dtype);
    return ref_is_integer(dtype) && !isnan(value) && rint(value) != ref_round(dtype, value);
}

static void compare(walker *self, const int64_t *index, ref_sum sum)
{
    const wk_tensor *y = self->desc->y;
    const int64_t offset = ref_offset(y, index);
    const double value = ref_epilogue(self->desc, self->args, index, sum.exact);
    const double got = ref_load(y->dtype, self->result, offset), expected = ref_round(y->dtype, value);

    self->report.checked++;
    self->report.saturated += saturates(y->dtype, value);
    if (got != expected) {
        ref_report element = {.got = got, .expected = expected};
        if (!is_within_bounds(self, index, sum, &element))
            add_mistake(&self->report, index, element);
    }

    const double spare = precedes_spare_nibble(y, index) ? ref_load(WK_S4, self->result, offset + 1) : 0;
    if (spare != 0) {
        int64_t beyond[WK_MAX_RANK];
        memcpy(beyond, index, sizeof beyond);
        beyond[1]++;
        add_mistake(&self->report, beyond, (ref_report){.got = spare});
    }
}

/* ---- The walk -------------------------------------------------------------------------------------- */

static void *walk_share(void *argument)
{
    walker *self = argument;
    const wk_conv_desc *desc = self->desc;
    int64_t index[WK_MAX_RANK] = {0};
    for (int64_t i = self->first_pixel; i < self->end_pixel; i++) {
        ref_sample_pixel(&self->sample, desc->y, i, index);
        int64_t gathered_group = -1;
        for (int64_t j = 0; j < self->sample.channels; j++) {
            index[1] = ref_sample_channel(&self->sample, desc->y, i, j);
            if (self->pass) {
                self->visit(self, index, ref_pass_sum(self->pass, index, self->window.values));
                continue;
            }
            const int64_t group = ref_group_of(desc, index[1]);
            if (group != gathered_group)
                ref_gather_window(desc, self->args->x, index, &self->window);
            gathered_group = group;
            self->visit(self, index,
                        ref_sum_products(desc, &self->window, &self->filters[index[1]], ref_terms(desc)));
        }
    }
    return NULL;
}

static int64_t cost_of_sum(const walker *whole)
{
    return whole->pass ? COST_OF_PASS_TERM * ref_pass_terms(whole->pass) : ref_terms(whole->desc);
}

/* What one thread needs. */
static int64_t window_values(const walker *whole)
{
    return whole->pass ? 2 * ref_pass_terms(whole->pass) : ref_terms(whole->desc);
}

static int count_threads(const walker *whole)
{
    cpu_set_t allowed;
    const int processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    const double work = (double)(whole->sample.pixels * whole->sample.channels) * (double)cost_of_sum(whole);
    return (int)fmin(1 + work / MULTIPLICATIONS_PER_THREAD, fmin(processors, MOST_THREADS));
}

/* Threads take whole pixels, and so whole bytes of s4. The whole's window has room for one a thread. */
static void walk_in_threads(walker *whole, int threads)
{
    walker shares[MOST_THREADS];
    pthread_t handles[MOST_THREADS];
    bool started[MOST_THREADS];
    for (int t = 0; t < threads; t++) {
        shares[t] = *whole;
        shares[t].window.values += t * window_values(whole);
        shares[t].first_pixel = whole->sample.pixels * t / threads;
        shares[t].end_pixel = whole->sample.pixels * (t + 1) / threads;
        started[t] = t > 0 && pthread_create(&handles[t], NULL, walk_share, &shares[t]) == 0;
    }
    for (int t = 0; t < threads; t++) {
        if (started[t])
            pthread_join(handles[t], NULL);
        else
            walk_share(&shares[t]);
        merge(&whole->report, &shares[t].report);
    }
}

static bool walk(walker *whole, int64_t budget)
{
    const wk_conv_desc *desc = whole->desc;
    if (ref_obstacle(desc) || !ref_sample_choose(desc->y, cost_of_sum(whole), budget, &whole->sample))
        return false;
    if (whole->sample.pixels == 0)
        return true;

    const int threads = count_threads(whole);
    const int64_t terms = window_values(whole), count = whole->pass ? 0 : desc->w->shape[0];
    ref_factors *filters = calloc((size_t)count + 1, sizeof *filters);
    float *values = calloc((size_t)(count + threads), ((size_t)terms + 1) * sizeof *values);
    const bool fits = filters && values;
    if (fits) {
        for (int64_t k = 0; k < count; k++) {
            filters[k].values = values + k * terms;
            ref_gather_filter(desc, whole->args, k, &filters[k]);
        }
        whole->filters = filters;
        whole->window.values = values + count * terms;
        walk_in_threads(whole, threads);
    }
    free(values);
    free(filters);
    free(whole->sample.pixel_numbers);
    return fits;
}

/* ---- Entry points ---------------------------------------------------------------------------------- */

const char *ref_obstacle(const wk_conv_desc *desc)
{
    if (desc->epilogue && desc->epilogue->expression)
        return "the reference cannot evaluate an expression, which only the GPU's compiler reads";
    return NULL;
}

static ref_pass transposed_pass(const wk_conv_desc *desc, const wk_conv_args *args)
{
    return (ref_pass){.layer = desc, .x = args->x, .w = args->w, .w_zero_point = args->w_zero_point};
}

bool ref_conv(const wk_conv_desc *desc, const wk_conv_args *args)
{
    const ref_pass pass = transposed_pass(desc, args);
    walker whole = {.desc = desc, .args = args, .pass = desc->transposed ? &pass : NULL, .visit = store};
    return walk(&whole, REF_CHECK_ALL);
}

static bool check(const wk_conv_desc *desc, const wk_conv_args *args, const ref_pass *pass,
                  const void *result, int64_t budget, ref_report *report)
{
    walker whole = {.desc = desc, .args = args, .pass = pass, .result = result, .visit = compare};
    if (!walk(&whole, budget))
        return false;
    *report = whole.report;
    report->elements = ref_pixels(desc->y) * desc->y->shape[1];
    return true;
}

bool ref_conv_check(const wk_conv_desc *desc, const wk_conv_args *args, const void *result, int64_t budget,
                    ref_report *report)
{
    const ref_pass pass = transposed_pass(desc, args);
    return check(desc, args, desc->transposed ? &pass : NULL, result, budget, report);
}

double ref_conv_element(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index)
{
    const ref_pass pass = transposed_pass(desc, args);
    const int64_t terms = desc->transposed ? ref_pass_terms(&pass) : ref_terms(desc);
    float *values = ref_obstacle(desc) ? NULL : calloc(2, ((size_t)terms + 1) * sizeof *values);
    if (!values)
        return NAN;
    ref_factors window = {.values = values}, filter = {.values = values + terms};
    if (!desc->transposed) {
        ref_gather_window(desc, args->x, index, &window);
        ref_gather_filter(desc, args, index[1], &filter);
    }
    const ref_sum sum = desc->transposed ? ref_pass_sum(&pass, index, values)
                                         : ref_sum_products(desc, &window, &filter, terms);
    free(values);
    return ref_round(desc->y->dtype, ref_epilogue(desc, args, index, sum.exact));
}

/* A vector as the channels of one pixel. */
static wk_tensor with_channels(const wk_tensor *tensor)
{
    return tensor->rank > 1
               ? *tensor
               : (wk_tensor){
                     tensor->dtype, 2, {1, tensor->shape[0]}, {0, tensor->strides[0]}, tensor->alignment};
}

bool ref_conv_gradient_check(const wk_conv_gradient_desc *desc, const wk_conv_gradient_args *args,
                             const void *result, int64_t budget, ref_report *report)
{
    const ref_pass pass = {desc->conv, desc->gradient, args->x, args->w, args->dy, NULL};
    wk_epilogue epilogue = desc->epilogue ? *desc->epilogue : (wk_epilogue)WK_EPILOGUE_INIT;
    const wk_tensor y = with_channels(desc->result),
                    addend = with_channels(epilogue.addend ? epilogue.addend : desc->result);
    epilogue.addend = &addend;
    const wk_conv_desc ending = {.x = desc->conv->y, .w = desc->conv->w, .y = &y, .epilogue = &epilogue};
    if (!check(&ending, &(wk_conv_args){.y = args->result, .addend = args->addend}, &pass, result, budget,
               report))
        return false;
    if (desc->gradient == WK_BIAS_GRADIENT) {
        report->index[0] = report->index[1];
        report->index[1] = 0;
    }
    return true;
}
