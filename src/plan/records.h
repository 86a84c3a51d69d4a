/* Tuning records: the winning choice for a problem on a model of device. They are the user's data. */
#pragma once

#include "core/config.h"

/* The file's path, or NULL if there is no place for one. */
const char *wk_records_path(void);

/* The choice is only a hint: it may name a family or a knob that this release lacks. */
bool wk_records_find(const wk_device *device, const char *problem, char choice[WK_CONFIG_TEXT_BYTES]);

/* Replaces any earlier record. If the file cannot be written the record still serves this process, and the
 * status and message say why. */
wk_status wk_records_keep(const wk_device *device, const char *problem, const char *choice,
                          double microseconds);
