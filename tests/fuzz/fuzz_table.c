/* A shape table. What is accepted is written as clean CSV, which must give the same numbers. */
#include "fuzz.h"

#include "files/table.h"
#include "files/text.h"

#include <inttypes.h>

enum { COLUMNS = 5 };

static const table_column columns[COLUMNS] = {{"c", 1, .required = true},
                                              {"k", 1, .required = true},
                                              {"stride_h", .minimum = 1},
                                              {"pad", .minimum = 0},
                                              {"trans_a", .is_switch = true}};

static void write_row(FILE *stream, const table_row *row)
{
    for (int i = 0; i < COLUMNS; i++) {
        const int64_t value = row->values[i];
        REQUIRE(value == TABLE_ABSENT ? !columns[i].required : value >= columns[i].minimum);
        if (value != TABLE_ABSENT)
            fprintf(stream, "%" PRId64, value);
        fputc(',', stream);
    }
    fputs("row,", stream);
    text_write_csv(stream, row->name); /* in a column that is ignored, since quoting may lengthen it */
    fputc('\n', stream);
}

static void write_and_compare(const table *rows)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    REQUIRE(stream);
    fputs("c,k,stride_h,pad,trans_a,name,remark\n", stream);
    for (size_t i = 0; i < rows->count; i++)
        write_row(stream, &rows->rows[i]);
    REQUIRE(fflush(stream) == 0);

    table again;
    file_error error;
    REQUIRE(table_parse((const uint8_t *)bytes, size, columns, COLUMNS, &again, &error));
    REQUIRE(again.count == rows->count);
    for (size_t i = 0; i < rows->count; i++) {
        REQUIRE(memcmp(again.rows[i].values, rows->rows[i].values, sizeof(int64_t[COLUMNS])) == 0);
        text_write_member(stream, "name", rows->rows[i].name);
    }
    table_release(&again);
    fclose(stream);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    table rows;
    file_error error = {""};
    if (!table_parse(data, size, columns, COLUMNS, &rows, &error)) {
        REQUIRE(*error.text);
        return 0;
    }
    write_and_compare(&rows);
    table_release(&rows);
    return 0;
}
