"""Trains a small CNN on warpknit's kernels in several processes, each with a share of every batch:

    torchrun --standalone --nproc-per-node=2 examples/train_distributed.py

With a GPU for each process they talk through NCCL, and otherwise they run on the CPU through gloo."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn

import warpknit.torch

BATCH = 32


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 5 * 5, 4),
    )


def make_batch(step: int) -> tuple[Tensor, Tensor]:
    """Noise, in which the label says which of four rows is brighter."""
    random = torch.Generator().manual_seed(step)
    images, labels = (
        torch.randn(BATCH, 1, 12, 12, generator=random),
        torch.randint(4, [BATCH], generator=random),
    )
    images[torch.arange(BATCH), 0, 3 * labels] += 1
    return images, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--save", metavar="FILE", help="write the last step's gradients there")
    arguments = parser.parse_args()

    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if rank == 0:
        print(f"{ranks} ranks on {dist.get_backend()}")
    torch.backends.cudnn.allow_tf32 = False  # which warpknit follows; then every device sums in f32

    model = nn.parallel.DistributedDataParallel(warpknit.torch.optimize(make_model().to(device)))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(arguments.steps):
        images, labels = (part[rank::ranks].to(device) for part in make_batch(step))
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    if rank == 0 and arguments.save:
        torch.save([parameter.grad.cpu() for parameter in model.parameters()], arguments.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
