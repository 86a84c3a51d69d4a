/* One call of the C API on Python's arrays: their DLPack views, their device and stream, and the errors. */
#pragma once

#include "dlpack.h"

#include <warpknit.h>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <exception>
#include <forward_list>

namespace nb = nanobind;

using Lengths = std::vector<int64_t>;
using Array = nb::object; /* or None */

/* Raises the exception of warpknit._errors for a status, with this message or else the library's. */
void check(wk_status status, const std::string &message = "");

/* Runs `work` without the GIL. */
template <class Work> wk_status released(Work work)
{
    const nb::gil_scoped_release for_others;
    return work();
}

/* Devices stay open for the life of the process, since graphs may hold their kernels. -1 is the CPU. */
wk_device *open_device(int gpu);

struct Options {
    wk_plan_options known = WK_PLAN_OPTIONS_INIT;
    std::string pin;
};

struct Operand {
    const wk_tensor *tensor = nullptr;
    void *data = nullptr;
};

class Call
{
  public:
    /* `framework` is a warpknit._arrays.Framework. `options` may be null. */
    Call(const char *name, nb::handle framework, const Options *options);

    /* An array, or a tuple of one of bytes, an s4 length and its axis. None gives an empty operand. */
    Operand input(const char *name, nb::handle array);
    Operand output(const char *name, nb::handle array);

    /* Of an array of any type. */
    void *address(nb::handle array);

    /* These two follow the first operand. */
    wk_device *device() const;
    wk_stream stream() const;

    /* Checks what `work` returns, which runs without the GIL. */
    template <class Work> void without_gil(Work work)
    {
        const wk_status status = released(work);
        if (failure_)
            std::rethrow_exception(failure_);
        check(status);
    }

    template <class Operation, class Desc, class Args>
    void run(Operation operation, const Desc &desc, const Args &args)
    {
        wk_device *on = device();
        wk_stream in = stream();
        without_gil([&] { return operation(on, &desc, &args, &options_, in); });
    }

  private:
    dlpack::Tensor exported(const char *name, nb::handle array, bool is_written);
    dlpack::Tensor view(const char *name, nb::handle array, bool is_written);
    Operand take(const char *name, nb::handle array, bool is_written);
    [[noreturn]] void refuse(wk_status status, const char *name, const std::string &trouble) const;
    static void *get_workspace(void *call, int64_t bytes) noexcept;

    const char *name_;
    nb::handle framework_;
    wk_plan_options options_;
    std::vector<nb::object> kept_; /* capsules and the workspace, which must outlast the launch */
    std::forward_list<wk_tensor> tensors_;
    nb::handle first_;
    const char *first_name_ = nullptr;
    int gpu_ = -1;
    std::exception_ptr failure_; /* of get_workspace */
};

/* Tensors of exactly these types of PyTorch's are then viewed through the capsule's interface. */
void use_exchange(const nb::tuple &types, nb::handle capsule);

/* Copies a value for each spatial axis. */
void copy_axes(const char *name, const Lengths &values, int64_t *to);

/* A tensor that stands only for its shape. */
wk_tensor shaped(const Lengths &shape);

/* nanobind lets None through only to arguments that are marked for it. */
template <class Result, class... Arguments>
void bind_call(nb::module_ &module, const char *name, Result (*function)(Arguments...))
{
    module.def(name, function, (static_cast<void>(sizeof(Arguments)), nb::arg().none())...);
}

void bind_sums(nb::module_ &module);
void bind_others(nb::module_ &module);
void bind_kernels(nb::module_ &module);
