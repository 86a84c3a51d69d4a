#include "activation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    int parameters;
} activations[] = {
    [WK_IDENTITY] = {"none", 0},
    [WK_RELU] = {"relu", 0},
    [WK_CLAMP] = {"clamp", 2},
    [WK_LEAKY_RELU] = {"leaky-relu", 1},
    [WK_GELU] = {"gelu", 0},
    [WK_GELU_TANH] = {"gelu-tanh", 0},
    [WK_GELU_SIGMOID] = {"gelu-sigmoid", 0},
    [WK_SILU] = {"silu", 0},
    [WK_SIGMOID] = {"sigmoid", 0},
};

/* Reads ":A,B", with just `count` numbers. */
static bool parse_parameters(const char *text, int count, float *parameters)
{
    for (int i = 0; i < count; i++) {
        if (*text++ != (i ? ',' : ':'))
            return false;
        char *end = NULL;
        parameters[i] = strtof(text, &end);
        if (end == text || isnan(parameters[i]))
            return false;
        text = end;
    }
    return !*text;
}

exit_status activation_parse(const char *text, wk_epilogue *epilogue)
{
    if (!text)
        return EXIT_OK;
    const size_t length = strcspn(text, ":");
    for (int i = 0; i < COUNT_OF(activations); i++)
        if (strlen(activations[i].name) == length && strncasecmp(activations[i].name, text, length) == 0 &&
            parse_parameters(text + length, activations[i].parameters, epilogue->parameter)) {
            epilogue->activation = (wk_activation)i;
            return EXIT_OK;
        }
    return fail(EXIT_BAD_INPUT, "--activation is '%.100s'; it must be none or one of " ACTIVATION_CHOICES,
                text);
}
