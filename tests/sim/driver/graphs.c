/* Graphs: the work that was captured from a stream, in order. */
#include "driver/standin.h"

#include "controls.h"

#include <stdlib.h>
#include <string.h>

typedef struct node {
    struct node *next;
    sim_work *work;
    bool at_end;
    max_align_t data[];
} node;

/* Shared by a graph and its instances. */
typedef struct {
    int users;
    node *first, *last;
} recording;

struct CUgraph_st {
    sim_handle handle;
    recording *nodes;
};

struct CUgraphExec_st {
    sim_handle handle;
    recording *nodes;
};

CUgraph sim_graph_create(void)
{
    recording *nodes = calloc(1, sizeof *nodes);
    CUgraph graph = nodes ? sim_create(GRAPH, sizeof *graph) : NULL;
    if (!graph) {
        free(nodes);
        return NULL;
    }
    graph->nodes = nodes;
    nodes->users = 1;
    return graph;
}

CUresult sim_graph_add(CUgraph graph, sim_work *work, const void *data, size_t bytes, bool at_end)
{
    node *added = malloc(sizeof *added + bytes);
    if (!added)
        return sim_no_host_memory();
    *added = (node){NULL, work, at_end};
    memcpy(added->data, data, bytes);
    recording *nodes = graph->nodes;
    *(nodes->first ? &nodes->last->next : &nodes->first) = added;
    nodes->last = added;
    return CUDA_SUCCESS;
}

static void let_go(recording *nodes)
{
    if (--nodes->users > 0)
        return;
    while (nodes->first) {
        node *first = nodes->first;
        nodes->first = first->next;
        if (first->at_end)
            first->work(first->data);
        free(first);
    }
    free(nodes);
}

void sim_graph_destroy(CUgraph graph)
{
    let_go(graph->nodes);
    sim_destroy(graph);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check(graph, GRAPH));
    sim_graph_destroy(graph);
    return sim_released();
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long flags)
{
    ENTER(CONTEXT);
    TRY(sim_check(graph, GRAPH));
    if (flags != 0)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model graph flags %llu", flags);
    *instance = sim_create(GRAPH_EXEC, sizeof **instance);
    if (!*instance)
        return sim_no_host_memory();
    (*instance)->nodes = graph->nodes;
    graph->nodes->users++;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check(instance, GRAPH_EXEC));
    let_go(instance->nodes);
    sim_destroy(instance);
    return sim_released();
}

void wk_sim_skip_replays(void)
{
    sim_settings.skips_replays = true;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream)
{
    ENTER(CONTEXT);
    CUgraph capture;
    TRY(sim_check(instance, GRAPH_EXEC));
    TRY(sim_use_stream(stream, &capture));
    if (capture)
        return sim_refuse(ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph cannot be launched into a capture");
    for (const node *next = instance->nodes->first; next; next = next->next)
        if (!next->at_end && !sim_settings.skips_replays)
            TRY(next->work(next->data));
    return CUDA_SUCCESS;
}
