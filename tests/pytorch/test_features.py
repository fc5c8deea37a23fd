"""What a PyTorch program may expect of its GPU. These pass on a real one too, and under `warpstep check` find nothing."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.backends.cudnn.allow_tf32 = False


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(8, 6, 2, bidirectional=True)

    def forward(self, x):
        return self.layers(x)[0]


MODELS = {
    "transformer": (lambda: nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True), (2, 5, 16)),
    "convolution": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        (4, 3, 8, 8),
    ),
    "norms": (lambda: nn.Sequential(nn.Linear(8, 8), nn.RMSNorm(8), nn.GroupNorm(2, 8), nn.GELU()), (3, 8)),
    "lstm": (lambda: Recurrent(nn.LSTM), (4, 3, 8)),
    "gru": (lambda: Recurrent(nn.GRU), (4, 3, 8)),
}


def close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, check_device=False, check_dtype=False, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_training_steps_equal_the_cpus(name):
    torch.manual_seed(1)
    make, shape = MODELS[name]
    on_cpu, x = make(), torch.randn(shape)
    on_gpu = copy.deepcopy(on_cpu).cuda()
    for model, input in ((on_cpu, x), (on_gpu, x.cuda())):
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(3):
            optimiser.zero_grad()
            model(input).sin().mean().backward()
            optimiser.step()
    close(on_gpu.state_dict(), on_cpu.state_dict())


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"foreach": False}])
def test_adam(options):
    weights = [torch.arange(4.0, device=device, requires_grad=True) for device in ("cpu", "cuda")]
    for weight in weights:
        optimiser = torch.optim.AdamW([weight], 0.1, **options)
        for _ in range(3):
            weight.square().sum().backward()
            optimiser.step()
    close(*weights)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_scaler(dtype):
    torch.manual_seed(1)
    model = MODELS["transformer"][0]().cuda()
    x = torch.randn(2, 5, 16, device="cuda")
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(init_scale=64)
    losses = []
    for _ in range(5):
        optimiser.zero_grad()
        with torch.autocast("cuda", dtype):
            assert model.linear1(x).dtype == dtype
            loss = F.cross_entropy(model(x)[:, 0], torch.tensor([1, 2], device="cuda"))
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"])
@pytest.mark.parametrize("form", ["causal", "mask", "grouped"])
def test_attention_and_its_gradients(backend, form):
    if (backend, form) in [("FLASH_ATTENTION", "mask"), ("EFFICIENT_ATTENTION", "grouped")]:
        pytest.skip("PyTorch has no such kernel")
    torch.manual_seed(1)
    inputs = [torch.randn(2, 2 if form == "grouped" and index else 4, 16, 16) for index in range(3)]
    mask = (torch.rand(16, 16) > 0.3) | torch.eye(16, dtype=torch.bool)

    def attend(device, dtype):
        own = [part.to(device, dtype, copy=True).requires_grad_() for part in inputs]
        options = {"causal": {"is_causal": True}, "mask": {"attn_mask": mask.to(device)}}.get(
            form, {"enable_gqa": True}
        )
        output = F.scaled_dot_product_attention(*own, **options)
        return output, torch.autograd.grad(output.float().sin().sum(), own)

    expected = attend("cpu", torch.float32)
    with sdpa_kernel(getattr(SDPBackend, backend)):
        close(attend("cuda", torch.float16), expected, 2e-2)


def test_attention_drops_the_same_weights_in_both_passes():
    query, key = torch.randn(2, 1, 1, 8, 8, device="cuda")
    value = torch.eye(8, device="cuda")[None, None].requires_grad_()
    weights = F.scaled_dot_product_attention(query, key, value, dropout_p=0.5)
    weights.sum().backward()
    assert 8 < (weights == 0).sum() < 56
    close(value.grad[..., 0], weights.sum(2))


def test_seeds_and_generator_state():
    host_state = torch.get_rng_state()
    torch.cuda.manual_seed(5)
    first = torch.rand(100, device="cuda")
    state = torch.cuda.get_rng_state()
    second = F.dropout(first)
    torch.cuda.set_rng_state(state)
    assert torch.equal(F.dropout(first), second) and not torch.equal(F.dropout(first), second)
    assert torch.equal(torch.rand(100, device="cuda", generator=torch.Generator("cuda").manual_seed(5)), first)
    assert torch.equal(torch.get_rng_state(), host_state)


def test_streams_events_and_pinned_memory():
    side, done = torch.cuda.Stream(), torch.cuda.Event()
    host = torch.arange(1000.0).pin_memory()
    with torch.cuda.stream(side):
        doubled = host.to("cuda", non_blocking=True) * 2
        done.record()
    done.wait()
    doubled.record_stream(torch.cuda.current_stream())
    assert doubled.sum().item() == 999_000


def test_a_graph_of_a_training_step():
    torch.manual_seed(1)
    eager = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 1)).cuda()
    graphed, x, graph = copy.deepcopy(eager), torch.zeros(3, 4, device="cuda"), torch.cuda.CUDAGraph()

    def step(model):
        loss = model(x).square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        with torch.no_grad():
            torch._foreach_add_(list(model.parameters()), gradients, alpha=-0.1)
        return loss

    step(copy.deepcopy(eager))
    with torch.cuda.graph(graph):
        loss, noise = step(graphed), torch.rand(4, device="cuda")
    noises = set()
    for _ in range(3):
        x.normal_()
        graph.replay()
        close(loss, step(eager))
        noises.add(noise[0].item())
    assert len(noises) == 3


def test_data_loader_workers():
    data = torch.utils.data.TensorDataset(torch.arange(64.0))
    torch.zeros(1, device="cuda")
    loader = torch.utils.data.DataLoader(data, 8, num_workers=2, pin_memory=True)
    assert sum(batch.cuda(non_blocking=True).sum() for (batch,) in loader).item() == 2016


def test_memory_statistics():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    tensor = torch.ones(1 << 20, device="cuda")
    assert torch.cuda.memory_allocated() - before == tensor.nbytes
    del tensor
    assert torch.cuda.memory_allocated() == before <= torch.cuda.max_memory_allocated() - (4 << 20)


def test_what_a_gpu_refuses():
    x = torch.ones(2, 2, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="not implemented"):
        x.long() @ x.long()
    assert (x + torch.tensor(1.0))[torch.tensor([0])].tolist() == [[2, 2]]


def test_views_and_out_arguments():
    x = torch.arange(12.0, device="cuda").view(3, 4)
    x[:, 1].neg_()
    out = torch.empty(0, device="cuda")
    torch.add(x.T, 1, out=out)
    torch.sum(x, 0, out=x[2])
    assert out[1].tolist() == [0, -4, -8] and x[2].tolist() == [12, -15, 18, 21]
    assert torch.tensor([1j], device="cuda").conj().mul(2).item() == -2j


def test_a_convolutions_gradient_by_itself():
    images, grads = torch.randn(1, 2, 5, 5), torch.randn(1, 3, 3, 3)
    gradient = torch.nn.grad.conv2d_weight
    close(gradient(images.cuda(), (3, 2, 3, 3), grads.cuda()), gradient(images, (3, 2, 3, 3), grads))


def test_sparse_gradients():
    layers = [nn.Embedding.from_pretrained(torch.eye(4), freeze=False, sparse=True).to(at) for at in ("cpu", "cuda")]
    for layer in layers:
        optimiser = torch.optim.SparseAdam(layer.parameters(), 0.1)
        layer(torch.tensor([1, 3, 1], device=layer.weight.device)).square().sum().backward()
        optimiser.step()
    close(layers[1].weight, layers[0].weight)


def test_compiled_training():
    torch.manual_seed(1)
    model = MODELS["norms"][0]().cuda()
    x = torch.randn(3, 8, device="cuda")
    gradients = [torch.autograd.grad(run(x).sin().sum(), model.parameters()) for run in (torch.compile(model), model)]
    close(*gradients)
