"""One training step: Muon for the hidden matrices and Adam for the rest, as a CUDA graph."""

import math

import torch
from torch import Tensor

from tests.toy.network import Pass
from tests.toy.weights import Weights

MUON_RATE, ADAM_RATE = 0.012, 0.005
MUON_MOMENTUM, MUON_DECAY = 0.93, 0.05
ADAM_MOMENTUM, ADAM_MEMORY = 0.9, 0.98
LOSS_WEIGHTS = (1, 0.3, 0.005, 0.02)  # In the order of Pass.losses.


def orthogonalised(stack: Tensor, dtype: torch.dtype) -> Tensor:
    """Brings each matrix's singular values near 1, with Muon's quintic Newton-Schulz steps."""
    is_tall = stack.shape[1] > stack.shape[2]
    x = stack.mT if is_tall else stack
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return (x.mT if is_tall else x).float()


class Optimiser:
    """Whatever changes between steps lives in a tensor, so that one graph serves them all."""

    def __init__(self, weights: Weights, batch: Tensor) -> None:
        self.weights, self.batch = weights, batch.clone()
        self.dtype = torch.bfloat16 if batch.is_cuda else torch.float32
        self.rate, self.quantised, self.steps = (
            torch.zeros((), device=batch.device) for _ in range(3)
        )
        self.loss_weights = torch.tensor(LOSS_WEIGHTS, device=batch.device)
        self.mean_losses = torch.zeros_like(self.loss_weights)
        self.means = {kind: torch.zeros_like(stack) for kind, stack in weights.stacks.items()}
        self.squares = {kind: torch.zeros_like(stack) for kind, stack in weights.stacks.items()}
        self.graph = self.capture() if batch.is_cuda else None

    def capture(self) -> torch.cuda.CUDAGraph | None:
        stream, original = torch.cuda.Stream(), torch.cuda.current_stream()
        stream.wait_stream(original)
        with torch.cuda.stream(stream):  # Libraries must set themselves up before the capture.
            for _ in range(2):
                self.compute()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=stream):
                self.compute()
        except RuntimeError as error:
            torch.cuda.set_stream(original)
            print(f"training slowly, without a CUDA graph: {error}", flush=True)
            return None
        return graph

    def step(self, batch: Tensor, rate: float, quantised: bool) -> None:
        self.batch.copy_(batch)  # Waits for the previous step, so the host's clock stays true.
        self.rate.fill_(rate)
        self.quantised.fill_(float(quantised))
        if self.graph:
            self.graph.replay()
        else:
            self.compute()

    def compute(self) -> None:
        losses = Pass(self.weights.named(self.quantised, self.dtype), self.batch).losses()
        total = (losses * self.loss_weights).sum()
        gradients = torch.autograd.grad(total, list(self.weights.stacks.values()))
        with torch.no_grad():
            self.mean_losses.lerp_(losses.nan_to_num(99, 99), 0.1)
            self.update([gradient.nan_to_num(0, 0, 0) for gradient in gradients])

    def update(self, gradients: list[Tensor]) -> None:
        clip = 1 / torch.stack([gradient.norm() for gradient in gradients]).norm().clamp(min=1)
        self.steps += 1
        unbias = (1 - torch.exp(self.steps * math.log(ADAM_MEMORY))).sqrt()
        adam_rate, muon_rate = ADAM_RATE * self.rate * unbias, MUON_RATE * self.rate
        for (kind, stack), gradient in zip(self.weights.stacks.items(), gradients, strict=True):
            gradient, mean = gradient * clip, self.means[kind]
            if kind.is_hidden_matrix:
                mean.lerp_(gradient, 1 - MUON_MOMENTUM)
                change = orthogonalised(gradient.lerp(mean, MUON_MOMENTUM), self.dtype)
                change *= math.sqrt(max(1, kind.shape[0] / kind.shape[1]))
                stack -= muon_rate * change.add(stack, alpha=MUON_DECAY)
            else:
                mean.lerp_(gradient, 1 - ADAM_MOMENTUM)
                square = self.squares[kind].lerp_(gradient.square(), 1 - ADAM_MEMORY)
                stack -= adam_rate * mean / (square.sqrt() + 1e-9)
