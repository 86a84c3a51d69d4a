#include "call.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

namespace
{

/* Never released, since a call may come at any time until the process ends. */
struct {
    const dlpack::Exchange *interface = nullptr;
    std::vector<nb::handle> types;
} exchange;

nb::handle interned(const char *name)
{
    return PyUnicode_InternFromString(name);
}

/* A negated view has the memory of the tensor that it negates. */
bool view_by_exchange(nb::handle array, dlpack::Tensor &given)
{
    static const nb::handle is_neg = interned("is_neg");
    const auto is_its_type = [&](nb::handle type) { return type.is(array.type()); };
    if (std::none_of(exchange.types.begin(), exchange.types.end(), is_its_type) ||
        nb::cast<bool>(array.attr(is_neg)()))
        return false;
    if (exchange.interface->view(array.ptr(), &given) != 0)
        throw nb::python_error();
    return true;
}

wk_dtype dtype_of(const dlpack::Tensor &given)
{
    static constexpr struct {
        dlpack::TypeCode code;
        wk_dtype dtype;
    } known[] = {{dlpack::floating, WK_F16},        {dlpack::bfloat, WK_BF16},
                 {dlpack::floating, WK_F32},        {dlpack::signed_integer, WK_S8},
                 {dlpack::signed_integer, WK_S32},  {dlpack::signed_integer, WK_S64},
                 {dlpack::unsigned_integer, WK_U8}, {dlpack::boolean, WK_BOOL},
                 {dlpack::f8e4m3, WK_F8E4M3},       {dlpack::f8e5m2, WK_F8E5M2}};
    for (const auto &each : known)
        if (given.type_code == each.code && given.bits == wk_dtype_bits(each.dtype) && given.lanes == 1)
            return each.dtype;
    return wk_dtype{};
}

wk_tensor tensor_of(const dlpack::Tensor &given, wk_dtype dtype)
{
    wk_tensor tensor = wk_tensor_contiguous(dtype, given.rank, given.shape);
    for (int axis = 0; given.strides && axis < given.rank; axis++)
        tensor.strides[axis] = given.shape[axis] > 1 ? given.strides[axis] : 0;
    return tensor;
}

void *start_of(const dlpack::Tensor &given)
{
    return static_cast<char *>(given.data) + given.byte_offset;
}

/* False unless the tensor is of bytes that hold `length` nibbles along the axis. */
bool read_as_nibbles(wk_tensor &tensor, int64_t length, int axis)
{
    axis += axis < 0 ? tensor.rank : 0;
    if (tensor.dtype != WK_U8 || axis < 0 || axis >= tensor.rank || tensor.shape[axis] != (length + 1) / 2 ||
        (tensor.shape[axis] > 1 && tensor.strides[axis] != 1))
        return false;
    for (int64_t &stride : tensor.strides)
        stride *= 2;
    tensor.dtype = WK_S4;
    tensor.shape[axis] = length;
    tensor.strides[axis] = 1;
    return true;
}

/* -1 for the CPU, and less for a device that is neither. */
int gpu_of(const dlpack::Tensor &given)
{
    if (given.device_type == dlpack::cuda || given.device_type == dlpack::cuda_managed)
        return given.device_id;
    return given.device_type == dlpack::cpu || given.device_type == dlpack::cuda_host ? -1 : -2;
}

std::string device_name(int gpu)
{
    return gpu < 0 ? "cpu" : "cuda:" + std::to_string(gpu);
}

wk_effort default_effort()
{
    const char *tune = std::getenv("WARPKNIT_TUNE");
    if (!tune || !tune[0] || std::strcmp(tune, "0") == 0)
        return WK_EFFORT_MODEL;
    if (std::strcmp(tune, "1") != 0)
        check(WK_ERR_INVALID, std::string("WARPKNIT_TUNE is \"") + tune + "\"; it must be 0 or 1");
    return WK_EFFORT_TUNE;
}

} // namespace

void check(wk_status status, const std::string &message)
{
    if (status == WK_OK)
        return;
    const std::string text = message.empty() ? wk_last_error() : message;
    nb::module_::import_("warpknit._errors").attr("fail")((int)status, nb::bytes(text.data(), text.size()));
}

wk_device *open_device(int gpu)
{
    static std::map<int, wk_device *> opened; /* guarded by the GIL */
    wk_device *&device = opened[gpu];
    if (!device)
        check(wk_device_open(device_name(gpu).c_str(), &device));
    return device;
}

void use_exchange(const nb::tuple &types, nb::handle capsule)
{
    const char *name = "dlpack_exchange_api";
    if (!PyCapsule_IsValid(capsule.ptr(), name))
        return;
    const auto *offered = static_cast<const dlpack::Exchange *>(PyCapsule_GetPointer(capsule.ptr(), name));
    while (offered && offered->major != 1)
        offered = offered->older;
    if (!offered || !offered->view || exchange.interface)
        return;
    exchange.interface = offered;
    for (const nb::handle type : types)
        exchange.types.push_back(type.inc_ref());
}

Call::Call(const char *name, nb::handle framework, const Options *options)
    : name_(name), framework_(framework), options_(WK_PLAN_OPTIONS_INIT)
{
    if (options) {
        options_ = options->known;
        options_.pin = options->pin.c_str();
    }
    if (options_.effort == WK_EFFORT_DEFAULT)
        options_.effort = default_effort();
    options_.get_workspace = get_workspace;
    options_.workspace_context = this;
}

void Call::refuse(wk_status status, const char *name, const std::string &trouble) const
{
    check(status, std::string(name_) + ": " + name + " " + trouble);
    std::abort();
}

dlpack::Tensor Call::exported(const char *name, nb::handle array, bool is_written)
{
    PyObject *capsule = kept_.emplace_back(framework_.attr("export")(array, is_written)).ptr();
    const bool is_versioned = PyCapsule_IsValid(capsule, "dltensor_versioned") != 0;
    void *held = PyCapsule_GetPointer(capsule, is_versioned ? "dltensor_versioned" : "dltensor");
    if (!held)
        throw nb::python_error();
    const auto *versioned = is_versioned ? static_cast<const dlpack::VersionedTensor *>(held) : nullptr;
    if (versioned && versioned->major != 1)
        refuse(WK_ERR_UNSUPPORTED, name, "comes by DLPack " + std::to_string(versioned->major) + ", not 1");
    if (versioned && is_written && (versioned->flags & dlpack::read_only_flag) != 0)
        refuse(WK_ERR_INVALID, name, "is read-only");
    return versioned ? versioned->tensor : *static_cast<const dlpack::Tensor *>(held);
}

dlpack::Tensor Call::view(const char *name, nb::handle array, bool is_written)
{
    dlpack::Tensor given;
    if (!view_by_exchange(array, given))
        given = exported(name, array, is_written);
    const int gpu = gpu_of(given);
    if (gpu < -1)
        refuse(WK_ERR_UNSUPPORTED, name, "is neither on the CPU nor on a CUDA device");
    if (!first_name_) {
        first_ = array;
        first_name_ = name;
        gpu_ = gpu;
    }
    if (gpu != gpu_)
        refuse(WK_ERR_INVALID, name,
               "is on " + device_name(gpu) + ", but " + first_name_ + " is on " + device_name(gpu_));
    return given;
}

Operand Call::take(const char *name, nb::handle array, bool is_written)
{
    const bool is_s4 = nb::isinstance<nb::tuple>(array);
    const nb::handle elements = is_s4 ? nb::handle(PyTuple_GetItem(array.ptr(), 0)) : array;
    if (!elements.is_valid())
        throw nb::python_error();
    const dlpack::Tensor given = view(name, elements, is_written);
    const wk_dtype dtype = dtype_of(given);
    if (dtype == wk_dtype{})
        refuse(WK_ERR_UNSUPPORTED, name,
               std::string("has the type ") + nb::str("{}").format(elements.attr("dtype")).c_str() +
                   ", which warpknit lacks");
    if (given.rank > WK_MAX_RANK)
        refuse(WK_ERR_UNSUPPORTED, name,
               "has " + std::to_string(given.rank) + " axes; at most 8 are possible");
    wk_tensor &tensor = tensors_.emplace_front(tensor_of(given, dtype));
    if (is_s4 && !read_as_nibbles(tensor, nb::cast<int64_t>(array[1]), nb::cast<int>(array[2])))
        refuse(WK_ERR_INVALID, name,
               "is an Int4, so it must hold uint8 that are adjacent along its axis, one for two elements");
    return {&tensor, start_of(given)};
}

void *Call::address(nb::handle array)
{
    return start_of(view("an array", array, false));
}

Operand Call::input(const char *name, nb::handle array)
{
    return array.is_none() ? Operand{} : take(name, array, false);
}

Operand Call::output(const char *name, nb::handle array)
{
    return array.is_none() ? Operand{} : take(name, array, true);
}

wk_device *Call::device() const
{
    return open_device(gpu_);
}

wk_stream Call::stream() const
{
    static const nb::handle name = interned("stream");
    return gpu_ < 0 ? nullptr : reinterpret_cast<wk_stream>(nb::cast<uintptr_t>(framework_.attr(name)(gpu_)));
}

/* The framework's allocator works in stream order, so the array may go as soon as the call has launched. */
void *Call::get_workspace(void *call, int64_t bytes) noexcept
{
    Call &self = *static_cast<Call *>(call);
    const nb::gil_scoped_acquire held;
    try {
        const Array memory = self.kept_.emplace_back(self.framework_.attr("workspace")(self.first_, bytes));
        return self.take("the workspace", memory, true).data;
    } catch (...) {
        self.failure_ = std::current_exception();
        return nullptr;
    }
}

void copy_axes(const char *name, const Lengths &values, int64_t *to)
{
    if (values.size() > WK_MAX_SPATIAL)
        check(WK_ERR_INVALID, std::string(name) + " has " + std::to_string(values.size()) +
                                  " values; there are at most 3 spatial axes");
    std::copy(values.begin(), values.end(), to);
}

wk_tensor shaped(const Lengths &shape)
{
    return wk_tensor_contiguous(WK_F32, (int)shape.size(), shape.data());
}
