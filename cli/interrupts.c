#include "interrupts.h"

#include <signal.h>
#include <stdatomic.h>

static const int held[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
static struct sigaction usual[COUNT_OF(held)];
static atomic_int noted;

static void note_signal(int number)
{
    noted = number;
}

/* A handler, since a mask would not bind the driver's threads. Without SA_RESTART it also ends a wait for a
 * pipe's reader. */
void interrupts_hold(void)
{
    for (int i = 0; i < COUNT_OF(held); i++) {
        const struct sigaction noting = {.sa_handler = note_signal,
                                         .sa_flags = held[i] == SIGINT ? (int)SA_RESETHAND : 0};
        if (sigaction(held[i], NULL, &usual[i]) == 0 && usual[i].sa_handler != SIG_IGN)
            sigaction(held[i], &noting, NULL);
    }
}

void interrupts_release(void)
{
    for (int i = 0; i < COUNT_OF(held); i++)
        sigaction(held[i], &usual[i], NULL);
    if (noted)
        raise(noted);
}

exit_status unless_interrupted(void)
{
    return noted ? EXIT_RUN_FAILED : EXIT_OK;
}

bool check_writable(const char *path, file_error *error)
{
    interrupts_hold();
    const bool writable = file_check_writable(path, error);
    interrupts_release();
    return writable;
}
