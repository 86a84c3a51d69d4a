"""Times the cases of a section beside a device copy, PyTorch, torch.compile and their own peers."""

import contextlib
import importlib
from dataclasses import dataclass

import torch

from support.python import header
from support.python.binding import Effort, Error, Plan

from . import convolution
from .case import Case, Compute, PeerMissingError, Tensors
from .case_operands import CaseOperands, CopyOperands
from .case_report import CASE_HEADING, COPY, EAGER, TRITON, CaseRow
from .operands import WrongOutputError, device_bytes
from .timing import Replay, Side, race

ARGS_OF = dict(header.OPERATIONS.values())


def cases_of(section: str, *, small: bool = False) -> list[Case]:
    """Small ones are for a rehearsal."""
    cases: list[Case] = importlib.import_module(f"bench.cases_{section}").cases(small)
    return cases


def our_side(name: str, plan: Plan, operands: CaseOperands) -> Side:
    stream, workspace = torch.cuda.current_stream().cuda_stream, device_bytes(plan.workspace_bytes)
    args_type = ARGS_OF[type(operands.case.describe(operands.ours(0)))]
    make_args = operands.case.args or (lambda addresses: args_type(**addresses))
    arguments = [
        make_args({field: one.data_ptr() for field, one in operands.ours(copy).items()})
        for copy in range(operands.copies)
    ]
    return Side(
        f"{name} ({plan.choice})", lambda i: plan.run(arguments[i], workspace.data_ptr(), stream), operands
    )


def compiled(case: Case, copies: list[Tensors]) -> Compute:
    """Triton's own tuning is not stored, since precompile.py would do it on a busy GPU."""
    torch.compiler.reset()  # cases share code, which would pass its limit of recompilations
    if case.triton:
        return case.triton(copies)
    compute: Compute = torch.compile(case.eager, dynamic=False, options={"autotune_local_cache": False})
    return compute


@dataclass
class CaseBench:
    bench: convolution.Bench  # for the device, the settings and the results
    triton: bool

    def our_plans(self, operands: CaseOperands, stack: contextlib.ExitStack) -> dict[str, Plan]:
        """The default is planned first, so that it finds no tuning record."""
        desc, device = operands.case.describe(operands.ours(0)), self.bench.device
        plans = {"default": stack.enter_context(device.plan(desc))}
        if not self.bench.default_only:
            torch.cuda.synchronize()  # the tuner has a stream of its own, and needs the GPU to itself
            tuned = device.plan(desc, effort=Effort.TUNE, tune_candidates=self.bench.candidates)
            plans["tuned"] = stack.enter_context(tuned)
        return plans

    def peers(self, operands: CaseOperands) -> list[tuple[str, Replay]]:
        case = operands.case
        given = {EAGER: case.eager, **case.peers}
        replays = [] if case.flops else [(COPY, Replay(side)) for side in CopyOperands(operands).sides()]
        for name in [*given, TRITON] if self.triton and case.compiles else given:
            try:
                compute = given.get(name) or compiled(case, operands.inputs)
                replays.append((name, Replay(operands.peer(name, compute))))
            except (RuntimeError, PeerMissingError, WrongOutputError) as error:
                self.bench.results.notes.append(f"{case.name} lacks {name}: {str(error)[:200]}")
        return replays

    def measure(self, case: Case) -> CaseRow:
        operands = CaseOperands(case)
        with contextlib.ExitStack() as stack:
            plans = self.our_plans(operands, stack)
            replays = [(name, Replay(our_side(name, plan, operands))) for name, plan in plans.items()]
            replays += self.peers(operands)
            rounds = convolution.QUICK_ROUNDS if self.bench.default_only else convolution.ROUNDS
            times: dict[str, float] = {}
            for (name, _), took in zip(replays, race([one for _, one in replays], rounds), strict=True):
                times[name] = min(took, times.get(name, took))
        counted = plans.get("tuned", plans["default"])
        return CaseRow(
            name=case.name,
            shape=case.shape,
            bytes_moved=operands.bytes_moved,
            flops=case.flops,
            tuned_us=times.pop("tuned", None),
            default_us=times.pop("default"),
            peer_us=times,
            targets=dict(case.targets),
            choice=counted.choice,
            default_choice=plans["default"].choice,
            workspace_bytes=counted.workspace_bytes,
        )

    def run(self, name: str, cases: list[Case]) -> None:
        print(CASE_HEADING)
        rows = self.bench.results.cases[name] = []
        for case in cases:
            torch.cuda.empty_cache()  # the tuner cannot allocate what PyTorch keeps
            try:
                rows.append(self.measure(case))
                print(rows[-1])
            except (Error, RuntimeError, WrongOutputError) as error:
                self.bench.results.fail(name, f"{case.name}: {error}")
