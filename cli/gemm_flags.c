#include "command.h"
#include "gemm.h"

#define AT(member) offsetof(gemm_flags, member)

static const flag size_flags[] = {
    {"m", FLAG_INTEGER, AT(size[GEMM_M]), "N", "rows of a and of y", "1024", 1},
    {"n", FLAG_INTEGER, AT(size[GEMM_N]), "N", "columns of b and of y: the epilogue's channels", "1024", 1},
    {"k", FLAG_INTEGER, AT(size[GEMM_K]), "N", "terms in each sum", "1024", 1},
    {"batch", FLAG_INTEGER, AT(size[GEMM_BATCH]), "N", "products", "1", 1},
    {0},
};

static const flag operation_flags[] = {
    {"trans-a", FLAG_SWITCH, AT(size[GEMM_TRANS_A]), .help = "a is stored as K by M"},
    {"trans-b", FLAG_SWITCH, AT(size[GEMM_TRANS_B]), .help = "b is stored as N by K"},
    {"column-major", FLAG_SWITCH, AT(column_major), .help = "random matrices are stored as in BLAS"},
    {"b-dtype", FLAG_CHOICE, AT(sum.filter_dtype), "s8|u8|f8e4m3|f8e5m2",
     .help = "b's type, if it is not a's"},
    {"a-zero-point", FLAG_TEXT, AT(sum.input_zero_point), "N|FILE.npy",
     .help = "taken from each s8 or u8 of a"},
    {"b-zero-point", FLAG_TEXT, AT(sum.filter_zero_point), "N|FILE.npy",
     .help = "likewise for b; one value, or one for each column"},
    {0},
};

static const flag file_flags[] = {
    {"a", FLAG_TEXT, AT(sum.input), "FILE.npy", .help = "a vector, a matrix, or a batch of matrices"},
    {"b", FLAG_TEXT, AT(sum.filter), "FILE.npy", .help = "likewise; batches broadcast as in numpy.matmul"},
    {"bias", FLAG_TEXT, AT(sum.bias), "FILE.npy", .help = "a value for each column"},
    {"addend", FLAG_TEXT, AT(sum.addend), "FILE.npy", .help = "of any shape that broadcasts to y's"},
    {"output", FLAG_TEXT, AT(sum.output), "FILE.npy", .help = "where to write y"},
    {"save-workspace", FLAG_SWITCH, AT(sum.save_workspace),
     .help = "write a, b and y as .npy files in this folder"},
    {"shapes", FLAG_TEXT, AT(sum.shapes), "TABLE.csv",
     .help = "run each row on random data; flags override it"},
    {0},
};

static const flag_group groups[] = {
    {"Sizes", size_flags, 0},
    {"Operation", operation_flags, 0},
    {"Epilogue", epilogue_flags, AT(sum)},
    {"Files", file_flags, 0},
    {"Running", running_flags, AT(sum.common)},
    {"Choice of kernel", planning_flags, AT(sum.common)},
    {0},
};

const command gemm_command = {
    .syntax = {.command = "gemm",
               .summary =
                   "Multiply matrices: y = activation(alpha * scale * a b + bias + beta * addend)\n"
                   "                       * output-scale + output-zero-point.\n"
                   "Without files it times seeded random data, of type f16 unless --dtype names another.",
               .examples = "  warpknit gemm --m=4096 --n=4096 --k=4096 --dtype=bf16\n"
                           "  warpknit gemm --a=a.npy --b=b.npy --trans-b --output=c.npy\n",
               .groups = groups},
    .flags_size = sizeof(gemm_flags),
    .run = gemm_run,
};
