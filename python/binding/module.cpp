/* warpknit._core. Its functions take their arguments by position and their enums as numbers; the package
 * gives them names. _core.pyi declares them. */
#include "call.h"

namespace
{

void make_options(Options *options, int effort, int tensor_cores, bool batch_invariant,
                  int64_t workspace_limit, const std::string &pin, int32_t compute_capability)
{
    new (options) Options{WK_PLAN_OPTIONS_INIT, pin};
    options->known.effort = (wk_effort)effort;
    options->known.tensor_cores = (wk_tensor_cores)tensor_cores;
    options->known.batch_invariant = batch_invariant;
    options->known.workspace_limit = workspace_limit;
    options->known.compute_capability = compute_capability;
}

nb::dict system_info()
{
    wk_system_info info = WK_SYSTEM_INFO_INIT;
    check(wk_system_get_info(&info));
    nb::dict found;
    found["gpus"] = info.gpus;
    found["driver_version"] = info.driver_version;
    found["nvrtc_version"] = info.nvrtc_version;
    found["nvrtc_path"] = info.nvrtc_path;
    found["gpu_advice"] = info.gpu_advice;
    found["nvrtc_advice"] = info.nvrtc_advice;
    found["cache_folder"] = info.cache_folder;
    found["tuning_file"] = info.tuning_file;
    return found;
}

void export_bundle(int gpu, const nb::bytes &given)
{
    const char *path = given.c_str();
    wk_device *device = open_device(gpu);
    check(released([&] { return wk_bundle_export(device, path); }));
}

void load_bundle(int gpu, const nb::bytes &given)
{
    const void *data = given.data();
    const auto bytes = (int64_t)given.size();
    wk_device *device = open_device(gpu);
    check(released([&] { return wk_bundle_load_memory(device, data, bytes); }));
}

} // namespace

NB_MODULE(_core, module)
{
    nb::set_leak_warnings(false); /* PyTorch's registry of operators holds some of our objects to the end */
    module.def("use_exchange", use_exchange, nb::arg(), nb::arg().none());
    nb::class_<Options>(module, "Options").def("__init__", make_options);
    module.def("version", wk_version);
    module.def("system_info", system_info);
    module.def("export_bundle", export_bundle);
    module.def("load_bundle", load_bundle);
    bind_sums(module);
    bind_others(module);
    bind_kernels(module);
}
