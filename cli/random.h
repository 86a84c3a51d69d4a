/* Seeded random data. Its spread is its standard deviation. */
#pragma once

#include "warpknit.h"

/* Of data that covers an integer type, or -1 to 1 in floating point. No data is spread wider. */
double random_full_spread(wk_dtype dtype);

/* The mean of such data, to the nearest whole number. */
double random_full_mean(wk_dtype dtype);

/* The spread of results that leaves nearly all of them inside the type's range. */
double random_room(wk_dtype dtype);

/* The widest spread of two factors with which a sum of `terms` products has at most `sum_spread`. Integers
 * stay dense enough that most sums have a term that is not zero. */
double random_factor_spread(wk_dtype dtype, double terms, double sum_spread);

/* A large tensor repeats a pattern, so that filling it costs no more than copying. The period is a prime
 * number of words: an index that is off by a row, an image or a power of two reads other data. */
enum { RANDOM_PERIOD_BYTES = 4 * 1048573 };

/* Writes the first `bytes` of the pattern, at most a period. Integers that do not cover their type lie around
 * `centre`, as far as the type allows. */
void random_pattern(wk_dtype dtype, double spread, double centre, uint64_t seed, void *pattern,
                    int64_t bytes);
