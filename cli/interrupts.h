/* A signal such as Ctrl-C's must not end the program while a file has its temporary name. */
#pragma once

#include "message.h"

#include "files/file.h"

/* Between these two such a signal is only noted, and it ends the program in the second. A second Ctrl-C ends
 * the program at once. They do not nest. */
void interrupts_hold(void);
void interrupts_release(void);

/* Fails, without a message, once a signal is noted: then discard the drafts. */
exit_status unless_interrupted(void);

/* file_check_writable, which tries a draft, with signals held. */
bool check_writable(const char *path, file_error *error);
