/* Refusing a problem that is too large. Linux grants memory that it does not have, and kills the process
 * that fills it, so a successful allocation proves nothing. */
#pragma once

#include "message.h"

/* `host_bytes` is what is needed on the host besides `device_bytes`, even where the device is the CPU. */
exit_status memory_check(const wk_device_info *device, double device_bytes, double host_bytes);
