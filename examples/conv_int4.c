/* A whole int4 convolution: a 3x3 filter over an 8x8 image, on the GPU if there is one. */
#include <warpknit.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(wk_status status)
{
    if (status != WK_OK) {
        fprintf(stderr, "%s\n", wk_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    /* Shapes are in logical order (N, C, H, W). In memory the channels come last, two to a byte. */
    const wk_tensor image = wk_tensor_channels_last(WK_S4, 4, (int64_t[]){1, 32, 8, 8});
    const wk_tensor filter = wk_tensor_channels_last(WK_S4, 4, (int64_t[]){32, 32, 3, 3});
    uint8_t pixels[8][8][32 / 2], weights[32][3][3][32 / 2];
    memset(pixels, 0x11, sizeof pixels);   /* every element is 1 */
    memset(weights, 0x22, sizeof weights); /* every element is 2 */

    wk_epilogue epilogue = WK_EPILOGUE_INIT;
    epilogue.alpha = 1.0F / 96; /* brings the sums into int4's range */
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    desc.x = desc.y = &image;
    desc.w = &filter;
    desc.pad_before[0] = desc.pad_before[1] = desc.pad_after[0] = desc.pad_after[1] = 1;
    desc.epilogue = &epilogue;

    wk_device *device;
    void *x, *w, *y;
    check(wk_device_open("auto", &device));
    check(wk_allocate(device, sizeof pixels, &x));
    check(wk_allocate(device, sizeof weights, &w));
    check(wk_allocate(device, sizeof pixels, &y));
    check(wk_upload(device, x, pixels, sizeof pixels, NULL));
    check(wk_upload(device, w, weights, sizeof weights, NULL));
    wk_conv_args args = WK_CONV_ARGS_INIT;
    args.x = x;
    args.w = w;
    args.y = y;
    check(wk_conv(device, &desc, &args, NULL, NULL));
    check(wk_download(device, pixels, y, sizeof pixels, NULL));
    printf("corner %d, edge %d, middle %d\n", pixels[0][0][0] & 15, pixels[0][4][0] & 15,
           pixels[4][4][0] & 15);

    wk_free(device, x);
    wk_free(device, w);
    wk_free(device, y);
    wk_device_close(device);
}
