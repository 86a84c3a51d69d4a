/* NVRTC has none of C's headers, though it has most of what they declare built in. These stand in for the
 * ones that ordinary kernels include. */
#pragma once

enum { WK_C_HEADER_COUNT = 16 };

/* A name and a text each. */
extern const char *const wk_c_headers[WK_C_HEADER_COUNT][2];
