/* What can be read from a user's code without the driver. */
#pragma once

#include "core/text.h"

#include "warpknit.h"

/* Tells source from what the driver can load. The driver is not told an image's size, so one that is cut
 * short is refused here. */
wk_status wk_image_check(const char *file, const wk_text *code, bool *is_source);

/* The only block that a cubin or PTX allows this kernel, or zeros. No driver call tells it. */
wk_xyz wk_image_required_threads(const wk_text *image, const char *symbol);
