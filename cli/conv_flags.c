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
    {"pass", FLAG_CHOICE, AT(pass), "forward|data-gradient|weight-gradient|bias-gradient",
     "a gradient is alpha * gradient + beta * addend", .fallback = "forward"},
    {"transposed", FLAG_SWITCH, AT(transposed),
     .help = "a transposed convolution; its filter is C, K / groups"},
    {"output-padding", FLAG_LIST, AT(output_padding), "N[,N...]", "lengthens its output", .fallback = "0"},
    {"stride", FLAG_LIST, AT(stride), "N[,N...]", "one value, or one for each axis", "1", 1},
    {"dilation", FLAG_LIST, AT(dilation), "N[,N...]", "likewise", "1", 1},
    {"pad", FLAG_LIST, AT(pad), "N[,N...]",
     .help = "likewise, or top,left,bottom,right (default half the filter; 0 with files)"},
    {"mode", FLAG_CHOICE, AT(mode), "correlation|convolution", "convolution mirrors the filter",
     .fallback = "correlation"},
    {"layout", FLAG_CHOICE, AT(layout), "nhwc|nchw", "in memory and in files; the filter is KRSC or KCRS",
     .fallback = "nhwc"},
    {"filter-dtype", FLAG_CHOICE, AT(sum.filter_dtype), "s8|u8|f8e4m3|f8e5m2",
     .help = "the filter's type, if it is not the input's"},
    {"input-zero-point", FLAG_TEXT, AT(sum.input_zero_point), "N|FILE.npy",
     .help = "taken from each s8 or u8 of x"},
    {"filter-zero-point", FLAG_TEXT, AT(sum.filter_zero_point), "N|FILE.npy",
     .help = "likewise for w; one value, or one for each output channel"},
    {"pack-filter", FLAG_SWITCH, AT(pack_filter), .help = "repack the filter once, not in every run"},
    {0},
};

static const flag file_flags[] = {
    {"input", FLAG_TEXT, AT(sum.input), "FILE.npy", .help = "x, with 1, 2 or 3 spatial axes"},
    {"filter", FLAG_TEXT, AT(sum.filter), "FILE.npy", .help = "w"},
    {"grad-output", FLAG_TEXT, AT(sum.grad_output), "FILE.npy", .help = "dy, for a gradient"},
    {"bias", FLAG_TEXT, AT(sum.bias), "FILE.npy", .help = "a value for each output channel"},
    {"addend", FLAG_TEXT, AT(sum.addend), "FILE.npy", .help = "of the result's shape"},
    {"output", FLAG_TEXT, AT(sum.output), "FILE.npy", .help = "where to write the result"},
    {"save-workspace", FLAG_SWITCH, AT(sum.save_workspace),
     .help = "write the operands and the result as .npy files in this folder"},
    {0},
};

static const flag table_flags[] = {
    {"shapes", FLAG_TEXT, AT(sum.shapes), "TABLE.csv", .help = "run each row; flags override the columns"},
    {"benchmark", FLAG_SWITCH, AT(benchmark),
     .help = "run 17 layers at batches 1 to 512 (1 on the CPU; --n picks one)"},
    {0},
};

static const flag spread_flags[] = {
    {"devices", FLAG_TEXT, AT(devices), "A[,B...]",
     .help = "keep the batch on the host, and stream it through these"},
    {"chunk", FLAG_INTEGER, AT(chunk), "N", "samples that a device takes at a time", .minimum = 1},
    {0},
};

static const flag_group groups[] = {
    {"Sizes", size_flags, 0},
    {"Operation", operation_flags, 0},
    {"Epilogue", epilogue_flags, AT(sum)},
    {"Files", file_flags, 0},
    {"Many layers", table_flags, 0},
    {"Large batches and many devices", spread_flags, 0},
    {"Running", running_flags, AT(sum.common)},
    {"Choice of kernel", planning_flags, AT(sum.common)},
    {0},
};

const command conv_command = {
    .syntax =
        {.command = "conv",
         .summary = "Convolve: y = activation(alpha * scale * conv(x, w) + bias + beta * addend)\n"
                    "              * output-scale + output-zero-point.\n"
                    "Without files it times seeded random data, of type s4 unless --dtype names another\n"
                    "(f16 for gradients and with --transposed).\n"
                    "With files it runs once, and the sizes and the type are theirs.",
         .examples =
             "  warpknit conv --n=32 --h=224 --w=224 --c=128 --k=256 --r=1 --s=1 --ref-check\n"
             "  warpknit conv --input=x.npy --filter=w.npy --layout=nchw --pad=1 --output=y.npy\n"
             "  warpknit conv --pass=weight-gradient --input=x.npy --grad-output=dy.npy --output=dw.npy\n"
             "  warpknit conv --benchmark --dtype=f16 --n=32 --tune\n",
         .groups = groups},
    .flags_size = sizeof(conv_flags),
    .run = conv_run,
};
