/* The reference for elementwise maps. */
#pragma once

#include "reference/reference.h"

/* Compares args->y with what the inputs give, as ref_conv_check does. Only erf and the exponentials get a
 * tolerance, and a copy between integers is checked to its last digit. False for an expression. */
bool ref_map_check(const wk_map_desc *desc, const wk_map_args *args, int64_t budget, ref_report *report);
