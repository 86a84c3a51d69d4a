/* Bundles: a device's kernels and records in one file, with which another process needs no compiler. */
#pragma once

#include "core/device.h"
#include "core/text.h"

/* Fills the empty `contents`, which the caller frees in either outcome. */
wk_status wk_bundle_write(wk_device *device, wk_text *contents);

/* Takes over `contents`, in either outcome. Messages call the bundle `name`. */
wk_status wk_bundle_read(wk_device *device, const char *name, wk_text contents);

/* NULL, or why the kernels of one of the device's bundles are of no use to it. */
const char *wk_bundle_misfit(const wk_device *device);

void wk_bundle_forget_all(wk_device *device);
