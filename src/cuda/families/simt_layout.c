/* Which configurations of the simt tier are legal, and what follows from one. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "cuda/divisor.h"
#include "cuda/families/simt_tier.h"

enum {
    MAX_THREADS = 256,
    MAX_TILE = 256,
    MAX_SPLITS = 256,
    MAX_SPLITS_OF_PIXELS = 2048,
    MAX_STEP_PIECES = 8,
    MAX_SHARED_BYTES = 64 * 1024, /* what every target has */
    PROCESSOR_THREADS = 1024,     /* likewise */
    PROCESSOR_REGISTERS = 65536,
    MAX_REGISTERS = 255,
    OTHER_REGISTERS = 30, /* indices and temporaries */
};

static const char *const filter_words[] = {"given", "copied", NULL};

const wk_knob wk_simt_knobs[] = {
    {.name = "sums"},
    {.name = "filter", .words = filter_words},
    {.name = "overlap", .at_run_time = true},
    {0},
};

static bool is_power_of_two(int value, int least, int most)
{
    return value >= least && value <= most && (value & (value - 1)) == 0;
}

/* A larger piece needs fewer addresses, which is worth up to a third more padding. */
static int piece_of(const wk_simt_product *product)
{
    const int word = wk_simt_word_terms(product), least = product->x.bits == 4 ? 2 * word : word;
    int piece = 4 * word;
    while (piece > least &&
           3 * wk_round_up(product->channels, piece) > 4 * wk_round_up(product->channels, least))
        piece /= 2;
    return piece;
}

int64_t wk_simt_padded_channels(const wk_simt_product *product)
{
    return wk_round_up(product->channels, piece_of(product));
}

static bool share_out_tile(const int32_t *knob, wk_simt_layout *layout)
{
    const int sums = knob[WK_SIMT_SUMS];
    if (!is_power_of_two(sums, 16, 128))
        return false;
    layout->thread_m = sums >= 64 ? 8 : 4;
    layout->thread_n = sums / layout->thread_m;
    if (!is_power_of_two(knob[WK_TILE_M], LANES_M * layout->thread_m, MAX_TILE) ||
        !is_power_of_two(knob[WK_TILE_N], LANES_N * layout->thread_n, MAX_TILE))
        return false;
    layout->threads = knob[WK_TILE_M] * knob[WK_TILE_N] / sums;
    return layout->threads <= MAX_THREADS;
}

/* For one row: its address, and a piece on its way. */
static int loader_registers(const wk_simt_operand *operand, int piece, int access)
{
    return 3 + piece / access * (int)wk_divide_up((int64_t)access * operand->bits, 32);
}

static int registers_of(const wk_simt_product *product, const wk_simt_layout *layout)
{
    const int rows = layout->thread_m, columns = layout->thread_n, sums = rows * columns;
    const int loop = 2 * (rows + columns) + (product->has_long_sums || product->passes > 1 ? sums + 8 : 0) +
                     layout->x_rows * loader_registers(&product->x, layout->piece, layout->x_access) +
                     layout->w_rows * loader_registers(&product->w, layout->piece, layout->w_access) +
                     (product->w.has_zero_point ? rows : 0) + (product->x.has_zero_point ? columns : 0) +
                     (product->is_over_pixels ? 4 * layout->x_rows : 0);
    const int epilogue = 16 + rows * (product->has_addend ? 8 : 2);
    return sums + (int)wk_max(loop, epilogue) + OTHER_REGISTERS;
}

static bool count_blocks(const wk_simt_product *product, const int32_t *knob, wk_simt_layout *layout)
{
    layout->tiles_down = wk_divide_up(product->rows, knob[WK_TILE_M]);
    layout->tiles_across = wk_divide_up(product->columns, knob[WK_TILE_N]);
    const int64_t blocks_in_line = layout->tiles_across * product->products * knob[WK_SPLIT_K];
    if (layout->tiles_down > INT32_MAX / blocks_in_line)
        return false;
    layout->blocks = layout->tiles_down * blocks_in_line;
    return true;
}

bool wk_simt_lay_out(const wk_simt_product *product, const int32_t *knob, wk_simt_layout *layout)
{
    const int word = wk_simt_word_terms(product), piece = piece_of(product);
    *layout = (wk_simt_layout){
        .piece = piece,
        .x_access = (int)wk_min(product->x.access, piece),
        .w_access = (int)wk_min(product->w.access, piece),
        .padded_channels = wk_simt_padded_channels(product),
    };
    if (!is_power_of_two(knob[WK_TILE_K], 8 * word, 16 * word) || knob[WK_TILE_K] > MAX_STEP_PIECES * piece ||
        knob[WK_SPLIT_K] > (product->is_over_pixels ? MAX_SPLITS_OF_PIXELS : MAX_SPLITS) ||
        knob[WK_SIMT_OVERLAP] > (product->compute_capability >= 90) || !share_out_tile(knob, layout))
        return false;

    const int slots_at_once = layout->threads / (knob[WK_TILE_K] / piece);
    const int stage_bytes =
        knob[WK_TILE_K] / word * 4 * (knob[WK_TILE_M] + knob[WK_TILE_N]) + 2 * SIMT_SKEW_BYTES;
    layout->x_rows = (int)wk_divide_up(knob[WK_TILE_M], slots_at_once);
    layout->w_rows = (int)wk_divide_up(knob[WK_TILE_N], slots_at_once);
    layout->shared_bytes = 2 * stage_bytes + knob[WK_TILE_M] * SIMT_ROW_BYTES;
    layout->steps = wk_divide_up(layout->padded_channels * product->taps, knob[WK_TILE_K]);

    /* Each of a multiprocessor's four schedulers has a quarter of the registers, and whole warps. */
    const int registers = registers_of(product, layout);
    const int resident_threads = PROCESSOR_REGISTERS / (int)wk_round_up(registers, 8) / 128 * 128;
    layout->resident = (int)wk_min(wk_min(resident_threads, PROCESSOR_THREADS) / layout->threads, 16);
    return registers <= MAX_REGISTERS && layout->shared_bytes <= MAX_SHARED_BYTES &&
           count_blocks(product, knob, layout);
}

void wk_simt_add_defines(const wk_simt_product *product, const int32_t *knob, const wk_simt_layout *layout,
                         wk_kernel_spec *spec)
{
    const wk_define defines[] = {
        {"TILE_M", knob[WK_TILE_M]},
        {"TILE_N", knob[WK_TILE_N]},
        {"TILE_K", knob[WK_TILE_K]},
        {"THREAD_M", layout->thread_m},
        {"THREAD_N", layout->thread_n},
        {"BLOCKS", layout->resident},
        {"PIECE", layout->piece},
        {"RAGGED", layout->padded_channels != product->channels},
        {"X_ACCESS", layout->x_access},
        {"W_ACCESS", layout->w_access},
        {"X_ROWS_ADJOIN", product->x.rows_adjoin},
        {"W_ROWS_ADJOIN", product->w.rows_adjoin},
        {"HAS_X_ZERO_POINT", product->x.has_zero_point},
        {"HAS_W_ZERO_POINT", product->w.has_zero_point},
        {"LONG_SUMS", product->has_long_sums},
        {"QUADS_ALIGNED", product->stores_quads},
        {"SPLIT", knob[WK_SPLIT_K] > 1},
        {0},
    };
    wk_add_defines(spec, defines);
}

simt_schedule wk_simt_schedule(const wk_simt_product *product, const int32_t *knob,
                               const wk_simt_layout *layout)
{
    return (simt_schedule){
        .tiles_across = wk_divisor(layout->tiles_across),
        .products = wk_divisor(product->products),
        .tiles_down = wk_divisor(layout->tiles_down),
        .steps = (int)layout->steps,
        .slice_steps = (int)wk_divide_up(layout->steps, knob[WK_SPLIT_K]),
    };
}

wk_launch_shape wk_simt_launch(const int32_t *knob, const wk_simt_layout *layout)
{
    return (wk_launch_shape){
        .blocks = layout->blocks,
        .threads = (unsigned)layout->threads,
        .shared_bytes = (unsigned)layout->shared_bytes,
        .overlap = knob[WK_SIMT_OVERLAP] != 0,
    };
}

wk_simt_layout wk_simt_layout_of(const wk_simt_product *product, const int32_t *knob)
{
    wk_simt_layout layout;
    (void)wk_simt_lay_out(product, knob, &layout);
    return layout;
}

const char *wk_simt_instruction(wk_dtype dtype)
{
    if (wk_dtype_is_integer(dtype))
        return dtype == WK_S4 ? "dp4a (s4 widened)" : "dp4a";
    return dtype == WK_F32 ? "fma.f32" : "fma.f32 (inputs widened)";
}
