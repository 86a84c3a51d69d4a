"""Runs any operation on host tensors, with the checks that hold whatever it computes."""

import contextlib
import ctypes

import numpy as np

from support.python import header
from tensors import Buffer, HostTensor, from_cells, to_cells

ARGS_OF = dict(header.OPERATIONS.values())


def holding(dtype, values, layout="first", **more):
    """A HostTensor with these values, less the digits that the type drops."""
    made = HostTensor(dtype, np.shape(values), layout, **more)
    made.assign(values)
    return made


def rounded(dtype, values):
    """What `holding` keeps of them, in f64."""
    return from_cells(dtype, to_cells(dtype, values))


def describe(desc_type, **fields):
    """A descriptor. A field may be a HostTensor or another descriptor, and is left out if it is None."""

    def field(value):
        value = value.descriptor if isinstance(value, HostTensor) else value
        return ctypes.pointer(value) if isinstance(value, ctypes.Structure) else value

    return desc_type(**{name: field(value) for name, value in fields.items() if value is not None})


def _run_once(device, plan, make_args, inputs, outputs, guarded):
    with contextlib.ExitStack() as stack:

        def on_device(name, data, **more):
            return stack.enter_context(
                contextlib.closing(Buffer(device, name, data, guarded=guarded, **more))
            )

        buffers = {}  # by identity, so that an output may be an input
        for name, one in (inputs | outputs).items():
            if id(one) not in buffers:
                buffers[id(one)] = on_device(name, one.bytes, poison=one.poison_byte, alignment=one.alignment)
        workspace = on_device("the workspace", np.full(plan.workspace_bytes, 0xFF, np.uint8))
        addresses = {name: buffers[id(one)].address for name, one in (inputs | outputs).items()}
        plan.run(make_args(**addresses), workspace.address)
        device.synchronize()
        workspace.read()
        for name, one in inputs.items():
            if one not in outputs.values():
                assert np.array_equal(buffers[id(one)].read(), one.bytes), f"{name} was written"
        return {name: buffers[id(one)].read() for name, one in outputs.items()}


def run(device, desc, inputs, outputs, make_args=None, **options):
    """Gives each output's values in f64. `inputs` and `outputs` map the fields of the operation's arguments
    to HostTensors or None, and `options` are those of Device.plan.

    Inputs, gaps and guard bands must not change. A second run, without the bands, must give the same bits."""
    inputs, outputs = ({name: one for name, one in each.items() if one} for each in (inputs, outputs))
    with device.plan(desc, **options) as plan:
        first, second = (
            _run_once(device, plan, make_args or ARGS_OF[type(desc)], inputs, outputs, guarded)
            for guarded in (True, False)
        )
        for name, one in outputs.items():
            assert one.gaps_are_intact(first[name]), f"gaps in {name} were written by {plan.choice}"
            assert np.array_equal(first[name], second[name]), f"{name} varies under {plan.choice}"
    return {name: one.values(first[name]) for name, one in outputs.items()}
