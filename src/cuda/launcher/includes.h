/* The headers that a user's source may read: where CUDA's are, and whether any has changed. */
#pragma once

#include "core/text.h"
#include "cuda/nvrtc.h"

#include <string.h>

/* Lists of strings lie in one text, each with its zero. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WK_EACH_STRING(string, list)                                                                \
    for (const char *string = (list)->bytes; (string) && (string) < (list)->bytes + (list)->length; \
         (string) += strlen(string) + 1)
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct {
    wk_text users, cudas; /* lists of absolute paths */
} wk_include_folders;

/* False, with the reason in errno, if there is no such folder. */
bool wk_add_folder(wk_text *list, const char *folder);

/* Those that belong with the loaded NVRTC come first. */
void wk_add_cuda_folders(wk_text *list);

/* Hashes every file that the job could include. False if that cannot be known, as when a macro names one. */
bool wk_hash_includes(const wk_nvrtc_job *job, const wk_include_folders *folders, uint64_t *hash);
