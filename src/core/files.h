/* The files that the library keeps for its user. A function that gives false leaves the reason in errno. */
#pragma once

#include "core/text.h"

#include <dirent.h>
#include <sys/types.h>

/* An environment variable; NULL if it is unset or empty, or if the program runs with raised privileges. */
const char *wk_environment(const char *name);

typedef struct {
    const char *variable;     /* gives the whole path */
    const char *xdg_variable; /* or else the base folder */
    const char *under_home;   /* or else the base folder is this one in $HOME */
    const char *under_base;
} wk_user_place;

/* Where the environment puts it now, or NULL if nowhere. The string lives as long as the process. */
const char *wk_user_path(const wk_user_place *place);

/* Makes the folders that lead to `path`, private to the user. */
bool wk_make_parent_folders(const char *path);

/* Adds the contents of an open regular file. */
bool wk_read_file(int file, wk_text *contents);

/* Readers see the old file or all of the new one, and with `is_user_data` also after a power cut;
 * it then keeps its owner, as far as we may give it one. `name` is relative to the open folder `folder`,
 * which may be AT_FDCWD. */
bool wk_replace_file(int folder, const char *name, const wk_text *contents, mode_t mode, bool is_user_data);

/* For fnmatch: what follows `name` in the name of a file that wk_replace_file is writing. */
#define WK_DRAFT_PATTERN ".warpknit-*-*.tmp"

/* Removes what killed writers left beside an absolute path. Nobody may be writing it now. */
void wk_remove_drafts(const char *path);

/* As opendir, relative to `folder`. */
DIR *wk_list_folder(int folder, const char *name);
