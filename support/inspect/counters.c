#include "inspect/counters.h"

#include <stdio.h>
#include <string.h>

#define OF_PEAK ".avg.pct_of_peak_sustained_elapsed"

typedef struct {
    counter gives;
    const char *name;
    bool on_some_chips;
} metric;

/* Where two give one counter, the larger reading counts. */
static const metric metrics[] = {
    {NANOSECONDS, "gpu__time_duration.sum", false},
    {TENSOR_PIPE_INSTRUCTIONS, "sm__inst_executed_pipe_tensor.sum", true},
    {TENSOR_PIPE_INSTRUCTIONS, "sm__inst_executed_pipe_tensor_v2.sum", true},          /* 8.9 */
    {TENSOR_PIPE_HFMA2, "sm__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum", true}, /* 8.0, 8.7, 9.0 */
    {WARPGROUP_INSTRUCTIONS, "sm__inst_executed_pipe_tensor_op_gmma.sum", true},       /* 9.0 */
    {BLACKWELL_INSTRUCTIONS, "sm__inst_executed_pipe_tc.sum", true},                   /* 10.x, 11.0 */
    {MEMORY_BYTES, "dram__bytes.sum", true},
    {GLOBAL_SECTORS, "memory_l2_theoretical_sectors_global", false},
    {GLOBAL_SECTORS_NEEDED, "memory_l2_theoretical_sectors_global_ideal", false},
    {LOCAL_SECTORS, "memory_l2_theoretical_sectors_local", false},
    {SHARED_PASSES, "memory_l1_wavefronts_shared", false},
    {SHARED_PASSES_NEEDED, "memory_l1_wavefronts_shared_ideal", false},
    {TENSOR_BUSY, "sm__pipe_tensor_cycles_active" OF_PEAK, true},
    {TENSOR_BUSY, "sm__pipe_tensor_cycles_active_v2" OF_PEAK, true}, /* 8.9 */
    {MEMORY_BUSY, "gpu__dram_throughput" OF_PEAK, true},             /* not where the CPU shares the memory */
    {L2_BUSY, "lts__throughput" OF_PEAK, false},
    {L1_BUSY, "l1tex__throughput" OF_PEAK, false},
    {SHARED_BUSY, "l1tex__data_pipe_lsu_wavefronts_mem_shared" OF_PEAK, false},
    {PROCESSOR_BUSY, "sm__throughput" OF_PEAK, false},
    {ISSUE_BUSY, "smsp__issue_active" OF_PEAK, false},
    {OCCUPANCY, "sm__warps_active.avg.pct_of_peak_sustained_active", false},
    {POSSIBLE_OCCUPANCY, "sm__maximum_warps_per_active_cycle_pct", false},
    {THREADS_AN_INSTRUCTION, "smsp__thread_inst_executed_per_inst_executed.ratio", false},
    {PROCESSORS, "device__attribute_multiprocessor_count", false},
    {BLOCKS, "launch__grid_size", false},
    {REGISTERS, "launch__registers_per_thread", false},
    {BLOCKS_BY_SLOTS, "launch__occupancy_limit_blocks", false},
    {BLOCKS_BY_REGISTERS, "launch__occupancy_limit_registers", false},
    {BLOCKS_BY_SHARED, "launch__occupancy_limit_shared_mem", false},
    {BLOCKS_BY_WARPS, "launch__occupancy_limit_warps", false},
};

static const metric *const metrics_end = metrics + sizeof metrics / sizeof *metrics;

static void add(metric_list *list, const char *separator, const char *text)
{
    const size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%s", separator, text);
}

/* ncu refuses a name that the chip lacks, but of a pattern it takes what the chip has. So the choice is made
 * for the GPU that each kernel runs on, which cannot be known beforehand. */
metric_list counters_request(void)
{
    metric_list list = {METRIC_MODEL "," METRIC_WARP_INSTRUCTIONS "," METRIC_THREAD_INSTRUCTIONS};
    for (const metric *m = metrics; m < metrics_end; m++)
        if (!m->on_some_chips)
            add(&list, ",", m->name);
    const char *separator = ",regex:^(";
    for (const metric *m = metrics; m < metrics_end; m++)
        if (m->on_some_chips) {
            add(&list, separator, m->name);
            separator = "|";
        }
    add(&list, "", ")$");
    return list;
}

int counter_of(const char *name)
{
    for (const metric *m = metrics; m < metrics_end; m++)
        if (strcmp(m->name, name) == 0)
            return (int)m->gives;
    return -1;
}
