/* One tensor of an operation: its memory on the device and on the host, and where its data comes from. */
#pragma once

#include "session.h"
#include "tensor_file.h"

typedef struct {
    const char *role; /* such as "filter"; NULL if the problem has no such operand */
    wk_tensor tensor;
    const tensor_file *file; /* or NULL for random data, */
    double spread;           /* which has this spread in a run whose result is looked at */
    double centre;           /* and then lies around this zero point */
    int64_t rounded;         /* values of the file that the type cannot hold exactly */
    bool is_derived;         /* an input that the job computes from the others */
    bool only_derives;       /* the timed runs do not touch it */
    const char *path;        /* where a result is saved, or NULL */
    void *device;
    void *host; /* NULL if the host needs no copy; on the CPU the same as `device` */
} operand;

/* Whatever the status, end with operand_free. */
exit_status operand_allocate(operand *o, const session *s, bool on_host_too);
void operand_free(operand *o, const session *s);

/* Fills the operand from its file, or with the random data of `seed`. */
exit_status operand_fill(operand *o, const session *s, uint64_t seed);

/* Fills the device's copy alone with random data of the full spread. */
exit_status operand_fill_for_timing(const operand *o, const session *s, uint64_t seed);

bool operand_is_narrowed(const operand *o);

/* Fills a result with NaN, or an unlikely integer, so that an element that is never written fails a check. */
exit_status operand_poison(const operand *o, const session *s);

/* Does nothing if the host has no copy. */
exit_status operand_download(const operand *o, const session *s);
