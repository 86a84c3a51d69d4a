"""Every refusal has its status, names its cause and leaves the outputs as they were."""

import ctypes
import math
import operator
import threading

import pytest

from cases import Case
from support.python import header
from support.python.binding import ConvArgs, Dtype, PlanOptions, Status, TensorCores, conv_desc
from trials import Trial, refused

INVALID, UNSUPPORTED = Status.ERR_INVALID, Status.ERR_UNSUPPORTED
CASE = Case(bias="f32", beta=0.5, addend_layout="last")  # x is 2x64x7x9, w 64x64x3x3 and y 2x64x5x7
QUANTISED = Case("u8", w_zero_points="each", scales="each", out_scales="each", bias="s32")
UNWRITTEN = 0x5EED


def spoiled(case=CASE, **changes):
    """A descriptor with changes such as x__rank=9 or stride__1=0."""
    desc = case.descriptor()
    for path, value in changes.items():
        *steps, last = path.split("__")
        place = desc
        for step in steps:
            place = getattr(place, step)
            place = getattr(place, "contents", place)
        (operator.setitem if last.isdigit() else setattr)(place, int(last) if last.isdigit() else last, value)
    return desc


def assert_planning_refuses(cpu, desc, options, status, pattern):
    plan = ctypes.c_void_p(UNWRITTEN)
    with refused(status, pattern):
        cpu.library.call("conv_plan", cpu.device.handle, desc, options, plan)
    assert plan.value == UNWRITTEN
    with Trial(cpu.device, CASE) as trial:
        with refused(status, pattern):
            cpu.device.conv(desc, trial.args, options)
        trial.assert_untouched()


BAD_GEOMETRY = [
    ({"size": 0}, "desc has size 0 .*_INIT"),
    ({"size": 4096}, "desc has size 4096 .*at least as new"),
    ({"x": None}, "x is NULL"),
    ({"w": None}, "w is NULL"),
    ({"x__dtype": 0}, "x has dtype 0"),
    ({"w__dtype": 99}, "w has dtype 99"),
    ({"x__rank": -1}, "x has rank -1"),
    ({"x__rank": 9}, "x has rank 9.* 8"),
    ({"x__rank": 2, "w__rank": 2}, "rank 2.*3, 4 or 5"),
    ({"w__rank": 3}, "x has rank 4 and w has rank 3"),
    ({"x__shape__0": -2}, "x has shape -2x64x7x9.*negative"),
    ({"x__shape__0": 2**62}, "x.* too large"),
    ({"x__strides__2": 2**62}, "x.* too large"),
    ({"x__strides__3": -64}, "x has stride -64 on axis 3"),
    ({"x__alignment": 0}, "x has alignment 0"),
    ({"x__alignment": 24}, "x has alignment 24.*power of two"),
    ({"w__alignment": 1}, "w has alignment 1.*at least 2 for f16"),
    ({"x__shape__2": 0}, "x has a height of 0"),
    ({"x__shape__1": 0}, "0 input .*at least 1"),
    ({"w__shape__0": 0}, "0 output .*at least 1"),
    ({"w__shape__3": 0}, "filter size along the width is 0"),
    ({"w__shape__1": 32}, "channels disagree.*must have 64, but it has 32"),
    ({"w__shape__2": 8}, "larger than the padded input.* 8 along the height.* 7"),
    ({"dilation__1": 5}, "larger than the padded input.* 11 along the width.* 9"),
    ({"stride__0": 0}, "stride along the height is 0"),
    ({"stride__1": 2**63 - 1}, f"stride along the width is {2**63 - 1}"),
    ({"dilation__0": 0}, "dilation along the height is 0"),
    ({"dilation__0": 2**62}, f"dilation along the height is {2**62}"),
    ({"pad_before__1": -1}, "leading padding along the width is -1"),
    ({"pad_after__0": 2**63 - 1}, f"trailing padding along the height is {2**63 - 1}"),
    ({"groups": 0}, "groups is 0"),
    ({"groups": 3}, "groups is 3.*divide the 64"),
    ({"mode": 2}, "mode is 2"),
]
BAD_OPERANDS = [
    ({"y": None}, "y is NULL"),
    ({"w__dtype": Dtype.BF16}, "x is f16 and w is bf16"),
    ({"x__dtype": Dtype.S32, "w__dtype": Dtype.S32}, "x is s32.*any but s32"),
    ({"y__shape__3": 8}, "y has shape 2x64x5x8.*must be 2x64x5x7"),
    ({"y__rank": 3}, "y has shape 2x64x5;"),
    ({"y__strides__0": 0}, "y has stride 0 on axis 0.*overlap"),
    ({"y__strides__3": 63}, "y has stride 63 on axis 3.*at least 64"),
    ({"case": Case("s4"), "x__strides__1": 2}, "x has stride 2 on axis 1; s4"),
    ({"case": Case("s4"), "w__strides__3": 65}, "w has stride 65 on axis 3; s4"),
    ({"case": Case(out="s4", y_layout="first")}, r"y has stride \d+ on axis 1; s4"),
    ({"epilogue__size": 8}, "epilogue has size 8"),
    ({"epilogue__bias__shape__0": 63}, "bias has shape 63.*must be 64"),
    ({"epilogue__bias__dtype": Dtype.S32}, "bias is s32 and x is f16"),
    ({"case": Case("s8", bias="s8")}, "bias is s8 and x is s8"),
    ({"epilogue__addend__dtype": Dtype.F32}, "addend is f32 but y is f16"),
    ({"epilogue__addend__shape__0": 1}, "addend has shape 1x64x5x7"),
    ({"case": Case("u8", w_dtype="s4")}, "x is u8 and w is s4.*s8 mixes with u8"),
    ({"case": Case("f8e4m3", w_dtype="s8")}, "x is f8e4m3 and w is s8"),
    ({"case": Case("f8e4m3", bias="f8e4m3")}, "bias is f8e4m3.*f32, f16 or bf16"),
    ({"math": 3}, "math is 3"),
    ({"x_zero_point": 1}, "x_zero_point is set and x is f16; only s8 and u8"),
    ({"case": Case("s4", x_zero_point=1)}, "x_zero_point is set and x is s4"),
    ({"case": Case(w_zero_points="one")}, "w_zero_point is set and x is f16"),
    ({"case": Case("s8", x_zero_point=128)}, "x_zero_point is 128.*-128 to 127 for s8"),
    ({"case": Case("u8", x_zero_point=-1)}, "x_zero_point is -1.*0 to 255 for u8"),
    ({"case": QUANTISED, "w_zero_point__dtype": Dtype.S8}, "w_zero_point is s8 but w is u8"),
    ({"case": QUANTISED, "w_zero_point__shape__0": 2}, "w_zero_point has shape 2; it must be 64, or 1"),
    ({"case": QUANTISED, "epilogue__scale__dtype": Dtype.F16}, "the scale is f16; it must be f32"),
    ({"case": QUANTISED, "epilogue__scale__rank": 0}, r"the scale has shape \(\)"),
    ({"case": QUANTISED, "epilogue__out_scale__shape__0": 0}, "out_scale has shape 0"),
    ({"epilogue__out_zero_point": 2**24 + 1}, "out_zero_point is 16777217"),
    ({"epilogue__out_zero_point": -(2**31)}, "out_zero_point is -2147483648"),
    ({"epilogue__activation": 9}, "activation is 9"),
    ({"epilogue__activation": -1}, "activation is -1"),
    ({"case": Case(activation="clamp", parameter=(6, 0))}, "clamp is from 6 to 0"),
    ({"case": Case(activation="clamp", parameter=(0, math.nan))}, "clamp is from 0 to nan"),
    ({"case": Case(activation="leaky_relu", parameter=(math.inf,))}, "slope of the leaky ReLU is inf"),
    ({"case": Case(activation="relu"), "epilogue__expression": b"v"}, "both an activation and an expression"),
    ({"epilogue__expression": b" "}, "expression is empty"),
    ({"epilogue__expression": b"v" * 512}, "512 characters; at most 511"),
    ({"epilogue__expression": b"v +\n1"}, "control character 10 at offset 3"),
]


@pytest.mark.parametrize(("changes", "pattern"), BAD_GEOMETRY + BAD_OPERANDS)
def test_a_bad_descriptor(cpu, changes, pattern):
    assert_planning_refuses(cpu, spoiled(**changes), None, INVALID, pattern)


@pytest.mark.parametrize(("changes", "pattern"), BAD_GEOMETRY)
def test_bad_geometry_has_no_output_shape(cpu, changes, pattern):
    shape = (ctypes.c_int64 * 8)(*[UNWRITTEN] * 8)
    with refused(INVALID, pattern):
        cpu.library.call("conv_output_shape", spoiled(**changes), shape)
    assert list(shape) == [UNWRITTEN] * 8


@pytest.mark.parametrize(
    ("fields", "status", "pattern"),
    [
        ({"size": 1}, INVALID, "options has size 1"),
        ({"effort": -1}, INVALID, "effort is -1"),
        ({"effort": 4}, INVALID, "effort is 4"),
        ({"tune_candidates": -1}, INVALID, "tune_candidates is -1"),
        ({"workspace_limit": -1}, INVALID, "workspace_limit is -1"),
        ({"tensor_cores": 4}, INVALID, "tensor_cores is 4"),
        (
            {"tensor_cores": TensorCores.REQUIRE},
            UNSUPPORTED,
            "conv_cpu: uses no Tensor Cores, which are required",
        ),
        ({"compute_capability": 70}, INVALID, "compute_capability is 70.* 75, 80"),
        ({"compute_capability": -75}, INVALID, "compute_capability is -75"),
        ({"compute_capability": 75}, UNSUPPORTED, "the CPU runs no GPU's kernels"),
        ({"pin": b"fast"}, INVALID, '"fast".*NAME=VALUE'),
        ({"pin": b"tile=64x64"}, INVALID, "tile=64x64;.*MxNxK"),
        ({"pin": b"tile=0x64x64"}, INVALID, "tile=0x64x64"),
        ({"pin": b"split_k=0"}, INVALID, "split_k=0"),
        ({"pin": b"split_k=-1"}, INVALID, "split_k=-1"),
        ({"pin": b"split_k=99999999999999999999"}, INVALID, "split_k=99999999999999999999"),
        ({"pin": b"split_k=1 " * 100}, INVALID, "1000 characters"),
        ({"pin": b"family=nonesuch"}, UNSUPPORTED, "nonesuch"),
        ({"pin": b"colour=red"}, UNSUPPORTED, 'no setting called "colour"'),
    ],
)
def test_bad_options(cpu, fields, status, pattern):
    assert_planning_refuses(cpu, CASE.descriptor(), PlanOptions(**fields), status, pattern)


BAD_ARGUMENTS = [
    (lambda _: {"size": 16}, "args has size 16"),
    *((lambda _, name=name: {name: None}, f"{name} is NULL") for name in ["x", "w", "y", "bias", "addend"]),
    *(
        (lambda args, name=name: {name: getattr(args, name) + 1}, f"{name} is at 0x.*aligned to")
        for name in ["x", "w", "y", "bias", "addend"]
    ),
    *((lambda args, name=name: {name: args.y}, f"y overlaps .*{name}") for name in ["x", "w", "bias"]),
    (lambda args: {"x": args.y - 64}, "y overlaps x"),
    (lambda args: {"addend": args.y + 64}, "y overlaps .*addend"),
]


@pytest.mark.parametrize(("changes", "pattern"), BAD_ARGUMENTS)
def test_bad_data_pointers(target, changes, pattern):
    with Trial(target.device, CASE) as trial, target.device.plan_conv(CASE.descriptor()) as plan:
        workspace = trial.prepare(plan)
        for name, value in changes(trial.args).items():
            setattr(trial.args, name, value)
        with refused(INVALID, pattern):
            plan.run(trial.args, workspace)
        trial.assert_untouched()


def test_a_run_holds_pointers_to_the_promised_alignment(cpu):
    with Trial(cpu.device, CASE) as trial, cpu.device.plan_conv(CASE.descriptor()) as plan:
        trial.args.x += 8
        with refused(INVALID, "x is at .*aligned to 16 bytes"):
            plan.run(trial.args, trial.prepare(plan))
        trial.assert_untouched()


@pytest.mark.parametrize(
    ("field", "name"),
    [("bias", "bias"), ("scales", "scale"), ("out_scales", "out_scale"), ("w_zero_points", "w_zero_point")],
)
def test_an_operand_that_only_the_plan_or_only_the_run_has(cpu, field, name):
    with Trial(cpu.device, QUANTISED) as trial:
        with refused(INVALID, f"the {name} is given.*describes none"):
            cpu.device.conv(QUANTISED.but(**{field: None}).descriptor(), trial.args)
        setattr(trial.args, name, None)
        with refused(INVALID, f"^WK_ERR_INVALID: {name} is NULL"):
            cpu.device.conv(QUANTISED.descriptor(), trial.args)
        trial.assert_untouched()


def test_a_missing_or_misaligned_workspace(cuda):
    case = Case("s4")  # wgmma cannot read this filter as it is, so it is packed into the workspace
    with (
        Trial(cuda.device, case) as trial,
        cuda.device.plan_conv(case.descriptor(), pin="family=conv_wgmma") as plan,
    ):
        assert plan.workspace_bytes > 0
        with refused(INVALID, "workspace is NULL"):
            plan.run(trial.args)
        with refused(INVALID, "workspace is at .*aligned to 16"):
            plan.run(trial.args, trial.prepare(plan) + 8)
        trial.assert_untouched()


def test_bad_pointers_for_packing(cpu):
    with Trial(cpu.device, CASE) as trial, cpu.device.plan_conv(CASE.descriptor()) as plan:
        w, packed = trial.args.w, trial.scratch("packed", plan.packed_filter_bytes)
        for arguments, pattern in [
            ((0, packed), "filter is NULL"),
            ((w, 0), "packed is NULL"),
            ((w, packed + 8), "packed is at .*aligned to 16"),
            ((w, w + 16), "packed overlaps filter"),
        ]:
            with refused(INVALID, pattern):
                plan.pack_filter(*arguments)
        trial.assert_untouched()
        assert (trial.buffers["packed"].read() == 0xFF).all()


@pytest.mark.parametrize("name", ["x", "w", "y"])
def test_a_workspace_that_overlaps_an_operand(simulated_chip, name):
    device, case = simulated_chip(90), Case("s4")
    with Trial(device, case) as trial, device.plan_conv(case.descriptor(), pin="family=conv_wgmma") as plan:
        trial.prepare(plan)
        with refused(INVALID, "workspace overlaps"):
            plan.run(trial.args, getattr(trial.args, name))
        trial.assert_untouched()


def test_an_empty_batch_of_images_that_are_too_large(cpu):
    x, w = (
        cpu.device.library.channels_last(Dtype.F16, shape) for shape in [(0, 8, 2**40, 2**40), (8, 8, 1, 1)]
    )
    with refused(INVALID, "x, of shape .* is too large"):
        cpu.device.plan_conv(conv_desc(x, w, x))


def test_null_for_each_pointer_that_must_be_given(cpu):
    device, desc, args, new = cpu.device.handle, CASE.descriptor(), ConvArgs(), ctypes.c_void_p(UNWRITTEN)
    host = ctypes.create_string_buffer(8)
    with cpu.device.plan_conv(desc) as plan, cpu.device.timer() as timer:
        # Each function's required arguments by name, and then the rest.
        calls = {
            "device_open": ({"name": b"cpu", "device": new}, []),
            "device_open_context": ({"context": host, "device": new}, []),
            "device_get_info": ({"device": device, "info": header.DeviceInfo()}, []),
            "system_get_info": ({"info": header.SystemInfo()}, []),
            "allocate": ({"device": device, None: 8, "memory": new}, []),
            "upload": ({"device": device, "destination": host, "source": host}, [8, None]),
            "download": ({"device": device, "destination": host, "source": host}, [8, None]),
            "synchronize": ({"device": device}, [None]),
            "timer_create": ({"device": device, "timer": new}, []),
            "timer_start": ({"timer": timer.handle}, [None]),
            "timer_stop": ({"timer": timer.handle, None: None, "milliseconds": ctypes.c_double()}, []),
            "plan_get_info": ({"plan": plan.handle, "info": header.PlanInfo()}, []),
            "plan_list_choices": ({"plan": plan.handle}, [header.ChoiceVisitor(print), None]),
            "conv_output_shape": ({"desc": desc, "shape": (ctypes.c_int64 * 4)()}, []),
            "conv_plan": ({"device": device, "desc": desc, None: None, "plan": new}, []),
            "conv_run": ({"plan": plan.handle, "args": args}, [None, None]),
            "conv": ({"device": device, "desc": desc, "args": args}, [None, None]),
            "pack_filter": ({"plan": plan.handle}, [host, host, None]),
        }
        for function, (named, rest) in calls.items():
            for name in filter(None, named):
                with refused(INVALID, f"{name} is NULL"):
                    cpu.library.call(function, *(named | {name: None}).values(), *rest)
        with refused(INVALID, "visit is NULL"):
            cpu.library.call("plan_list_choices", plan.handle, header.ChoiceVisitor(), None)
    assert new.value == UNWRITTEN


def test_an_info_struct_of_unknown_size_is_not_written(cpu):
    with cpu.device.plan_conv(CASE.descriptor()) as plan:
        for function, handles, struct in [
            ("system_get_info", [], header.SystemInfo),
            ("device_get_info", [cpu.device.handle], header.DeviceInfo),
            ("plan_get_info", [plan.handle], header.PlanInfo),
        ]:
            info = struct(size=12)
            with refused(INVALID, "info has size 12"):
                cpu.library.call(function, *handles, info)
            assert bytes(info) == bytes(struct(size=12))


@pytest.mark.parametrize(
    "name", ["", "gpu", "CPU", "cuda:", "cuda:-1", "cuda:1x", "cuda: 0", "cuda:" + "9" * 20]
)
def test_a_bad_device_name(cpu, name):
    with refused(INVALID, f'"{name}".*auto, cpu, cuda or cuda:N'):
        cpu.library.open(name)


def test_a_gpu_that_is_not_there(cuda):
    with refused(Status.ERR_MISSING, "cuda:99"):
        cuda.library.open("cuda:99")


def test_bad_sizes_of_memory(target):
    with refused(INVALID, "bytes is -1"):
        target.device.allocate(-1)
    with refused(INVALID, "bytes is -1"):
        target.device.upload(16, 16, -1)
    with refused(Status.ERR_OUT_OF_MEMORY, str(2**60)):
        target.device.allocate(2**60)
    target.device.free(target.device.allocate(16))


def test_a_timer_that_was_not_started(target):
    with target.device.timer() as timer, refused(INVALID, "never started"):
        timer.stop()


def test_each_thread_has_its_own_message(cpu):
    with refused(INVALID, "ours"):
        cpu.library.open("ours")
    other = threading.Thread(target=cpu.library.c.wk_device_open, args=(b"theirs", ctypes.c_void_p()))
    other.start()
    other.join()
    assert b"ours" in cpu.library.c.wk_last_error()
