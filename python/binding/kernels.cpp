/* Users' own kernels. */
#include "call.h"

#include <memory>

namespace
{

using Strings = std::vector<std::string>;

std::vector<const char *> ended_list(const Strings &strings)
{
    std::vector<const char *> list;
    for (const std::string &each : strings)
        list.push_back(each.c_str());
    list.push_back(nullptr);
    return list;
}

wk_xyz xyz_of(const Lengths &axes)
{
    return wk_xyz_of(axes.at(0), axes.at(1), axes.at(2));
}

/* A kernel on one GPU. Its module is never unloaded, since a launch in flight or a graph may need it. */
class LoadedKernel
{
  public:
    LoadedKernel(int gpu, const nb::bytes &code, const std::optional<std::string> &name,
                 const Strings &defines, const Strings &include_folders, const Strings &instances,
                 const Strings &options)
    {
        const auto lists = std::array{ended_list(defines), ended_list(include_folders), ended_list(instances),
                                      ended_list(options)};
        const wk_module_desc desc = {sizeof desc,     nullptr,         code.data(), (int64_t)code.size(),
                                     lists[0].data(), lists[1].data(), nullptr,     lists[2].data(),
                                     lists[3].data()};
        wk_device *device = open_device(gpu);
        wk_module *loaded = nullptr;
        check(released([&] { return wk_module_load(device, &desc, &loaded); }));
        std::unique_ptr<wk_module, void (*)(wk_module *)> module(loaded, wk_module_destroy);
        check(wk_module_get_kernel(loaded, name ? name->c_str() : nullptr, &kernel_));
        check(wk_kernel_get_info(kernel_, &info));
        static_cast<void>(module.release());
    }

    /* An argument is an array, or the bytes of a value. */
    void launch(nb::handle framework, const Lengths &blocks, const Lengths &threads, int64_t shared_bytes,
                const nb::list &given) const
    {
        Call call("launch", framework, nullptr);
        std::vector<void *> addresses(given.size());
        std::vector<wk_argument> arguments;
        for (size_t index = 0; index < given.size(); index++) {
            const nb::handle one = given[index];
            if (nb::isinstance<nb::bytes>(one)) {
                const auto value = nb::borrow<nb::bytes>(one);
                arguments.push_back({value.data(), value.size()});
                continue;
            }
            addresses[index] = call.address(one);
            arguments.push_back({&addresses[index], sizeof(void *)});
        }
        const wk_launch_desc desc = {sizeof desc, xyz_of(blocks), xyz_of(threads), shared_bytes};
        wk_stream stream = call.stream();
        call.without_gil(
            [&] { return wk_launch(kernel_, &desc, (int32_t)arguments.size(), arguments.data(), stream); });
    }

    wk_kernel_info info = WK_KERNEL_INFO_INIT;

  private:
    const wk_kernel *kernel_ = nullptr;
};

} // namespace

void bind_kernels(nb::module_ &module)
{
    nb::class_<LoadedKernel>(module, "LoadedKernel")
        .def(nb::init<int, const nb::bytes &, const std::optional<std::string> &, const Strings &,
                      const Strings &, const Strings &, const Strings &>())
        .def("launch", &LoadedKernel::launch)
        .def_prop_ro("signature", [](const LoadedKernel &kernel) { return kernel.info.name; })
        .def_prop_ro("parameter_bytes", [](const LoadedKernel &kernel) {
            const wk_kernel_info &info = kernel.info;
            return Lengths(info.parameter_bytes, info.parameter_bytes + std::max(info.parameter_count, 0));
        });
}
