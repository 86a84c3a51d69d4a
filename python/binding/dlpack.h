/* As much of DLPack 1's binary interface as a consumer needs. */
#pragma once

#include <cstdint>

namespace dlpack
{

enum DeviceType : int32_t { cpu = 1, cuda = 2, cuda_host = 3, cuda_managed = 13 };

enum TypeCode : uint8_t {
    signed_integer = 0,
    unsigned_integer = 1,
    floating = 2,
    bfloat = 4,
    boolean = 6,
    f8e4m3 = 10,
    f8e5m2 = 12
};

struct Tensor {
    void *data;
    DeviceType device_type;
    int32_t device_id;
    int32_t rank;
    TypeCode type_code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; null if there are no gaps and the last axis is the fastest */
    uint64_t byte_offset;
};

/* What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with the tensor. */
struct VersionedTensor {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(VersionedTensor *);
    uint64_t flags;
    Tensor tensor;
};
constexpr uint64_t read_only_flag = 1;

/* What a capsule named "dlpack_exchange_api" holds: a way to look at an array without making any object. */
struct Exchange {
    uint32_t major, minor;
    const Exchange *older;
    void (*unused[3])();
    /* May be null. Gives 0, or else sets Python's error. The view lasts until any Python code runs. */
    int (*view)(void *array, Tensor *tensor);
};

} // namespace dlpack
