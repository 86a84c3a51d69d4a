/* Reads what `cuobjdump -res-usage -sass -symbols -ptx` prints, holding one module's summary at a time. */
#pragma once

#include "inspect/ptx.h"

typedef enum { LISTING_MACHINE_CODE, LISTING_PTX_HEADING, LISTING_PTX } listing_part;

/* Set the module's sink and zero the rest. */
typedef struct {
    code_module module;
    listing_part part;
    ptx_reader ptx;
} listing_reader;

/* A line_handler, whose context is a listing_reader. */
bool listing_line(void *context, char *line, trouble *t);

/* Frees the reader. If all went well until here, it first ends the last module. */
bool listing_finish(listing_reader *reader, bool went_well, trouble *t);

bool listing_parse(const uint8_t *bytes, size_t size, function_sink sink, trouble *t);
