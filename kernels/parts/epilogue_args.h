/* The run-time arguments of the epilogue, which sees the output as a matrix. The host includes this file too.
 */
#pragma once

typedef struct {
    char *y;
    const char *addend, *bias;
    long long y_row_bytes, addend_row_bytes;
    int rows, columns;
    float alpha, beta;
} epilogue_args;
