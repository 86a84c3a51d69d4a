#include "activation.h"
#include "sum.h"

#define AT(member) offsetof(sum_flags, member)

const flag epilogue_flags[] = {
    {"alpha", FLAG_NUMBER, AT(alpha), "X", "multiplies the sum", .fallback = "1"},
    {"scale", FLAG_TEXT, AT(scale), "X|FILE.npy",
     .help = "likewise; one value, or one for each output channel"},
    {"bias-dtype", FLAG_CHOICE, AT(bias_dtype), "f32|f16|bf16|s32",
     .help = "the bias's type; without --bias, the bias is random"},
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
