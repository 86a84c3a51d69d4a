/* The files under kernels/, as cmake/embed_kernels.cmake puts them into the library. */
#pragma once

/* The headers come first, and then the .cu files. */
extern const int wk_header_count, wk_source_count;
extern const char *const wk_source_names[]; /* such as "arch/base.cuh" */
extern const char *const wk_source_texts[];
extern const char wk_source_digest[]; /* of all the names and texts, in hexadecimal */
