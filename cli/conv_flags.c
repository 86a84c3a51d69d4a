#include "activation.h"
#include "command.h"
#include "conv.h"

#define AT(member) offsetof(conv_flags, member)

static const flag size_flags[] = {
    {"n", FLAG_INTEGER, AT(size[SIZE_N]), "N", "batch", "1", 1},
    {"h", FLAG_INTEGER, AT(size[SIZE_IMAGE + HEIGHT]), "N", "input height", "32", 1},
    {"w", FLAG_INTEGER, AT(size[SIZE_IMAGE + WIDTH]), "N", "input width", "32", 1},
    {"c", FLAG_INTEGER, AT(size[SIZE_C]), "N", "input channels, of all groups", "32", 1},
    {"k", FLAG_INTEGER, AT(size[SIZE_K]), "N", "output channels, of all groups", "32", 1},
    {"r", FLAG_INTEGER, AT(size[SIZE_FILTER + HEIGHT]), "N", "filter height", "3", 1},
    {"s", FLAG_INTEGER, AT(size[SIZE_FILTER + WIDTH]), "N", "filter width", "3", 1},
    {"d", FLAG_INTEGER, AT(size[SIZE_IMAGE + DEPTH]), "N", "input depth, for 3D", "1", 1},
    {"t", FLAG_INTEGER, AT(size[SIZE_FILTER + DEPTH]), "N", "filter depth, for 3D", "1", 1},
    {"groups", FLAG_INTEGER, AT(size[SIZE_GROUPS]), "N", "groups of channels", "1", 1},
    {0},
};

static const flag operation_flags[] = {
    {"stride", FLAG_LIST, AT(stride), "N[,N...]", "one value, or one for each axis", "1", 1},
    {"dilation", FLAG_LIST, AT(dilation), "N[,N...]", "likewise", "1", 1},
    {"pad", FLAG_LIST, AT(pad), "N[,N...]",
     .help = "likewise, or top,left,bottom,right (default half the filter; 0 with files)"},
    {"mode", FLAG_CHOICE, AT(mode), "correlation|convolution", "convolution mirrors the filter",
     .fallback = "correlation"},
    {"layout", FLAG_CHOICE, AT(layout), "nhwc|nchw", "in memory and in files; the filter is KRSC or KCRS",
     .fallback = "nhwc"},
    {"filter-dtype", FLAG_CHOICE, AT(filter_dtype), "s8|u8|f8e4m3|f8e5m2",
     .help = "the filter's type, if it is not the input's"},
    {"input-zero-point", FLAG_TEXT, AT(input_zero_point), "N|FILE.npy",
     .help = "taken from each s8 or u8 of x"},
    {"filter-zero-point", FLAG_TEXT, AT(filter_zero_point), "N|FILE.npy",
     .help = "likewise for w; one value, or one for each output channel"},
    {"pack-filter", FLAG_SWITCH, AT(pack_filter), .help = "repack the filter once, not in every run"},
    {0},
};

static const flag epilogue_flags[] = {
    {"alpha", FLAG_NUMBER, AT(alpha), "X", "multiplies the sum", .fallback = "1"},
    {"scale", FLAG_TEXT, AT(scale), "X|FILE.npy",
     .help = "likewise; one value, or one for each output channel"},
    {"beta", FLAG_NUMBER, AT(beta), "X", .help = "multiplies the addend (default 0; 1 with --addend)"},
    {"activation", FLAG_TEXT, AT(activation), ACTIVATION_CHOICES,
     .help = "applied after the bias and the addend"},
    {"epilogue", FLAG_TEXT, AT(expression), "EXPRESSION",
     .help = "C in its place, such as 'v > 0 ? v : 0.1f * v'; on a GPU only"},
    {"output-scale", FLAG_TEXT, AT(output_scale), "X|FILE.npy",
     .help = "multiplies what that gives; one value, or one for each output channel"},
    {"output-zero-point", FLAG_TEXT, AT(output_zero_point), "N|FILE.npy", .help = "added last"},
    {0},
};

static const flag file_flags[] = {
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "x, with 1, 2 or 3 spatial axes"},
    {"filter", FLAG_TEXT, AT(filter), "FILE.npy", .help = "w"},
    {"bias", FLAG_TEXT, AT(bias), "FILE.npy", .help = "a value for each output channel"},
    {"addend", FLAG_TEXT, AT(addend), "FILE.npy", .help = "of y's shape"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where to write y"},
    {"save-workspace", FLAG_SWITCH, AT(save_workspace),
     .help = "write the operands and the result as .npy files in this folder"},
    {0},
};

static const flag table_flags[] = {
    {"shapes", FLAG_TEXT, AT(shapes), "TABLE.csv", .help = "run each row; flags override the columns"},
    {"benchmark", FLAG_SWITCH, AT(benchmark),
     .help = "run 17 layers at batches 1 to 512 (1 on the CPU; --n picks one)"},
    {0},
};

static const flag_group groups[] = {
    {"Sizes", size_flags, 0},
    {"Operation", operation_flags, 0},
    {"Epilogue", epilogue_flags, 0},
    {"Files", file_flags, 0},
    {"Many layers", table_flags, 0},
    {"Running", running_flags, AT(common)},
    {"Choice of kernel", planning_flags, AT(common)},
    {0},
};

const command conv_command = {
    .syntax = {.command = "conv",
               .summary =
                   "Convolve: y = activation(alpha * scale * conv(x, w) + bias + beta * addend)\n"
                   "              * output-scale + output-zero-point.\n"
                   "Without files it times seeded random data, of type s4 unless --dtype names another.\n"
                   "With files it runs once, and the sizes and the type are theirs.",
               .examples =
                   "  warpknit conv --n=32 --h=224 --w=224 --c=128 --k=256 --r=1 --s=1 --ref-check\n"
                   "  warpknit conv --input=x.npy --filter=w.npy --layout=nchw --pad=1 --output=y.npy\n"
                   "  warpknit conv --benchmark --dtype=f16 --n=32 --tune\n",
               .groups = groups},
    .flags_size = sizeof(conv_flags),
    .run = conv_run,
};
