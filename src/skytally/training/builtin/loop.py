"""The training loop and its optimiser."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skytally.detectors.builtin.network import Block
from skytally.errors import ModelError
from skytally.files.output import staged_file
from skytally.progress import progress_bar
from skytally.training.builtin.crops import Cropper, Mix
from skytally.training.builtin.loss import Targets, losses, make_targets
from skytally.training.builtin.sensor import Sensors

_WARM_UP_STEPS = 60
_CURVE_POINTS = 40
_CHECKPOINT_S = 20.0
_GENTLE_EVEN_SHARE = 0.65

_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


@dataclass(frozen=True)
class Plan:
    """One stretch of training. It ends at `steps` or at `minutes`, whichever is given and first.

    Attributes:
        cpu_clock: Count `minutes` in this process's CPU time.
        gentle: For adapting a trained network to a little imagery. Crops stay as the sensor saw
            them and come more evenly from all its ground, and batch norms keep their statistics.
        most_turn: The most that `lr` times the number of steps may be; a long run then goes
            slower, not further.
        compiled: Use `torch.compile`, which takes about a minute and pays on a GPU.
    """

    steps: int | None
    minutes: float | None
    batch: int
    crop_px: int
    lr: float
    gsd_m: float
    seed: int
    cpu_clock: bool = False
    gentle: bool = False
    compiled: bool = False
    most_turn: float = math.inf

    def share_done(self, step: int, seconds: float) -> float:
        by_time = seconds / 60 / self.minutes if self.minutes else 0.0
        return max(step / self.steps if self.steps else 0.0, by_time)

    def rate(self, step: int, done: float) -> float:
        """The share of `lr` for a step: a warm-up, then a straight fall to zero."""
        steps = step / done if done else self.steps or 1e9
        warm = min((step + 1) / min(_WARM_UP_STEPS, (self.steps or 1e9) / 10), 1)
        return warm * (1 - done) * min(self.most_turn / steps / self.lr, 1)


class CurvePoint(NamedTuple):
    """Losses are means since the last point; times count from the start."""

    step: int
    seconds: float
    data_seconds: float
    megapixels: float
    heat_loss: float
    box_loss: float
    class_loss: float


@dataclass
class _State:
    step: int = 0
    seconds: float = 0.0
    data_seconds: float = 0.0
    curve: list[tuple[Any, ...]] = field(default_factory=list)


def fit(
    network: nn.Module,
    mix: Mix,
    plan: Plan,
    device: torch.device,
    checkpoint: Path,
    on_point: Callable[[list[CurvePoint]], None] = lambda curve: None,
) -> list[CurvePoint]:
    """Train `network` in place, going on from `checkpoint` if that file exists.

    A step's randomness comes from the seed and its number, so a resumed run sees the same crops.
    """
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d) and plan.gentle:
            layer.eval()
    steppers = optimisers(network, plan.lr, fast_dtype(device))
    full_rates = [group["lr"] for stepper in steppers for group in stepper.param_groups]
    parts: list[Any] = [network, *steppers]
    state = _restore(checkpoint, parts) if checkpoint.exists() else _State()
    forward = torch.compile(network, dynamic=False) if plan.compiled else network
    cropper = Cropper(mix, plan.crop_px, device, _GENTLE_EVEN_SHARE if plan.gentle else 0)
    sensors = None if plan.gentle else Sensors(plan.crop_px, plan.gsd_m, device)
    clock = time.process_time if plan.cpu_clock else time.perf_counter

    def batch(step: int) -> tuple[torch.Tensor, Targets]:
        rng = np.random.default_rng([plan.seed, step])
        crops = cropper(plan.batch, rng)
        rgb = sensors(crops.rgb, crops.source_gsd_m, rng) if sensors else crops.rgb
        rgb = rgb.to(fast_dtype(device), memory_format=torch.channels_last)
        return rgb, make_targets(crops, rng)

    def one_step(rate: float) -> torch.Tensor:
        started = clock()
        rgb, targets = batch(state.step)
        state.data_seconds += clock() - started
        with mixed_precision(device):
            head = forward(rgb)
        errors = losses(head, targets)
        errors.sum().backward()
        groups = (group for stepper in steppers for group in stepper.param_groups)
        for group, full in zip(groups, full_rates, strict=True):
            group["lr"] = full * rate
        for stepper in steppers:
            stepper.step()
            stepper.zero_grad()
        return errors.detach()

    recent, saved_at, first_step = [], time.monotonic(), state.step
    done = plan.share_done(state.step, state.seconds)
    cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=True)
    with progress_bar("Training", 1) as advance, cudnn:
        advance(done)
        while done < 1:
            started = clock()
            recent.append(one_step(plan.rate(state.step, done)))
            if state.step > first_step or not plan.compiled:
                state.seconds += clock() - started
            state.step += 1
            before, done = done, plan.share_done(state.step, state.seconds)
            advance(done - before)
            if int(done * _CURVE_POINTS) > int(before * _CURVE_POINTS):
                state.curve.append(_point(state, plan, recent))
                on_point([CurvePoint(*point) for point in state.curve])
                recent = []
            if done >= 1 or time.monotonic() - saved_at > _CHECKPOINT_S:
                with staged_file(checkpoint, overwrite=True) as path, path.open("wb") as file:
                    torch.save([vars(state), *(part.state_dict() for part in parts)], file)
                saved_at = time.monotonic()
    network.eval()
    return [CurvePoint(*point) for point in state.curve]


def _point(state: _State, plan: Plan, recent: list[torch.Tensor]) -> tuple[Any, ...]:
    means = torch.stack(recent).mean(0).tolist()
    if not np.isfinite(means).all():
        raise ModelError(f"Training diverged by step {state.step}. Use an --lr below {plan.lr}.")
    megapixels = state.step * plan.batch * plan.crop_px**2 / 1e6
    return state.step, state.seconds, state.data_seconds, megapixels, *means


def _restore(checkpoint: Path, parts: list[Any]) -> _State:
    state, *saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    for part, values in zip(parts, saved, strict=True):
        part.load_state_dict(values)
    return _State(**state)


class Muon(torch.optim.Optimizer):
    """Batch norm undoes a weight's scale, so its norm is held fixed in place of weight decay, and
    `lr` is the angle that it turns through in a step, in radians."""

    def __init__(self, weights: list[nn.Parameter], lr: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradient = torch.stack([weight.grad.flatten(1) for weight in weights])
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradient))
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            turn = _unit(_orthogonal(_unit(gradient.lerp_(momentum, _MOMENTUM)).to(self._dtype)))
            old = torch.stack([weight.flatten(1) for weight in weights])
            new = _unit(_unit(old).sub_(turn, alpha=group["lr"])) * _norm(old)
            torch._foreach_copy_(weights, list(new.view(-1, *weights[0].shape)))


def optimisers(network: nn.Module, lr: float, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Muon for the blocks, and AdamW for the rest: gently, if it is a pretrained `backbone`."""
    turned = [block.conv.weight for block in network.modules() if isinstance(block, Block)]
    taken = set(map(id, turned))
    rest = {name: p for name, p in network.named_parameters() if id(p) not in taken}
    pretrained = [rest.pop(name) for name in list(rest) if name.startswith("backbone.")]
    groups = [
        {"params": list(rest.values()), "lr": lr / 2, "weight_decay": 0.0},
        {"params": pretrained, "lr": lr / 25, "weight_decay": 0.05},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=turned[0].is_cpu)
    return [Muon(turned, lr, dtype), adam]  # type: ignore[arg-type]


def _norm(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, keepdim=True)


def _unit(matrices: Tensor) -> Tensor:
    return matrices / (_norm(matrices) + 1e-12)


def _orthogonal(x: Tensor) -> Tensor:
    """Push the singular values of a stack of matrices of norm 1 towards 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, fast_dtype(device) == torch.bfloat16)
