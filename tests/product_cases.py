"""Gradients and matrix products as cases, which trials.py runs as it does a convolution."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from cases import Case
from support.python.binding import ConvGradientArgs, GemmArgs, Gradient, conv_desc, gemm_desc, gradient_desc

# For each gradient, what the layer calls a case's x and w.
FACTORS = {"data": {"x": "y", "w": "w"}, "weight": {"x": "x", "w": "y"}, "bias": {"x": "y"}}


@dataclass(frozen=True, repr=False)
class GradientCase(Case):
    """The sizes and the layouts are the layer's. The result is laid out as what it is the gradient of."""

    of: str = "data"

    checker = "ref_conv_gradient_check"

    @classmethod
    def of_layer(cls, layer, of):
        return cls(**dataclasses.asdict(layer), of=of)

    @property
    def layer(self):
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Case)}
        dy_type = self.w_dtype if self.of == "weight" else None  # as the second factor
        return Case(**fields).but(out=dy_type, bias=self.dtype, addend_layout=None)

    def _result(self):
        return self.layer.layouts()[{"data": "x", "weight": "w", "bias": "bias"}[self.of]]

    @property
    def y_shape(self):
        return self._result()[1]

    @property
    def terms(self):
        if self.of == "data":
            return self.k // self.groups * math.prod(self.axes("filter"))
        narrow = self.image if self.transposed and self.of == "weight" else self.layer.y_shape[2:]
        return self.n * math.prod(narrow)

    def layouts(self):
        found = {name: self.layer.layouts()[role] for name, role in FACTORS[self.of].items()}
        found["y"] = (self.y_dtype, *self._result()[1:])
        if self.addend_layout:
            found["addend"] = (self.y_dtype, self.y_shape, self.addend_layout)
        return found

    def descriptor(self):
        own, arithmetic = self.descriptors(), self.arithmetic()
        layer = conv_desc(
            *map(self.layer.descriptors().get, "xwy"), **self.geometry(), math=arithmetic.pop("math")
        )
        gradient = Gradient[f"{self.of.upper()}_GRADIENT"]
        return gradient_desc(layer, gradient, own["y"], addend=own.get("addend"), **arithmetic)

    def args(self, **addresses):
        names = {name: role.replace("y", "dy") for name, role in FACTORS[self.of].items()} | {"y": "result"}
        return ConvGradientArgs(**{names.get(name, name): address for name, address in addresses.items()})


@dataclass(frozen=True, repr=False)
class GemmCase(Case):
    """x is a (m by c) and w is b (c by k). In a layout, the channels are the terms, or y's columns, so "last"
    is a plain a and a transposed b; "first" is the other way round, and a transposed y."""

    m: int = 40
    x_batch: tuple = ()
    w_batch: tuple = ()
    addend_shape: tuple | None = None  # as y's
    filter: int = 1

    checker = "ref_gemm_check"

    @property
    def y_shape(self):
        return (*np.broadcast_shapes(self.x_batch, self.w_batch), self.m, self.k)

    def layouts(self):
        found = super().layouts()
        shapes = {
            "x": (*self.x_batch, self.m, self.c),
            "w": (*self.w_batch, self.c, self.k),
            "y": self.y_shape,
        }
        shapes["addend"] = self.y_shape if self.addend_shape is None else self.addend_shape
        for name in shapes.keys() & found.keys():
            dtype, _, layout = found[name]
            channels = -2 if (name == "w") != (layout == "first") else -1
            found[name] = (dtype, shapes[name], layout.replace("first", "last"), channels)
        return found

    @staticmethod
    def _renamed(values):
        return {
            {"x": "a", "w": "b", "w_zero_point": "b_zero_point"}.get(name, name): value
            for name, value in values.items()
        }

    def descriptor(self):
        return gemm_desc(
            **self._renamed(self.descriptors()), **self.arithmetic(), a_zero_point=self.x_zero_point
        )

    def args(self, **addresses):
        return GemmArgs(**self._renamed(addresses))
