"""Trains a small transformer, and prints the median seconds of a step. Usage: training.py DEVICE STEPS [triton]"""

import statistics
import sys
import time

import torch

device, steps = sys.argv[1], int(sys.argv[2])
activation = torch.nn.functional.silu

if "triton" in sys.argv:
    import triton
    import triton.language as tl

    @triton.jit
    def silu_kernel(values, gradients, results, count, IS_BACKWARD: tl.constexpr, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = offsets < count
        value = tl.load(values + offsets, inside, 0)
        gate = tl.sigmoid(value)
        if IS_BACKWARD:
            result = tl.load(gradients + offsets, inside, 0) * gate * (1 + value * (1 - gate))
        else:
            result = value * gate
        tl.store(results + offsets, result, inside)

    def launch(values, gradients):
        results, count = torch.empty_like(values), values.numel()
        silu_kernel[(triton.cdiv(count, 1024),)](values, gradients, results, count, gradients is not None, 1024)
        return results

    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(context, values):
            context.save_for_backward(values)
            return launch(values, None)

        @staticmethod
        def backward(context, gradients):
            return launch(*context.saved_tensors, gradients.contiguous())

    activation = Silu.apply

torch.manual_seed(0)
layers = [torch.nn.TransformerEncoderLayer(256, 8, 1024, 0.0, activation, batch_first=True) for _ in range(6)]
model = torch.nn.Sequential(torch.nn.Embedding(1000, 256), *layers, torch.nn.Linear(256, 1000)).to(device)
optimiser = torch.optim.AdamW(model.parameters())
tokens = torch.randint(1000, (8, 129)).to(device)
seconds = []
for _ in range(steps):
    start = time.perf_counter()
    loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    loss.item()
    seconds.append(time.perf_counter() - start)
print(statistics.median(seconds))
