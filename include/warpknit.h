/* warpknit: deep-learning kernels for NVIDIA GPUs and for the CPU. This is the whole C API.
 *
 * Open a device, describe an operation, plan it once and run the plan as often as you like.
 *
 * Errors.   A call that can fail returns a wk_status, and wk_last_error() then names the cause. A refused
 *           call leaves its outputs untouched. The library never prints, exits or aborts.
 * Structs.  One that starts with `size` may grow in later releases: start from its WK_*_INIT macro, which
 *           sets the size and the defaults. Nothing that you pass is kept after the call returns.
 * Threads.  Any thread may use a device or a plan, also while others do, until it is closed or destroyed.
 * Forks.    A child may use the CPU. If its parent had started CUDA, every use of a GPU gives an error.
 * Memory.   Data pointers belong to the device: host memory on the CPU, device memory on a GPU, whether it
 *           comes from wk_allocate, the CUDA runtime, the driver API or a framework.
 * Streams.  A wk_stream is a cudaStream_t or CUstream; NULL is the legacy stream. The CPU ignores it.
 */
#ifndef WARPKNIT_H
#define WARPKNIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WK_API __attribute__((visibility("default")))

#define WK_VERSION_MAJOR 0
#define WK_VERSION_MINOR 1
#define WK_VERSION_PATCH 0

/* The version of the library that is loaded, as "MAJOR.MINOR.PATCH". */
WK_API const char *wk_version(void);

/* ---- Errors ---------------------------------------------------------------------------------------- */

typedef enum wk_status {
    WK_OK = 0,
    WK_ERR_INVALID = 1,       /* an argument is wrong, whatever the device */
    WK_ERR_UNSUPPORTED = 2,   /* a legal request that this device has no kernel for */
    WK_ERR_MISSING = 3,       /* the driver, NVRTC or the device is absent or too old */
    WK_ERR_OUT_OF_MEMORY = 4, /* on the host or on the device */
    WK_ERR_COMPILE = 5,       /* NVRTC rejected a kernel; the message holds its log */
    WK_ERR_DEVICE = 6         /* the driver or the operating system reported a failure */
} wk_status;

/* Why this thread's latest failed call failed. Valid until the thread's next call to the library. */
WK_API const char *wk_last_error(void);

/* ---- Types and tensors ----------------------------------------------------------------------------- */

typedef enum wk_dtype {
    WK_F32 = 1,
    WK_F16 = 2,
    WK_BF16 = 3,
    WK_S32 = 4,
    WK_S8 = 5,
    /* Two to a byte, the lower index in the low nibble. Channels are adjacent (stride 1) and every other
     * stride is even, so each pixel starts on a byte. With an odd number of channels the spare nibble
     * belongs to the tensor: it is ignored in an input and set to zero in an output. */
    WK_S4 = 6,
    WK_U8 = 7,
    WK_F8E4M3 = 8, /* no infinity; the largest is 448 */
    WK_F8E5M2 = 9,
    /* Convolutions and matrix products take neither of these two. */
    WK_S64 = 10, /* indices and counts */
    WK_BOOL = 11 /* a byte: an output is 0 or 1, and in an input all but 0 is true */
} wk_dtype;

/* "f16", "s4" and so on, or NULL if `dtype` is not a type. */
WK_API const char *wk_dtype_name(wk_dtype dtype);

/* Bits in one element, or 0 if `dtype` is not a type. */
WK_API int wk_dtype_bits(wk_dtype dtype);

#define WK_MAX_RANK 8

/* How a tensor lies in memory. The shape is always in logical order, such as (N, C, H, W); the strides
 * alone tell NHWC from NCHW. This struct will not grow. */
typedef struct wk_tensor {
    wk_dtype dtype;
    int32_t rank;
    int64_t shape[WK_MAX_RANK];
    int64_t strides[WK_MAX_RANK]; /* in elements, not negative */
    int64_t alignment;            /* a power of two that you promise the address is a multiple of */
} wk_tensor;

/* A tensor without gaps, aligned to 16 bytes, whose last axis is the fastest in memory (NCHW, KCRS) or
 * whose axis 1 is (NHWC, KRSC). A bad rank or shape is reported by the call that is given the tensor. */
WK_API wk_tensor wk_tensor_contiguous(wk_dtype dtype, int rank, const int64_t *shape);
WK_API wk_tensor wk_tensor_channels_last(wk_dtype dtype, int rank, const int64_t *shape);

/* The bytes from a tensor's first element to the end of its last: 0 if it is empty, -1 if it is invalid. */
WK_API int64_t wk_tensor_bytes(const wk_tensor *tensor);

/* ---- Devices --------------------------------------------------------------------------------------- */

typedef struct wk_device wk_device;
typedef void *wk_stream;

/* `name` is "cpu", "cuda:N", "cuda" (the first GPU) or "auto" (the first GPU if there is one, or else the
 * CPU). A GPU uses its primary context, as the CUDA runtime does. No call changes the current context. */
WK_API wk_status wk_device_open(const char *name, wk_device **device);

/* Opens the GPU of a CUcontext of yours, which must outlive the device. */
WK_API wk_status wk_device_open_context(void *context, wk_device **device);

/* Destroy the device's plans, modules and timers, and any graph that captured them, first. NULL is ignored.
 */
WK_API void wk_device_close(wk_device *device);

typedef struct wk_device_info {
    size_t size;
    const char *name;  /* "cpu" or "cuda:N"; the strings live as long as the device */
    const char *model; /* such as "NVIDIA H100 80GB HBM3" */
    bool is_gpu;
    int32_t compute_capability; /* 90 for 9.0; 0 on the CPU */
    int32_t processors;         /* multiprocessors, or the threads that the CPU back end uses */
    int32_t max_threads_per_block;
    int64_t memory_bytes;
    int64_t cache_bytes; /* the last level */
    int64_t shared_bytes_per_block;
    int64_t shared_bytes_per_processor;
} wk_device_info;
#define WK_DEVICE_INFO_INIT                                            \
    {                                                                  \
        sizeof(wk_device_info), NULL, NULL, false, 0, 0, 0, 0, 0, 0, 0 \
    }

WK_API wk_status wk_device_get_info(const wk_device *device, wk_device_info *info);

/* What the library finds on this machine. The strings live as long as the process. */
typedef struct wk_system_info {
    size_t size;
    int32_t gpus;
    int32_t driver_version;   /* 13000 for CUDA 13.0; 0 if there is no driver */
    int32_t nvrtc_version;    /* likewise */
    const char *nvrtc_path;   /* NULL if there is no NVRTC */
    const char *gpu_advice;   /* why no GPU can be used and how to get one going; NULL if one can */
    const char *nvrtc_advice; /* likewise for NVRTC */
    const char *cache_folder; /* compiled kernels; NULL if there is no place for them */
    const char *tuning_file;  /* tuning records; likewise */
} wk_system_info;
#define WK_SYSTEM_INFO_INIT                                           \
    {                                                                 \
        sizeof(wk_system_info), 0, 0, 0, NULL, NULL, NULL, NULL, NULL \
    }

WK_API wk_status wk_system_get_info(wk_system_info *info);

/* ---- Memory and time, for programs that have no other way to reach the device ---------------------- */

/* Uninitialised memory, aligned to 256 bytes. Zero bytes give NULL, which wk_free ignores. */
WK_API wk_status wk_allocate(wk_device *device, int64_t bytes, void **memory);
WK_API void wk_free(wk_device *device, void *memory);

/* Likewise, but host memory that is pinned, so that every GPU copies it at the full speed of its bus. Free it
 * through the same device. The CPU gives ordinary memory. */
WK_API wk_status wk_allocate_pinned(wk_device *device, int64_t bytes, void **memory);
WK_API void wk_free_pinned(wk_device *device, void *memory);

/* Copies come after the work that is already in `stream`, and are complete when the call returns. */
WK_API wk_status wk_upload(wk_device *device, void *to, const void *from_host, int64_t bytes,
                           wk_stream stream);
WK_API wk_status wk_download(wk_device *device, void *to_host, const void *from, int64_t bytes,
                             wk_stream stream);

/* Waits for the work in `stream`, and reports a failure in it. */
WK_API wk_status wk_synchronize(wk_device *device, wk_stream stream);

/* Measures the work put into a stream between start and stop; stop waits for it. One thread at a time. */
typedef struct wk_timer wk_timer;
WK_API wk_status wk_timer_create(wk_device *device, wk_timer **timer);
WK_API wk_status wk_timer_start(wk_timer *timer, wk_stream stream);
WK_API wk_status wk_timer_stop(wk_timer *timer, wk_stream stream, double *milliseconds);
WK_API void wk_timer_destroy(wk_timer *timer);

/* ---- Plans ----------------------------------------------------------------------------------------- */

/* An operation with its kernels chosen and compiled. It never changes. Running it on a GPU only launches:
 * it does not allocate, compile or wait, so it can be captured in a CUDA graph. On the CPU a run blocks.
 * The same plan gives the same bits on every run. */
typedef struct wk_plan wk_plan;

/* Every effort takes the problem's tuning record if there is one. The efforts differ in what comes next. */
typedef enum wk_effort {
    WK_EFFORT_DEFAULT = 0, /* WK_EFFORT_MODEL in wk_*_plan, and WK_EFFORT_REUSE in a one-call form */
    WK_EFFORT_REUSE = 1,   /* a suitable kernel that is loaded or bundled, or else as WK_EFFORT_MODEL */
    WK_EFFORT_MODEL = 2,   /* the best configuration by the cost model */
    WK_EFFORT_TUNE = 3     /* check and time the model's best few, and record the winner */
} wk_effort;

typedef enum wk_tensor_cores {
    WK_TENSOR_CORES_UNSET = 0, /* as $WARPKNIT_TENSOR_CORES says (auto, require or forbid), or else auto */
    WK_TENSOR_CORES_AUTO = 1,
    /* Binds matrix products, attention, and convolutions with one group but for their bias gradients. Gives
     * WK_ERR_UNSUPPORTED if it cannot be met. */
    WK_TENSOR_CORES_REQUIRE = 2,
    WK_TENSOR_CORES_FORBID = 3 /* no matrix instruction at all; WK_MATH_TF32 then runs as f32 */
} wk_tensor_cores;

typedef void *wk_workspace_source(void *context, int64_t bytes);

/* Wherever these are taken, NULL means WK_PLAN_OPTIONS_INIT. */
typedef struct wk_plan_options {
    size_t size;
    wk_effort effort;
    int32_t tune_candidates; /* how many configurations WK_EFFORT_TUNE times; with 0 the library chooses */
    int64_t workspace_limit; /* in bytes */
    /* NULL, or settings that the plan must have, such as "family=conv_wgmma tile=128x128x64 split_k=2".
     * Tuning under a pin, or under a limit that rules a choice out, is not recorded.
     * Names and values may change between releases. */
    const char *pin;
    wk_tensor_cores tensor_cores;
    /* Neither the batch size nor tuning changes a sample's bits, on one architecture with one release. The
     * samples of a matrix product are its rows. Weight and bias gradients sum over the batch, and ignore it.
     */
    bool batch_invariant;
    /* 0, or an older compute capability, such as 75, whose kernels the GPU is to run instead of its own. */
    int32_t compute_capability;
    /* NULL, or where a one-call form gets its workspace, such as a framework's allocator. The memory is
     * aligned to 16 bytes, and lasts until the stream has done that call's work. NULL from it gives
     * WK_ERR_OUT_OF_MEMORY. */
    wk_workspace_source *get_workspace;
    void *workspace_context;
} wk_plan_options;
#define WK_PLAN_OPTIONS_INIT                                                                             \
    {                                                                                                    \
        sizeof(wk_plan_options), WK_EFFORT_DEFAULT, 0, INT64_MAX, NULL, WK_TENSOR_CORES_UNSET, false, 0, \
            NULL, NULL                                                                                   \
    }

/* The strings live as long as the plan. They are for people, and may change between releases. */
typedef struct wk_plan_info {
    size_t size;
    int64_t workspace_bytes;     /* what each run needs: uninitialised, aligned to 16 bytes */
    int64_t packed_filter_bytes; /* what wk_pack_filter writes; 0 if it cannot take this plan */
    bool tensor_cores;
    const char *family;      /* in a plan of several parts, that of the part that should take longest */
    const char *choice;      /* every setting; as a pin it gives this plan again */
    const char *instruction; /* the one that does the multiplying */
    const char *origin;      /* of the choice: "model", "reuse", "record", "tuner" or "bundle" */
    const char
        *explanation; /* lines of text: all of the above, the runners-up, why other families declined */
    const char *record_error; /* NULL, unless saving the tuner's choice failed: then the reason */
} wk_plan_info;
#define WK_PLAN_INFO_INIT                                                     \
    {                                                                         \
        sizeof(wk_plan_info), 0, 0, false, NULL, NULL, NULL, NULL, NULL, NULL \
    }

WK_API wk_status wk_plan_get_info(const wk_plan *plan, wk_plan_info *info);

/* Calls `visit` with each choice that could run the plan's problem on its device, the model's best first.
 * In a plan of several parts they differ in the part that should take longest.
 * A choice can be used as a pin; the string lives until `visit` returns. */
typedef void wk_choice_visitor(void *context, const char *choice, double modelled_microseconds);
WK_API wk_status wk_plan_list_choices(const wk_plan *plan, wk_choice_visitor *visit, void *context);

/* Work that was already launched is not affected. NULL is ignored. */
WK_API void wk_plan_destroy(wk_plan *plan);

/* ---- Bundles: deploying without NVRTC -------------------------------------------------------------- */

/* Writes the kernels and the tuning records that the device's plans have used so far, with those of its
 * bundles, to one file, which appears whole or not at all. Your own kernels are not included. */
WK_API wk_status wk_bundle_export(wk_device *device, const char *path);

/* Gives a bundle to the plans that are made from now on; a device loads $WARPKNIT_BUNDLE when it opens. If
 * there is no NVRTC, every effort then takes the best bundled kernel, and gives WK_ERR_MISSING if none
 * serves. The kernels of another release or architecture are passed over. A damaged bundle gives
 * WK_ERR_INVALID. A bundle is code: never take one from someone you do not trust. */
WK_API wk_status wk_bundle_load(wk_device *device, const char *path);
WK_API wk_status wk_bundle_load_memory(wk_device *device, const void *data, int64_t bytes);

/* ---- The epilogue: from a sum of products to an output element ------------------------------------- */

typedef enum wk_activation {
    WK_IDENTITY = 0,
    WK_RELU = 1,         /* like the next two, it keeps NaN */
    WK_CLAMP = 2,        /* to [parameter[0], parameter[1]] */
    WK_LEAKY_RELU = 3,   /* v < 0 ? parameter[0] * v : v */
    WK_GELU = 4,         /* v / 2 * (1 + erf(v / sqrt(2))) */
    WK_GELU_TANH = 5,    /* v / 2 * (1 + tanh(sqrt(2 / pi) * (v + 0.044715 * v^3))) */
    WK_GELU_SIGMOID = 6, /* v * sigmoid(1.702 * v) */
    WK_SILU = 7,         /* v * sigmoid(v) */
    WK_SIGMOID = 8
} wk_activation;

/* Floating-point inputs sum in f32. Integers sum in s32: exactly up to 131,071 terms of s8, 33,025 with u8 or
 * zero points and 33,554,431 of s4, and with saturation beyond. Then, in f32 and in this order on every
 * device:
 *
 *     sum = sum + bias[k]              if the bias is s32 (an integer addition that saturates)
 *     a   = alpha * scale[k]
 *     v   = fma(a, sum, bias[k])       if the bias is floating-point; otherwise v = a * sum
 *     v   = fma(beta, addend, v)       unless beta is 0: then the addend is not read
 *     v   = activation(v)
 *     v   = fma(v, out_scale[k], out_zero_point)   if either is set
 *     y   = v, rounded to nearest even; integers and fp8 saturate, and NaN becomes 0 in an integer
 *
 * An integer sum is stored exactly, without passing through f32, if y is s32, alpha is 1, beta is 0 and there
 * is nothing else but an s32 bias.
 *
 * The bias and the scales have shape (K), or (1) for one value that serves every channel. */
typedef struct wk_epilogue {
    size_t size;
    float alpha;
    float beta;
    const wk_tensor *bias;      /* NULL, or f32, f16 or bf16; or s32 with integer inputs */
    const wk_tensor *addend;    /* y's type and shape; NULL means that it is laid out as y is */
    const wk_tensor *scale;     /* NULL, or f32 */
    const wk_tensor *out_scale; /* NULL, or f32 */
    int32_t out_zero_point;     /* at most 2^24 in magnitude */
    wk_activation activation;
    float parameter[2];
    /* NULL, or in place of the activation a C expression in `float v`, such as "v > 0 ? v : 0.1f * v", of at
     * most 511 characters. It may call the float functions of math.h. It is compiled into the kernel, so it
     * is code: never take it from someone you do not trust. The CPU refuses it. */
    const char *expression;
} wk_epilogue;
#define WK_EPILOGUE_INIT                                                                            \
    {                                                                                               \
        sizeof(wk_epilogue), 1.0F, 0.0F, NULL, NULL, NULL, NULL, 0, WK_IDENTITY, {0.0F, 0.0F}, NULL \
    }

/* What a sum of products may give up for speed. Each is a permission, which a plan need not use. */
typedef enum wk_math {
    WK_MATH_DEFAULT = 0,
    WK_MATH_TF32 = 1,           /* f32 inputs may be cut to 10 bits of mantissa, for Tensor Cores */
    WK_MATH_FAST_ACCUMULATE = 2 /* fp8 sums may stay in the Tensor Cores, which keep about 14 bits */
} wk_math;

/* ---- Convolution ----------------------------------------------------------------------------------- */

#define WK_MAX_SPATIAL 3

typedef enum wk_conv_mode {
    WK_CORRELATION = 0, /* what deep learning calls convolution */
    WK_CONVOLUTION = 1  /* the filter is mirrored along each spatial axis */
} wk_conv_mode;

/* y = epilogue(conv(x, w)) over one, two or three spatial axes. The geometry arrays hold one entry for each
 * axis, in the order of the shapes: {height, width} in 2D. docs/numerics.md says what runs where. */
typedef struct wk_conv_desc {
    size_t size;
    const wk_tensor *x; /* (N, C, spatial...): any type but s32 */
    const wk_tensor
        *w; /* (K, C / groups, spatial...), of x's type; s8 mixes with u8, and the fp8 types mix */
    const wk_tensor *y; /* (N, K, spatial...), of any type; see wk_conv_output_shape */
    int64_t stride[WK_MAX_SPATIAL];
    int64_t dilation[WK_MAX_SPATIAL];
    int64_t pad_before[WK_MAX_SPATIAL];
    int64_t pad_after[WK_MAX_SPATIAL];
    int64_t groups;
    wk_conv_mode mode;
    bool filter_is_packed;       /* runs are given what wk_pack_filter made of `w` */
    const wk_epilogue *epilogue; /* NULL means WK_EPILOGUE_INIT */
    wk_math math;
    /* For s8 and u8, the sum is of (x - x_zero_point) * (w - w_zero_point[k]), to which padding adds nothing.
     */
    int32_t x_zero_point;          /* within x's type */
    const wk_tensor *w_zero_point; /* NULL, or of w's type with shape (K) or (1) */
    /* A transposed convolution: input i adds to output i * stride + tap * dilation - pad_before. Its w has
     * shape (C, K / groups, spatial...), is not packed, and is not s4. */
    bool transposed;
    int64_t output_padding[WK_MAX_SPATIAL]; /* lengthens its y; less than the stride or the dilation */
} wk_conv_desc;
#define WK_CONV_DESC_INIT                                                                      \
    {                                                                                          \
        sizeof(wk_conv_desc), NULL, NULL, NULL, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}, 1, \
            WK_CORRELATION, false, NULL, WK_MATH_DEFAULT, 0, NULL, false,                      \
        {                                                                                      \
            0, 0, 0                                                                            \
        }                                                                                      \
    }

/* The data of one run. y must not overlap an input, except that the addend may be y itself. */
typedef struct wk_conv_args {
    size_t size;
    const void *x;
    const void *w;
    void *y;
    const void *bias;
    const void *addend; /* NULL means y, if the epilogue describes no addend of its own */
    const void *scale;
    const void *out_scale;
    const void *w_zero_point;
} wk_conv_args;
#define WK_CONV_ARGS_INIT                                                    \
    {                                                                        \
        sizeof(wk_conv_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL \
    }

/* Writes the shape that y must have, as many entries as x has axes. Ignores desc->y and the epilogue. */
WK_API wk_status wk_conv_output_shape(const wk_conv_desc *desc, int64_t *shape);

/* `options` may be NULL. */
WK_API wk_status wk_conv_plan(wk_device *device, const wk_conv_desc *desc, const wk_plan_options *options,
                              wk_plan **plan);

/* `workspace` may be NULL if the plan needs none. Runs that overlap in time need one each. */
WK_API wk_status wk_conv_run(const wk_plan *plan, const wk_conv_args *args, void *workspace,
                             wk_stream stream);

/* Plans and runs in one call. The device keeps the latest plans, and the workspace is allocated in stream
 * order. The plan is made for the alignment that the pointers have, not the one that the tensors promise.
 * The default effort is WK_EFFORT_REUSE. While `stream` is being captured, tuning gives way to the model. */
WK_API wk_status wk_conv(wk_device *device, const wk_conv_desc *desc, const wk_conv_args *args,
                         const wk_plan_options *options, wk_stream stream);

/* Rewrites a convolution's constant filter, laid out as the plan's `w`, into the form that the device reads
 * fastest, so that runs need not. `packed` has packed_filter_bytes and is aligned to 16 bytes. It serves
 * every plan with filter_is_packed on this device whose filter has the same type, shape and groups, at any
 * batch and image size. The first packing of a kind may compile a kernel. The form is private to a release:
 * do not store it. */
WK_API wk_status wk_pack_filter(const wk_plan *plan, const void *filter, void *packed, wk_stream stream);

/* ---- Gradients of a convolution -------------------------------------------------------------------- */

typedef enum wk_gradient {
    WK_DATA_GRADIENT = 1,   /* from dy and w; it has x's shape */
    WK_WEIGHT_GRADIENT = 2, /* from dy and x; it has w's shape */
    WK_BIAS_GRADIENT = 3    /* from dy; it has shape (K) */
} wk_gradient;

/* result = alpha * gradient + beta * addend, where dy is the gradient of the convolution's sums. Sums are
 * made in f32, in an order that the plan fixes. */
typedef struct wk_conv_gradient_desc {
    size_t size;
    /* The forward pass, transposed or not. Its y describes dy, which is floating-point and of the other
     * input's type, but that the fp8 types mix. Its epilogue is ignored, as is all but the shape of an x or a
     * w that is not read. A w that is read is not packed. */
    const wk_conv_desc *conv;
    wk_gradient gradient;
    const wk_tensor *result;     /* of any floating-point type, such as f32 for 16-bit inputs */
    const wk_epilogue *epilogue; /* NULL, or one that sets no more than alpha, beta and the addend */
} wk_conv_gradient_desc;
#define WK_CONV_GRADIENT_DESC_INIT                                        \
    {                                                                     \
        sizeof(wk_conv_gradient_desc), NULL, WK_DATA_GRADIENT, NULL, NULL \
    }

/* An x or a w that the gradient does not read is ignored. */
typedef struct wk_conv_gradient_args {
    size_t size;
    const void *x;
    const void *w;
    const void *dy;
    void *result;
    const void *addend; /* NULL means the result, if the epilogue describes no addend of its own */
} wk_conv_gradient_args;
#define WK_CONV_GRADIENT_ARGS_INIT                                  \
    {                                                               \
        sizeof(wk_conv_gradient_args), NULL, NULL, NULL, NULL, NULL \
    }

/* These three work as wk_conv_plan, wk_conv_run and wk_conv do. */
WK_API wk_status wk_conv_gradient_plan(wk_device *device, const wk_conv_gradient_desc *desc,
                                       const wk_plan_options *options, wk_plan **plan);
WK_API wk_status wk_conv_gradient_run(const wk_plan *plan, const wk_conv_gradient_args *args, void *workspace,
                                      wk_stream stream);
WK_API wk_status wk_conv_gradient(wk_device *device, const wk_conv_gradient_desc *desc,
                                  const wk_conv_gradient_args *args, const wk_plan_options *options,
                                  wk_stream stream);

/* ---- Matrix products ------------------------------------------------------------------------------- */

/* y = epilogue(a b). Transposes and leading dimensions are strides. Axes before the last two are a batch, and
 * broadcast as in NumPy; so does the addend, along every axis. The epilogue's channels are y's N columns.
 * Types and zero points are as for a convolution. In s4, K is the adjacent axis of a and b, and N that of y.
 */
typedef struct wk_gemm_desc {
    size_t size;
    const wk_tensor *a;          /* (batch..., M, K) */
    const wk_tensor *b;          /* (batch..., K, N) */
    const wk_tensor *y;          /* (batch..., M, N); see wk_gemm_output_shape */
    const wk_epilogue *epilogue; /* NULL means WK_EPILOGUE_INIT */
    wk_math math;
    int32_t a_zero_point;
    const wk_tensor *b_zero_point; /* NULL, or of b's type with shape (N) or (1) */
} wk_gemm_desc;
#define WK_GEMM_DESC_INIT                                                      \
    {                                                                          \
        sizeof(wk_gemm_desc), NULL, NULL, NULL, NULL, WK_MATH_DEFAULT, 0, NULL \
    }

/* As wk_conv_args. */
typedef struct wk_gemm_args {
    size_t size;
    const void *a;
    const void *b;
    void *y;
    const void *bias;
    const void *addend;
    const void *scale;
    const void *out_scale;
    const void *b_zero_point;
} wk_gemm_args;
#define WK_GEMM_ARGS_INIT                                                    \
    {                                                                        \
        sizeof(wk_gemm_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL \
    }

/* Writes the shape that y must have, as many entries as a or b has axes, whichever has more. */
WK_API wk_status wk_gemm_output_shape(const wk_gemm_desc *desc, int64_t *shape);

/* These three work as wk_conv_plan, wk_conv_run and wk_conv do. */
WK_API wk_status wk_gemm_plan(wk_device *device, const wk_gemm_desc *desc, const wk_plan_options *options,
                              wk_plan **plan);
WK_API wk_status wk_gemm_run(const wk_plan *plan, const wk_gemm_args *args, void *workspace,
                             wk_stream stream);
WK_API wk_status wk_gemm(wk_device *device, const wk_gemm_desc *desc, const wk_gemm_args *args,
                         const wk_plan_options *options, wk_stream stream);

/* ---- The other operations of a network ---------------------------------------------------------------- */

/* Each has the three calls that a convolution has, and takes any strides. Unless it says otherwise, its
 * tensors are f32, f16 or bf16 in any mixture, it works in f32, and NaN and infinity come out as in PyTorch.
 * An axis that is negative counts from the end. A tensor marked "or NULL" is optional, and so is then its
 * pointer in the arguments. Outputs must not overlap inputs, but where it says so. */

/* ---- Elementwise maps, conversion and permutation ----------------------------------------------------- */

#define WK_MAX_MAP_INPUTS 6

typedef enum wk_map_op {
    WK_MAP_COPY = 0,      /* a */
    WK_MAP_ADD = 1,       /* a + b */
    WK_MAP_MULTIPLY = 2,  /* a * b */
    WK_MAP_SQUARE = 3,    /* a * a */
    WK_MAP_EXPRESSION = 4 /* of a to f, as many as there are inputs */
} wk_map_op;

/* Tensors have any types, and the inputs broadcast to y's shape as in NumPy. For each element:
 *
 *     a = a - in_zero_point
 *     v = activation(alpha * op(a, b, ...))
 *     v = fma(v, out_scale, out_zero_point)   if either is set
 *     y = v, rounded as by the epilogue; a bool is whether v is not 0
 *
 * So a conversion is a copy to another type, and a permutation is a copy from a view: see wk_tensor_permute.
 * A copy with no other setting keeps every bit within a type, and is exact or saturates between integers.
 * y may be an input that is laid out as it is. An s4 tensor may be packed along any axis. */
typedef struct wk_map_desc {
    size_t size;
    wk_map_op op;
    const wk_tensor *inputs[WK_MAX_MAP_INPUTS]; /* a, b and so on, up to the first NULL */
    const wk_tensor *y;
    float alpha;
    wk_activation activation;
    float parameter[2];
    int32_t in_zero_point; /* both are at most 2^24 in magnitude */
    int32_t out_zero_point;
    const wk_tensor *out_scale; /* or NULL; f32, and it broadcasts too */
    const char *expression;     /* such as "a * b + 1", under the rules of the epilogue's */
} wk_map_desc;
#define WK_MAP_DESC_INIT                                                                                 \
    {                                                                                                    \
        sizeof(wk_map_desc), WK_MAP_COPY, {NULL, NULL, NULL, NULL, NULL, NULL}, NULL, 1.0F, WK_IDENTITY, \
            {0.0F, 0.0F}, 0, 0, NULL, NULL                                                               \
    }

typedef struct wk_map_args {
    size_t size;
    const void *inputs[WK_MAX_MAP_INPUTS];
    void *y;
    const void *out_scale;
} wk_map_args;
#define WK_MAP_ARGS_INIT                                                      \
    {                                                                         \
        sizeof(wk_map_args), {NULL, NULL, NULL, NULL, NULL, NULL}, NULL, NULL \
    }

/* A view of the same memory whose axis i is axis axes[i] of `tensor`. */
WK_API wk_status wk_tensor_permute(const wk_tensor *tensor, const int32_t *axes, wk_tensor *view);

/* Writes the rank and the shape that the inputs broadcast to. `shape` has room for WK_MAX_RANK entries. */
WK_API wk_status wk_map_output_shape(const wk_map_desc *desc, int32_t *rank, int64_t *shape);

WK_API wk_status wk_map_plan(wk_device *device, const wk_map_desc *desc, const wk_plan_options *options,
                             wk_plan **plan);
WK_API wk_status wk_map_run(const wk_plan *plan, const wk_map_args *args, void *workspace, wk_stream stream);
WK_API wk_status wk_map(wk_device *device, const wk_map_desc *desc, const wk_map_args *args,
                        const wk_plan_options *options, wk_stream stream);

/* ---- Reductions --------------------------------------------------------------------------------------- */

typedef enum wk_reduce_op {
    WK_REDUCE_SUM = 0,
    WK_REDUCE_SUM_OF_MAGNITUDES = 1,
    WK_REDUCE_MIN = 2,    /* of no elements, the highest value of y's type */
    WK_REDUCE_MAX = 3,    /* likewise the lowest */
    WK_REDUCE_ARGMAX = 4, /* an s64 or s32 that counts through the reduced axes, the last the fastest */
    WK_REDUCE_MEAN = 5
} wk_reduce_op;

/* The outputs have x's shape, but that the reduced axes all have length 1 or are all left out. Min, max and
 * argmax also take s8, u8 and bool. */
typedef struct wk_reduce_desc {
    size_t size;
    wk_reduce_op op;
    const wk_tensor *x;
    const wk_tensor *y;
    int32_t axis_count; /* with none, each element is reduced alone */
    int32_t axes[WK_MAX_RANK];
    const wk_tensor *variance; /* or NULL; it comes with the mean, in the same stable pass */
    int32_t correction;        /* the variance of n elements is divided by n - correction */
    bool last_of_ties;         /* argmax gives the first otherwise */
} wk_reduce_desc;
#define WK_REDUCE_DESC_INIT                                                                            \
    {                                                                                                  \
        sizeof(wk_reduce_desc), WK_REDUCE_SUM, NULL, NULL, 0, {0, 0, 0, 0, 0, 0, 0, 0}, NULL, 0, false \
    }

typedef struct wk_reduce_args {
    size_t size;
    const void *x;
    void *y;
    void *variance;
} wk_reduce_args;
#define WK_REDUCE_ARGS_INIT                      \
    {                                            \
        sizeof(wk_reduce_args), NULL, NULL, NULL \
    }

WK_API wk_status wk_reduce_plan(wk_device *device, const wk_reduce_desc *desc, const wk_plan_options *options,
                                wk_plan **plan);
WK_API wk_status wk_reduce_run(const wk_plan *plan, const wk_reduce_args *args, void *workspace,
                               wk_stream stream);
WK_API wk_status wk_reduce(wk_device *device, const wk_reduce_desc *desc, const wk_reduce_args *args,
                           const wk_plan_options *options, wk_stream stream);

/* Counts the elements of x in bins of equal width. The last bin includes `highest`; NaN and values outside
 * the range are not counted. */
typedef struct wk_histogram_desc {
    size_t size;
    const wk_tensor *x;
    const wk_tensor *y; /* (bins), s64 */
    float lowest;
    float highest;
} wk_histogram_desc;
#define WK_HISTOGRAM_DESC_INIT                            \
    {                                                     \
        sizeof(wk_histogram_desc), NULL, NULL, 0.0F, 1.0F \
    }

typedef struct wk_histogram_args {
    size_t size;
    const void *x;
    void *y;
} wk_histogram_args;
#define WK_HISTOGRAM_ARGS_INIT                \
    {                                         \
        sizeof(wk_histogram_args), NULL, NULL \
    }

WK_API wk_status wk_histogram_plan(wk_device *device, const wk_histogram_desc *desc,
                                   const wk_plan_options *options, wk_plan **plan);
WK_API wk_status wk_histogram_run(const wk_plan *plan, const wk_histogram_args *args, void *workspace,
                                  wk_stream stream);
WK_API wk_status wk_histogram(wk_device *device, const wk_histogram_desc *desc, const wk_histogram_args *args,
                              const wk_plan_options *options, wk_stream stream);

/* ---- Pooling ------------------------------------------------------------------------------------------ */

typedef enum wk_pool_kind { WK_POOL_MAX = 0, WK_POOL_AVERAGE = 1 } wk_pool_kind;

/* Over one, two or three spatial axes, with geometry as for a convolution. Max pooling also takes s8 and u8.
 */
typedef struct wk_pool_desc {
    size_t size;
    wk_pool_kind kind;
    const wk_tensor *x; /* (N, C, spatial...) */
    const wk_tensor *y; /* (N, C, spatial...); see wk_pool_output_shape */
    bool is_global;     /* the window is the whole image, and the geometry is ignored */
    int64_t window[WK_MAX_SPATIAL];
    int64_t stride[WK_MAX_SPATIAL];
    int64_t dilation[WK_MAX_SPATIAL];
    int64_t pad_before[WK_MAX_SPATIAL];
    int64_t pad_after[WK_MAX_SPATIAL];
    bool ceil_mode;     /* a last window may overhang the padding, if it starts before the image ends */
    bool count_padding; /* in an average's divisor */
    /* Or NULL; s64 or s32 with y's shape. Where in its image each maximum lies, the width the fastest. */
    const wk_tensor *indices;
} wk_pool_desc;
#define WK_POOL_DESC_INIT                                                                                 \
    {                                                                                                     \
        sizeof(wk_pool_desc), WK_POOL_MAX, NULL, NULL, false, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, \
            {0, 0, 0}, false, false, NULL                                                                 \
    }

typedef struct wk_pool_args {
    size_t size;
    const void *x;
    void *y;
    void *indices;
} wk_pool_args;
#define WK_POOL_ARGS_INIT                      \
    {                                          \
        sizeof(wk_pool_args), NULL, NULL, NULL \
    }

/* Writes the shape that y must have, as many entries as x has axes. */
WK_API wk_status wk_pool_output_shape(const wk_pool_desc *desc, int64_t *shape);

WK_API wk_status wk_pool_plan(wk_device *device, const wk_pool_desc *desc, const wk_plan_options *options,
                              wk_plan **plan);
WK_API wk_status wk_pool_run(const wk_plan *plan, const wk_pool_args *args, void *workspace,
                             wk_stream stream);
WK_API wk_status wk_pool(wk_device *device, const wk_pool_desc *desc, const wk_pool_args *args,
                         const wk_plan_options *options, wk_stream stream);

/* ---- Softmax and norms -------------------------------------------------------------------------------- */

/* y may be x, if it is laid out as x is. */
typedef struct wk_softmax_desc {
    size_t size;
    const wk_tensor *x;
    const wk_tensor *y;
    int32_t axis;
    bool logarithm; /* log-softmax */
} wk_softmax_desc;
#define WK_SOFTMAX_DESC_INIT                           \
    {                                                  \
        sizeof(wk_softmax_desc), NULL, NULL, -1, false \
    }

typedef struct wk_softmax_args {
    size_t size;
    const void *x;
    void *y;
} wk_softmax_args;
#define WK_SOFTMAX_ARGS_INIT                \
    {                                       \
        sizeof(wk_softmax_args), NULL, NULL \
    }

WK_API wk_status wk_softmax_plan(wk_device *device, const wk_softmax_desc *desc,
                                 const wk_plan_options *options, wk_plan **plan);
WK_API wk_status wk_softmax_run(const wk_plan *plan, const wk_softmax_args *args, void *workspace,
                                wk_stream stream);
WK_API wk_status wk_softmax(wk_device *device, const wk_softmax_desc *desc, const wk_softmax_args *args,
                            const wk_plan_options *options, wk_stream stream);

/* dx from y and dy. dx may be dy, if it is laid out as dy is. */
typedef struct wk_softmax_gradient_desc {
    size_t size;
    const wk_softmax_desc *softmax; /* the forward pass; its x is ignored */
    const wk_tensor *dy;
    const wk_tensor *dx;
} wk_softmax_gradient_desc;
#define WK_SOFTMAX_GRADIENT_DESC_INIT                      \
    {                                                      \
        sizeof(wk_softmax_gradient_desc), NULL, NULL, NULL \
    }

typedef struct wk_softmax_gradient_args {
    size_t size;
    const void *y;
    const void *dy;
    void *dx;
} wk_softmax_gradient_args;
#define WK_SOFTMAX_GRADIENT_ARGS_INIT                      \
    {                                                      \
        sizeof(wk_softmax_gradient_args), NULL, NULL, NULL \
    }

WK_API wk_status wk_softmax_gradient_plan(wk_device *device, const wk_softmax_gradient_desc *desc,
                                          const wk_plan_options *options, wk_plan **plan);
WK_API wk_status wk_softmax_gradient_run(const wk_plan *plan, const wk_softmax_gradient_args *args,
                                         void *workspace, wk_stream stream);
WK_API wk_status wk_softmax_gradient(wk_device *device, const wk_softmax_gradient_desc *desc,
                                     const wk_softmax_gradient_args *args, const wk_plan_options *options,
                                     wk_stream stream);

typedef enum wk_norm_kind { WK_NORM_LAYER = 0, WK_NORM_RMS = 1 } wk_norm_kind;

/* y = (x - mean) * inverse_deviation * scale + bias over each row, where a row spans the axes from `axis` to
 * the last and inverse_deviation = 1 / sqrt(the mean of (x - mean)^2 + epsilon). An RMS norm takes the mean
 * to be 0. y may be x, if it is laid out as x is. */
typedef struct wk_norm_desc {
    size_t size;
    wk_norm_kind kind;
    const wk_tensor *x;
    const wk_tensor *y;
    int32_t axis;
    float epsilon;
    const wk_tensor *scale; /* or NULL; it broadcasts to a row's shape */
    const wk_tensor *bias;  /* or NULL; likewise */
    /* Or NULL: the statistics that the gradient needs. f32, and shaped as the outputs of a reduction are. */
    const wk_tensor *mean;
    const wk_tensor *inverse_deviation;
} wk_norm_desc;
#define WK_NORM_DESC_INIT                                                                  \
    {                                                                                      \
        sizeof(wk_norm_desc), WK_NORM_LAYER, NULL, NULL, -1, 1e-5F, NULL, NULL, NULL, NULL \
    }

typedef struct wk_norm_args {
    size_t size;
    const void *x;
    const void *scale;
    const void *bias;
    void *y;
    void *mean;
    void *inverse_deviation;
} wk_norm_args;
#define WK_NORM_ARGS_INIT                                        \
    {                                                            \
        sizeof(wk_norm_args), NULL, NULL, NULL, NULL, NULL, NULL \
    }

WK_API wk_status wk_norm_plan(wk_device *device, const wk_norm_desc *desc, const wk_plan_options *options,
                              wk_plan **plan);
WK_API wk_status wk_norm_run(const wk_plan *plan, const wk_norm_args *args, void *workspace,
                             wk_stream stream);
WK_API wk_status wk_norm(wk_device *device, const wk_norm_desc *desc, const wk_norm_args *args,
                         const wk_plan_options *options, wk_stream stream);

/* Any of the three gradients, from x, dy, the scale and the statistics of the forward pass. */
typedef struct wk_norm_gradient_desc {
    size_t size;
    const wk_norm_desc *norm; /* the forward pass, with its statistics; its y and its bias are ignored */
    const wk_tensor *dy;
    const wk_tensor *dx;     /* or NULL; it may be dy, if it is laid out as dy is */
    const wk_tensor *dscale; /* or NULL; it has a row's shape */
    const wk_tensor *dbias;  /* or NULL; likewise */
} wk_norm_gradient_desc;
#define WK_NORM_GRADIENT_DESC_INIT                                  \
    {                                                               \
        sizeof(wk_norm_gradient_desc), NULL, NULL, NULL, NULL, NULL \
    }

typedef struct wk_norm_gradient_args {
    size_t size;
    const void *x;
    const void *scale;
    const void *mean;
    const void *inverse_deviation;
    const void *dy;
    void *dx;
    void *dscale;
    void *dbias;
} wk_norm_gradient_args;
#define WK_NORM_GRADIENT_ARGS_INIT                                                    \
    {                                                                                 \
        sizeof(wk_norm_gradient_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL \
    }

WK_API wk_status wk_norm_gradient_plan(wk_device *device, const wk_norm_gradient_desc *desc,
                                       const wk_plan_options *options, wk_plan **plan);
WK_API wk_status wk_norm_gradient_run(const wk_plan *plan, const wk_norm_gradient_args *args, void *workspace,
                                      wk_stream stream);
WK_API wk_status wk_norm_gradient(wk_device *device, const wk_norm_gradient_desc *desc,
                                  const wk_norm_gradient_args *args, const wk_plan_options *options,
                                  wk_stream stream);

/* ---- Attention ---------------------------------------------------------------------------------------- */

/* y = softmax(scale * query key^T + mask) value, in memory that is linear in the lengths. Strides tell BHSD
 * from BSHD. Query, key, value and y have one type, and head sizes of at most 256. With 16-bit types the
 * softmax may be rounded to that type before it multiplies the values. A query that sees no key gives zeros.
 */
typedef struct wk_attention_desc {
    size_t size;
    const wk_tensor *query; /* (batch, heads, queries, head size) */
    const wk_tensor *key;   /* (batch, key heads, keys, head size); adjacent heads share a key head */
    const wk_tensor *value; /* (batch, key heads, keys, value size) */
    const wk_tensor *y;     /* (batch, heads, queries, value size) */
    /* Or NULL; it broadcasts to (batch, heads, queries, keys). A bool is true where the query sees the key,
     * and a floating-point value is added. */
    const wk_tensor *mask;
    bool causal;        /* query i sees no key after key i */
    const float *scale; /* on the host; NULL means 1 / sqrt(head size) */
    /* Or NULL: the statistic that the gradient needs. f32 (batch, heads, queries): the natural logarithm of
     * the softmax's divisor, which is minus infinity for a query that sees no key. */
    const wk_tensor *log_sum_exp;
} wk_attention_desc;
#define WK_ATTENTION_DESC_INIT                                                     \
    {                                                                              \
        sizeof(wk_attention_desc), NULL, NULL, NULL, NULL, NULL, false, NULL, NULL \
    }

typedef struct wk_attention_args {
    size_t size;
    const void *query;
    const void *key;
    const void *value;
    const void *mask;
    void *y;
    void *log_sum_exp;
} wk_attention_args;
#define WK_ATTENTION_ARGS_INIT                                        \
    {                                                                 \
        sizeof(wk_attention_args), NULL, NULL, NULL, NULL, NULL, NULL \
    }

WK_API wk_status wk_attention_plan(wk_device *device, const wk_attention_desc *desc,
                                   const wk_plan_options *options, wk_plan **plan);
WK_API wk_status wk_attention_run(const wk_plan *plan, const wk_attention_args *args, void *workspace,
                                  wk_stream stream);
WK_API wk_status wk_attention(wk_device *device, const wk_attention_desc *desc, const wk_attention_args *args,
                              const wk_plan_options *options, wk_stream stream);

/* Each tensor has the type and the shape of the one that it is the gradient of. */
typedef struct wk_attention_gradient_desc {
    size_t size;
    const wk_attention_desc *attention; /* the forward pass, with its log_sum_exp */
    const wk_tensor *dy;
    const wk_tensor *dquery;
    const wk_tensor *dkey;
    const wk_tensor *dvalue;
} wk_attention_gradient_desc;
#define WK_ATTENTION_GRADIENT_DESC_INIT                                  \
    {                                                                    \
        sizeof(wk_attention_gradient_desc), NULL, NULL, NULL, NULL, NULL \
    }

typedef struct wk_attention_gradient_args {
    size_t size;
    const void *query;
    const void *key;
    const void *value;
    const void *mask;
    const void *y;
    const void *log_sum_exp;
    const void *dy;
    void *dquery;
    void *dkey;
    void *dvalue;
} wk_attention_gradient_args;
#define WK_ATTENTION_GRADIENT_ARGS_INIT                                                                \
    {                                                                                                  \
        sizeof(wk_attention_gradient_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL \
    }

WK_API wk_status wk_attention_gradient_plan(wk_device *device, const wk_attention_gradient_desc *desc,
                                            const wk_plan_options *options, wk_plan **plan);
WK_API wk_status wk_attention_gradient_run(const wk_plan *plan, const wk_attention_gradient_args *args,
                                           void *workspace, wk_stream stream);
WK_API wk_status wk_attention_gradient(wk_device *device, const wk_attention_gradient_desc *desc,
                                       const wk_attention_gradient_args *args, const wk_plan_options *options,
                                       wk_stream stream);

/* ---- Pipelines: a batch on the host, of any size, through any number of devices ----------------------- */

/* Cuts a batch into chunks of samples and deals them to its devices as they have room. On each device the
 * stages of successive chunks overlap: before, upload, compute, download, after. One run at a time. */
typedef struct wk_pipeline wk_pipeline;

typedef enum wk_array_role {
    WK_ARRAY_INPUT = 1,
    WK_ARRAY_OUTPUT = 2,   /* `compute` writes all of its chunk's bytes */
    WK_ARRAY_IN_PLACE = 3, /* both */
    WK_ARRAY_WHOLE = 4 /* no part of the batch: each device has all of it, as of a filter or a workspace */
} wk_array_role;

/* This struct will not grow. */
typedef struct wk_array {
    wk_array_role role;
    int64_t bytes; /* of each sample, which follow one another without gaps; or of a whole array */
} wk_array;

typedef struct wk_pipeline_desc {
    size_t size;
    wk_device *const *devices; /* they outlive the pipeline; one may come more than once */
    int32_t device_count;
    const wk_array *arrays;
    int32_t array_count;
    int64_t chunk_samples; /* see wk_pipeline_suggest_chunk */
    int32_t depth;         /* how many chunks a device has room for; 1 overlaps nothing */
} wk_pipeline_desc;
#define WK_PIPELINE_DESC_INIT                            \
    {                                                    \
        sizeof(wk_pipeline_desc), NULL, 0, NULL, 0, 0, 6 \
    }

/* What a callback is given. Later releases may add to its end. */
typedef struct wk_chunk {
    int64_t first;   /* its first sample's place in the batch */
    int64_t samples; /* chunk_samples, or fewer in the last chunk */
    wk_device *device;
    int32_t device_index;
    /* For `compute`: the stream for its work, and the chunk of each array on the device, aligned to 256
     * bytes. There is always room for chunk_samples, so one plan can serve the last chunk too. */
    wk_stream stream;
    void *const *data;
    /* The chunk of each array on the host: `before` may write the inputs, and `after` may read the outputs.
     */
    void *const *host;
} wk_chunk;

/* Called on a thread of the library's, in which the device's context is current. For one device it gets one
 * chunk at a time, in the batch's order; other callbacks and other devices run meanwhile. Any status but
 * WK_OK stops the run, which returns it. */
typedef wk_status wk_chunk_callback(void *context, const wk_chunk *chunk);

typedef struct wk_pipeline_args {
    size_t size;
    int64_t samples;
    /* Each array's data, or NULL: then a whole array is uninitialised, and of any other the pipeline keeps
     * just the chunks, for `before` to fill and `after` to read. Memory that is not pinned costs a copy. */
    void *const *host;
    wk_chunk_callback *before;  /* or NULL */
    wk_chunk_callback *compute; /* puts the chunk's work into its stream, and need not wait */
    wk_chunk_callback *after;   /* or NULL */
    void *context;
} wk_pipeline_args;
#define WK_PIPELINE_ARGS_INIT                                     \
    {                                                             \
        sizeof(wk_pipeline_args), 0, NULL, NULL, NULL, NULL, NULL \
    }

/* One device's part in a run. Each stage's time is the sum over that device's chunks. */
typedef struct wk_pipeline_report {
    size_t size;
    int64_t samples;
    double elapsed_ms; /* of the whole run, on all devices */
    double before_ms;  /* with the copying of inputs into pinned memory */
    double upload_ms;
    double compute_ms;
    double download_ms;
    double after_ms; /* with the copying of outputs out of pinned memory */
} wk_pipeline_report;
#define WK_PIPELINE_REPORT_INIT                         \
    {                                                   \
        sizeof(wk_pipeline_report), 0, 0, 0, 0, 0, 0, 0 \
    }

/* A value for desc->chunk_samples, which it ignores, that suits a batch of this many samples. */
WK_API wk_status wk_pipeline_suggest_chunk(const wk_pipeline_desc *desc, int64_t samples,
                                           int64_t *chunk_samples);

WK_API wk_status wk_pipeline_create(const wk_pipeline_desc *desc, wk_pipeline **pipeline);

/* Returns when no device and no callback is at work any more. After a failure some outputs may be written. */
WK_API wk_status wk_pipeline_run(wk_pipeline *pipeline, const wk_pipeline_args *args);

/* Of the latest run. */
WK_API wk_status wk_pipeline_get_report(const wk_pipeline *pipeline, int32_t device_index,
                                        wk_pipeline_report *report);

/* NULL is ignored. */
WK_API void wk_pipeline_destroy(wk_pipeline *pipeline);

/* ---- Your own kernels --------------------------------------------------------------------------------- */

/* Code that is loaded on a GPU, and one kernel in it, which lives as long as its module. See
 * docs/launcher.md. A module is code: never load one from someone you do not trust. */
typedef struct wk_module wk_module;
typedef struct wk_kernel wk_kernel;

/* CUDA source, PTX, a cubin or a fatbin; the contents tell which. Source goes through NVRTC and the kernel
 * cache, and may include CUDA's headers where they are installed. The lists concern source alone. Each is
 * NULL, or ends with a NULL. */
typedef struct wk_module_desc {
    size_t size;
    const char *path; /* the file to read; or, with `code`, NULL or what to call it */
    const void *code;
    int64_t code_bytes;                 /* or -1 for text that ends with a zero */
    const char *const *defines;         /* such as "TILE=16" */
    const char *const *include_folders; /* searched after the folder of `path` */
    const char *const *headers;         /* in memory: a name, its text, another name and so on */
    const char *const *instances;       /* of templates, to be compiled: such as "scale<float, 4>" */
    const char *const *options;         /* NVRTC's own, such as "--use_fast_math" */
} wk_module_desc;
#define WK_MODULE_DESC_INIT                                                  \
    {                                                                        \
        sizeof(wk_module_desc), NULL, NULL, -1, NULL, NULL, NULL, NULL, NULL \
    }

WK_API wk_status wk_module_load(wk_device *device, const wk_module_desc *desc, wk_module **module);

/* Wait for its launches, and destroy any graph that captured one, first. NULL is ignored. */
WK_API void wk_module_destroy(wk_module *module);

/* `name` is a symbol, or as much of a C++ name as tells the kernel from the others: "scale",
 * "ns::scale<float>" or "scale(float*, int)". NULL means the only kernel. The message for a wrong name lists
 * the right ones. A driver before CUDA 12.4 finds only symbols and the module's `instances`. */
WK_API wk_status wk_module_get_kernel(wk_module *module, const char *name, const wk_kernel **kernel);

/* The size of a grid or of a block. This struct will not grow. */
typedef struct wk_xyz {
    int64_t x;
    int64_t y;
    int64_t z;
} wk_xyz;

/* The pointers live as long as the module. */
typedef struct wk_kernel_info {
    size_t size;
    const char *name; /* with its parameters' types, if the symbol holds them */
    const char *symbol;
    int32_t registers;       /* of a thread */
    int32_t max_threads;     /* in a block */
    wk_xyz required_threads; /* the only block that a cubin or PTX allows, as Triton's do; or else zeros */
    int64_t static_shared_bytes;
    int64_t max_dynamic_shared_bytes;
    int64_t local_bytes;     /* of a thread: spilled registers, and arrays that do not fit in registers */
    int32_t parameter_count; /* -1 if the driver is from before CUDA 12.4, and does not tell */
    const size_t *parameter_bytes;
} wk_kernel_info;
#define WK_KERNEL_INFO_INIT                                                   \
    {                                                                         \
        sizeof(wk_kernel_info), NULL, NULL, 0, 0, {0, 0, 0}, 0, 0, 0, 0, NULL \
    }

WK_API wk_status wk_kernel_get_info(const wk_kernel *kernel, wk_kernel_info *info);

/* How many such blocks one multiprocessor holds at once, and what share of its warps they are, from 0 to 1.
 */
WK_API wk_status wk_kernel_get_occupancy(const wk_kernel *kernel, int64_t threads, int64_t shared_bytes,
                                         int32_t *blocks, double *share);

typedef struct wk_launch_desc {
    size_t size;
    wk_xyz blocks; /* with none, nothing is launched */
    wk_xyz threads;
    int64_t shared_bytes; /* dynamic; it may pass 48 KiB without more ado */
} wk_launch_desc;
#define WK_LAUNCH_DESC_INIT                             \
    {                                                   \
        sizeof(wk_launch_desc), {1, 1, 1}, {1, 1, 1}, 0 \
    }

/* Where an argument's value lies on the host. This struct will not grow. */
typedef struct wk_argument {
    const void *value;
    size_t bytes;
} wk_argument;

/* Holds the arguments' count and sizes against the kernel's parameters, where the driver tells them, and
 * launches. It does not allocate, lock or wait, so it can be captured in a CUDA graph. */
WK_API wk_status wk_launch(const wk_kernel *kernel, const wk_launch_desc *desc, int32_t count,
                           const wk_argument *arguments, wk_stream stream);

/* WK_LAUNCH(kernel, blocks, threads, shared_bytes, stream, arguments...) is wk_launch in one line, for C11
 * and C++11. `blocks` and `threads` are each an integer or a wk_xyz_of(x, y, z), or in C++ a dim3. Each
 * argument is evaluated once and is not converted, so write 1.5f for a float. C takes up to 16 of them. */
static inline wk_xyz wk_xyz_of(int64_t x, int64_t y, int64_t z)
{
    const wk_xyz xyz = {x, y, z};
    return xyz;
}

/* One choice of constants and block size for a kernel that is being tuned. */
#define WK_MAX_CONSTANTS 8
typedef struct wk_trial {
    size_t size;
    const wk_kernel *kernel;
    wk_xyz threads;
    int64_t constants[WK_MAX_CONSTANTS]; /* in the order of the descriptor's */
    double microseconds;                 /* of one launch, once it is timed */
} wk_trial;
#define WK_TRIAL_INIT                                                    \
    {                                                                    \
        sizeof(wk_trial), NULL, {0, 0, 0}, {0, 0, 0, 0, 0, 0, 0, 0}, 0.0 \
    }

typedef wk_status wk_trial_launcher(void *context, const wk_trial *trial, wk_stream stream);
typedef bool wk_trial_checker(void *context, const wk_trial *trial, wk_stream stream);
typedef void wk_trial_visitor(void *context, const wk_trial *trial, const char *failure);

/* Every combination of the constants' values and the block sizes is a trial. One that does not compile, is
 * refused by `launch` or fails `check` is left out. */
typedef struct wk_tune_desc {
    size_t size;
    const wk_module_desc *module;
    const char *name;             /* of the kernel */
    const char *const *constants; /* NULL, or up to a NULL, defines with integer values: "TILE=8,16,32" */
    const wk_xyz *block_sizes;    /* with none, a trial's threads are zeros */
    int32_t block_size_count;
    /* Launches the trial into the stream, and does nothing else: it is called many times, and captured. */
    wk_trial_launcher *launch;
    /* Or NULL. Spoils the outputs, launches the trial itself and says whether they came out right. */
    wk_trial_checker *check;
    wk_trial_visitor *visit; /* or NULL; it hears of each trial, and `failure` is NULL if that was timed */
    void *context;
} wk_tune_desc;
#define WK_TUNE_DESC_INIT                                                       \
    {                                                                           \
        sizeof(wk_tune_desc), NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL \
    }

/* Waits for `stream`, and times the trials in one of its own. Gives the fastest, and its module, which you
 * destroy. */
WK_API wk_status wk_kernel_tune(wk_device *device, const wk_tune_desc *desc, wk_stream stream,
                                wk_module **module, wk_trial *best);

#ifdef __cplusplus
}
#endif

/* ---- How WK_LAUNCH works. Names that end with an underscore are private. ------------------------------- */

static inline wk_status wk_launch_(const wk_kernel *kernel, wk_xyz blocks, wk_xyz threads,
                                   int64_t shared_bytes, wk_stream stream, int32_t count,
                                   const wk_argument *arguments)
{
    const wk_launch_desc desc = {sizeof(wk_launch_desc), blocks, threads, shared_bytes};
    return wk_launch(kernel, &desc, count, arguments, stream);
}

/* clang-format off */
#if defined(__cplusplus) && __cplusplus >= 201103L
extern "C++" {
template <class T> auto wk_axes_(T n) -> decltype(void(n % 1), wk_xyz()) { return {int64_t(n), 1, 1}; }
template <class T> auto wk_axes_(T v) -> decltype(void(v.z), wk_xyz()) { return wk_xyz_of(v.x, v.y, v.z); }

template <class... T>
wk_status wk_launch_values_(const wk_kernel *kernel, wk_xyz blocks, wk_xyz threads, int64_t shared_bytes,
                            wk_stream stream, T... values)
{
    const wk_argument arguments[] = {{&values, sizeof values}..., {NULL, 0}};
    return wk_launch_(kernel, blocks, threads, shared_bytes, stream, int32_t(sizeof...(T)), arguments);
}
}
#define WK_LAUNCH(kernel, blocks, threads, shared_bytes, ...) \
    wk_launch_values_(kernel, wk_axes_(blocks), wk_axes_(threads), int64_t(shared_bytes), __VA_ARGS__)
#else
static inline wk_xyz wk_from_signed_(int64_t count) { return wk_xyz_of(count, 1, 1); }
static inline wk_xyz wk_from_size_(size_t count) { return wk_xyz_of((int64_t)count, 1, 1); }
static inline wk_xyz wk_from_xyz_(wk_xyz xyz) { return xyz; }
#define WK_AXES_(v) _Generic((v), wk_xyz: wk_from_xyz_, size_t: wk_from_size_, default: wk_from_signed_)(v)

/* The comma turns an array into a pointer. */
#define WK_VALUE_(v) {(__typeof__((void)0, (v))[1]){v}, sizeof(__typeof__((void)0, (v)))},
#define WK_VALUES_0_(...)
#define WK_VALUES_1_(v, ...) WK_VALUE_(v)
#define WK_VALUES_2_(v, ...) WK_VALUE_(v) WK_VALUES_1_(__VA_ARGS__)
#define WK_VALUES_3_(v, ...) WK_VALUE_(v) WK_VALUES_2_(__VA_ARGS__)
#define WK_VALUES_4_(v, ...) WK_VALUE_(v) WK_VALUES_3_(__VA_ARGS__)
#define WK_VALUES_5_(v, ...) WK_VALUE_(v) WK_VALUES_4_(__VA_ARGS__)
#define WK_VALUES_6_(v, ...) WK_VALUE_(v) WK_VALUES_5_(__VA_ARGS__)
#define WK_VALUES_7_(v, ...) WK_VALUE_(v) WK_VALUES_6_(__VA_ARGS__)
#define WK_VALUES_8_(v, ...) WK_VALUE_(v) WK_VALUES_7_(__VA_ARGS__)
#define WK_VALUES_9_(v, ...) WK_VALUE_(v) WK_VALUES_8_(__VA_ARGS__)
#define WK_VALUES_10_(v, ...) WK_VALUE_(v) WK_VALUES_9_(__VA_ARGS__)
#define WK_VALUES_11_(v, ...) WK_VALUE_(v) WK_VALUES_10_(__VA_ARGS__)
#define WK_VALUES_12_(v, ...) WK_VALUE_(v) WK_VALUES_11_(__VA_ARGS__)
#define WK_VALUES_13_(v, ...) WK_VALUE_(v) WK_VALUES_12_(__VA_ARGS__)
#define WK_VALUES_14_(v, ...) WK_VALUE_(v) WK_VALUES_13_(__VA_ARGS__)
#define WK_VALUES_15_(v, ...) WK_VALUE_(v) WK_VALUES_14_(__VA_ARGS__)
#define WK_VALUES_16_(v, ...) WK_VALUE_(v) WK_VALUES_15_(__VA_ARGS__)
#define WK_PICK_(stream, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count
#define WK_LAUNCH_(count, ...) WK_LAUNCH_COUNTED_(count, __VA_ARGS__)
#define WK_LAUNCH_COUNTED_(count, kernel, blocks, threads, shared_bytes, stream, ...)               \
    wk_launch_((kernel), WK_AXES_(blocks), WK_AXES_(threads), (int64_t)(shared_bytes), (stream), count, \
               (const wk_argument[]){WK_VALUES_##count##_(__VA_ARGS__) {NULL, 0}})
#define WK_LAUNCH(kernel, blocks, threads, shared_bytes, ...)                                       \
    WK_LAUNCH_(WK_PICK_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~),  \
               kernel, blocks, threads, shared_bytes, __VA_ARGS__, ~)
#endif
/* clang-format on */

#endif
