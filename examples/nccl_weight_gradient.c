/* Data parallelism in one process: each GPU computes the weight gradient of its share of the batch, and NCCL
 * leaves the sum on all of them. Both libraries use each GPU's primary context and its legacy stream, so
 * nothing waits between the two steps. */
#include <warpknit.h>

#include <nccl.h>

#include <stdio.h>
#include <stdlib.h>

enum { MAX_GPUS = 16, BATCH = 21, SIDE = 8, CHANNELS = 16, TAPS = 3, OUT = SIDE - TAPS + 1 };
enum { WEIGHTS = CHANNELS * TAPS * TAPS * CHANNELS };

typedef struct {
    wk_device *device;
    void *x, *dy, *dw;
} gpu;

static void check(wk_status status)
{
    if (status != WK_OK) {
        fprintf(stderr, "%s\n", wk_last_error());
        exit(EXIT_FAILURE);
    }
}

static void check_nccl(ncclResult_t result)
{
    if (result != ncclSuccess) {
        fprintf(stderr, "NCCL: %s\n", ncclGetErrorString(result));
        exit(EXIT_FAILURE);
    }
}

static void *copy_to(wk_device *device, const float *values, const wk_tensor *tensor)
{
    void *memory;
    check(wk_allocate(device, wk_tensor_bytes(tensor), &memory));
    check(wk_upload(device, memory, values, wk_tensor_bytes(tensor), NULL));
    return memory;
}

static void start_gradient(gpu *g, const float *images, const float *gradients, int64_t samples)
{
    const wk_tensor x = wk_tensor_channels_last(WK_F32, 4, (int64_t[]){samples, CHANNELS, SIDE, SIDE});
    const wk_tensor dy = wk_tensor_channels_last(WK_F32, 4, (int64_t[]){samples, CHANNELS, OUT, OUT});
    const wk_tensor w = wk_tensor_channels_last(WK_F32, 4, (int64_t[]){CHANNELS, CHANNELS, TAPS, TAPS});
    wk_conv_desc conv = WK_CONV_DESC_INIT;
    conv.x = &x;
    conv.w = &w;
    conv.y = &dy;
    wk_conv_gradient_desc desc = WK_CONV_GRADIENT_DESC_INIT;
    desc.conv = &conv;
    desc.gradient = WK_WEIGHT_GRADIENT;
    desc.result = &w;

    g->x = copy_to(g->device, images, &x);
    g->dy = copy_to(g->device, gradients, &dy);
    check(wk_allocate(g->device, wk_tensor_bytes(&w), &g->dw));
    wk_conv_gradient_args args = WK_CONV_GRADIENT_ARGS_INIT;
    args.x = g->x;
    args.dy = g->dy;
    args.result = g->dw;
    check(wk_conv_gradient(g->device, &desc, &args, NULL, NULL));
}

static void print_and_close(const gpu *g, int index)
{
    float dw[WEIGHTS], least = 1e30F, most = -1e30F;
    check(wk_download(g->device, dw, g->dw, sizeof dw, NULL));
    for (int i = 0; i < WEIGHTS; i++) {
        least = dw[i] < least ? dw[i] : least;
        most = dw[i] > most ? dw[i] : most;
    }
    printf("cuda:%d has gradients from %g to %g\n", index, least, most);
    wk_free(g->device, g->x);
    wk_free(g->device, g->dy);
    wk_free(g->device, g->dw);
    wk_device_close(g->device);
}

int main(void)
{
    /* Image n is all n and dy is all 1, so every gradient is OUT * OUT times the sum of 0 to BATCH - 1. */
    static float images[BATCH][SIDE * SIDE * CHANNELS], gradients[BATCH][OUT * OUT * CHANNELS];
    for (int n = 0; n < BATCH; n++) {
        for (int i = 0; i < SIDE * SIDE * CHANNELS; i++)
            images[n][i] = (float)n;
        for (int i = 0; i < OUT * OUT * CHANNELS; i++)
            gradients[n][i] = 1;
    }

    wk_system_info system = WK_SYSTEM_INFO_INIT;
    check(wk_system_get_info(&system));
    if (system.gpus == 0) {
        fprintf(stderr, "%s\n", system.gpu_advice);
        return EXIT_FAILURE;
    }
    const int count = system.gpus < MAX_GPUS ? system.gpus : MAX_GPUS;
    ncclComm_t communicators[MAX_GPUS];
    check_nccl(ncclCommInitAll(communicators, count, NULL));

    gpu gpus[MAX_GPUS];
    for (int i = 0; i < count; i++) {
        const int first = BATCH * i / count, end = BATCH * (i + 1) / count;
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", i);
        check(wk_device_open(name, &gpus[i].device));
        start_gradient(&gpus[i], images[first], gradients[first], end - first);
    }

    /* One thread speaks for several GPUs, so their calls must form a group. */
    check_nccl(ncclGroupStart());
    for (int i = 0; i < count; i++)
        check_nccl(
            ncclAllReduce(gpus[i].dw, gpus[i].dw, WEIGHTS, ncclFloat, ncclSum, communicators[i], NULL));
    check_nccl(ncclGroupEnd());

    for (int i = 0; i < count; i++)
        print_and_close(&gpus[i], i);
    for (int i = 0; i < count; i++)
        check_nccl(ncclCommDestroy(communicators[i]));
}
