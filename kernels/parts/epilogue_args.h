/* The run-time arguments of the epilogue. The host includes this file too, and src/cuda/epilogue.h fills it.
 */
#pragma once

/* The values of wk_activation, and one more. */
#define ACTIVATION_IDENTITY 0
#define ACTIVATION_RELU 1
#define ACTIVATION_CLAMP 2
#define ACTIVATION_LEAKY_RELU 3
#define ACTIVATION_GELU 4
#define ACTIVATION_GELU_TANH 5
#define ACTIVATION_GELU_SIGMOID 6
#define ACTIVATION_SILU 7
#define ACTIVATION_SIGMOID 8
#define ACTIVATION_EXPRESSION 9

/* A value for each output channel. Strides here are in elements. */
typedef struct {
    const char *data;
    long long stride;
} channel_vector;

typedef struct {
    long long image, channel, depth, height, width;
} tensor_strides;

typedef struct {
    char *y;
    const char *addend;
    tensor_strides y_strides, addend_strides;
    channel_vector bias, scale, out_scale;
    float alpha, beta, parameter[2], out_zero_point;
} epilogue_args;
