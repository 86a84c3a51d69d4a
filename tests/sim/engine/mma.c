/* The warp's matrix instruction. The last lane to come does the work for all. */
#include "engine/engine.h"

#include "arch/mma.cuh"
#include "arch/numbers.cuh"
#include "engine/bits.h"

#include <math.h>
#include <stdint.h>

enum { ROWS = 16, COLUMNS = 8, MOST_WORDS = 8, MOST_DEPTH = 64 };

typedef struct {
    void *sums;
    const u32 *a, *b;
} lane_operands;

u32 round_to_tf32(u32 bits)
{
    sim_require_target(__func__, 80);
    return (isfinite(sim_float(bits)) ? bits + 0x1000 : bits) & 0xFFFFE000;
}

u32 widen_f8e5m2(u32 four, int pair)
{
    const u32 two = four >> 16 * pair;
    return (two & 0xFF) << 8 | (two & 0xFF00) << 16;
}

u32 widen_f8e4m3(u32 four, int pair)
{
    const u32 two = four >> 16 * pair;
    return pack_f16(f32_from_f8e4m3((u8)two), f32_from_f8e4m3((u8)(two >> 8)));
}

/* Integers go through f32 too: one instruction's products sum to less than 2^21, which is exact. */
VECTORISED static void widen(float *restrict to, const u32 *restrict words, int count, int type)
{
    const u8 *bytes = (const u8 *)words;
    const u16 *halves = (const u16 *)words;
#define FOR_TYPE(which, value)          \
    if (type == (which))                \
        for (int i = 0; i < count; i++) \
    to[i] = (float)(value)
    FOR_TYPE(TYPE_F32, sim_float(words[i] & 0xFFFFE000));
    FOR_TYPE(TYPE_F16, sim_widen_f16(halves[i]));
    FOR_TYPE(TYPE_BF16, sim_float((u32)halves[i] << 16));
    FOR_TYPE(TYPE_F8E4M3, f32_from_f8e4m3(bytes[i]));
    FOR_TYPE(TYPE_F8E5M2, sim_widen_f16((u16)(bytes[i] << 8)));
    FOR_TYPE(TYPE_S8, (int8_t)bytes[i]);
    FOR_TYPE(TYPE_U8, bytes[i]);
    FOR_TYPE(TYPE_S4, (int8_t)(bytes[i / 2] << (i % 2 ? 0 : 4)) >> 4);
#undef FOR_TYPE
}

/* B has a row for each column of the products. */
VECTORISED static void multiply(float products[ROWS][COLUMNS], const float *a, const float *b, int depth)
{
    typedef float strip __attribute__((vector_size(COLUMNS * sizeof(float))));
    strip sums[ROWS] = {0};
    for (int k = 0; k < depth; k++) {
        strip columns;
        for (int column = 0; column < COLUMNS; column++)
            columns[column] = b[column * depth + k];
        for (int row = 0; row < ROWS; row++)
            sums[row] += a[row * depth + k] * columns;
    }
    memcpy(products, sums, sizeof sums);
}

static void execute(const sim_thread *lanes, int a_type, int b_type, int bytes)
{
    static u32 a_words[ROWS * MOST_WORDS], b_words[COLUMNS * MOST_WORDS];
    static float a[ROWS * MOST_DEPTH], b[COLUMNS * MOST_DEPTH], products[ROWS][COLUMNS];
    const int words = bytes / 4, depth = 8 * bytes / TYPE_BITS(a_type);
    for (int lane = 0; lane < WARP; lane++) {
        const lane_operands *own = lanes[lane].operand;
        for (int i = 0; i < words / 2; i++)
            a_words[(lane / 4 + i % 2 * 8) * words + lane % 4 + i / 2 * 4] = own->a[i];
        for (int i = 0; i < words / 4; i++)
            b_words[lane / 4 * words + lane % 4 + i * 4] = own->b[i];
    }
    widen(a, a_words, ROWS * depth, a_type);
    widen(b, b_words, COLUMNS * depth, b_type);
    multiply(products, a, b, depth);
    for (int lane = 0; lane < WARP; lane++) {
        void *sums = ((const lane_operands *)lanes[lane].operand)->sums;
        for (int i = 0; i < 4; i++) {
            const float product = products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
            if (TYPE_IS_INTEGER(a_type))
                ((s32 *)sums)[i] = sim_clamp(((s32 *)sums)[i] + (s64)product, INT32_MIN, INT32_MAX);
            else
                ((float *)sums)[i] += product;
        }
    }
}

void mma_issue(int a_type, int b_type, int bytes, void *sums, const u32 *a, const u32 *b)
{
    lane_operands own = {sums, a, b};
    if (!sim_meet_warp("mma", &own))
        return;
    if (bytes == 16 && a_type != TYPE_F16 && !TYPE_IS_INTEGER(a_type))
        sim_fail(SIM_ILLEGAL, "mma_16_bytes takes f16 and integers alone");
    sim_require_target("this mma", TYPE_IS_FP8(a_type) ? 89 : bytes == 32 ? 80 : 75);
    execute(sim_team(WARP), a_type, b_type, bytes);
}
