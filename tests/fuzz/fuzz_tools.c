/* What cuobjdump (with nvdisasm) and ncu print, and PTX as inspect reads it. */
#include "fuzz.h"

#include "inspect/diagnosis.h"
#include "inspect/listing.h"

static bool take_function(void *context, const device_function *function, trouble *t)
{
    (void)context, (void)t;
    REQUIRE(function->symbol && strlen(function->arch.text) < sizeof function->arch.text);
    REQUIRE(tally_total(&function->matrix) == 0 || function->tensor_cores == ANSWER_YES);
    REQUIRE(strlen(matrix_types(&function->matrix).text) < sizeof(type_names));
    return true;
}

static void read_profile(const uint8_t *data, size_t size)
{
    profile measured = {0};
    trouble t = {0};
    REQUIRE(ncu_log_parse(data, size, &measured, &t) || *t.text);
    for (size_t i = 0; i < measured.count; i++) {
        const kernel_profile *kernel = &measured.kernels[i];
        REQUIRE(judge_tensor_cores(kernel).used <= ANSWER_UNKNOWN);
        REQUIRE(diagnose(kernel).limit);
        REQUIRE(strlen(matrix_types(&kernel->sum.matrix).text) < sizeof(type_names));
    }
    profile_release(&measured);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const function_sink sink = {take_function, NULL};
    trouble of_listing = {0}, of_ptx = {0};
    REQUIRE(listing_parse(data, size, sink, &of_listing) || *of_listing.text);
    REQUIRE(ptx_parse(data, size, sink, &of_ptx) || *of_ptx.text);
    read_profile(data, size);
    return 0;
}
