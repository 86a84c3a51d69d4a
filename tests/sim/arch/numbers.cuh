/* The host twin of kernels/arch/numbers.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE u32 multiply_high(u32 a, u32 b);
ENGINE float multiply_f32(float a, float b);
ENGINE float fma_f32(float a, float b, float c);
ENGINE float exp2_f32(float value);
ENGINE float reciprocal_f32(float value);
ENGINE float divide_f32(float a, float b);
ENGINE float sqrt_f32(float value);
ENGINE float max_f32(float a, float b);
ENGINE float log_f32(float value);
ENGINE s32 add_saturating(s32 a, s32 b);
ENGINE float f32_from_bits(u32 bits);
ENGINE u32 bits_of_f32(float value);
ENGINE float f32_from_f16(u16 bits);
ENGINE float f32_from_f8e4m3(u8 bits);
ENGINE s32 round_to_s32(float value);
ENGINE u32 pack_f16(float first, float second);
ENGINE u32 pack_bf16(float first, float second);
ENGINE u32 pack_f8e4m3(float first, float second);
ENGINE u32 pack_f8e5m2(float first, float second);
ENGINE u32 pack_u8(s32 first, s32 second);
ENGINE u32 pack_s8(s32 first, s32 second);
ENGINE u32 pack_s4(s32 first, s32 second);
