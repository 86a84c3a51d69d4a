/* Tuning records: the winning choice for a problem on a model of device. They are the user's data. */
#pragma once

#include "core/config.h"

/* The file's path, or NULL if there is no place for one. */
const char *wk_records_path(void);

/* In the order in which they are asked. */
typedef enum { WK_OWN_RECORD, WK_BUNDLED_RECORD, WK_RECORD_SOURCES } wk_record_source;

/* The choice is only a hint: it may name a family or a knob that this release lacks. */
bool wk_records_find(const wk_device *device, const char *problem, wk_record_source source,
                     char choice[WK_CONFIG_TEXT_BYTES]);

/* Replaces any earlier record. If the file cannot be written the record still serves this process, and the
 * status and message say why. */
wk_status wk_records_keep(wk_device *device, const char *problem, const char *choice, double microseconds);

/* held_records.c: a device holds those of its bundles, and those of the file that it has used, for export. */

/* False if memory runs out. */
bool wk_records_hold(wk_device *device, const char *problem, const char *choice, wk_record_source source);

/* NULL if there is none. */
const char *wk_records_find_bundled(const wk_device *device, const char *problem);

/* The latest for each problem. */
typedef void wk_record_visitor(void *context, const char *problem, const char *choice);
void wk_records_visit_held(const wk_device *device, wk_record_visitor *visit, void *context);

void wk_records_forget_held(wk_device *device);
