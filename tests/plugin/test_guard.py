import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from brownne_hf import patch, sampling, unpatch


class FusedMLP(nn.Module):
    """Does what Liger's MLP does: it borrows the projections and applies SiLU itself."""

    def __init__(self, mlp):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = mlp.gate_proj, mlp.up_proj, mlp.down_proj

    def forward(self, x):
        return self.down_proj(nn.functional.silu(self.gate_proj(x)) * self.up_proj(x))


@pytest.fixture
def llama(families):
    return patch(families["llama"].build(), [1])


@pytest.mark.parametrize("fuse", ["method", "module"])
def test_a_block_fused_after_patching_is_an_error(llama, ids, fuse):
    layer = llama.layers[1]
    if fuse == "method":
        layer.mlp.forward = FusedMLP(layer.mlp).forward
    else:
        layer.mlp = FusedMLP(layer.mlp)
    with pytest.raises(RuntimeError, match=r"layers\.1.* ran without calling its patched activation"):
        llama(ids)
    assert unpatch(llama)(ids)[0].isfinite().all()


def test_a_fused_block_in_an_unpatched_layer_is_no_error(llama, ids):
    expected = llama(ids)[0]
    llama.layers[0].mlp = FusedMLP(llama.layers[0].mlp)
    assert torch.equal(llama(ids)[0], expected)


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
def test_every_stock_expert_kernel_calls_the_patch(families, ids, implementation):
    model = patch(families["mixtral"].build(experts_implementation=implementation), [1], alpha=1.0)
    with sampling(model):
        assert not torch.equal(model(ids)[0], model(ids)[0])


def test_a_fused_expert_kernel_is_an_error(families, ids):
    model = patch(families["mixtral"].build(experts_implementation="batched_mm"), [1])
    model.layers[1].mlp.experts._apply_gate = lambda x: x.chunk(2, dim=-1)[0].relu()
    with pytest.raises(RuntimeError, match="MixtralExperts"):
        model(ids)


def test_torchs_encoder_does_not_take_its_fused_path_around_the_patch():
    def encoder(activation):
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation=activation, batch_first=True)
        return nn.TransformerEncoder(layer, 2).eval()

    model, expected = patch(encoder("gelu"), "all"), encoder("relu")
    x, padding = torch.randn(2, 4, 8), torch.tensor([[False] * 4, [False, False, True, True]])
    with torch.no_grad():
        for mask in (None, padding):
            quiet = model(x, src_key_padding_mask=mask)
            torch.testing.assert_close(quiet[~padding], expected(x, src_key_padding_mask=mask)[~padding])
            with sampling(model):
                assert not torch.equal(model(x, src_key_padding_mask=mask), quiet)


def test_dropped_layers_and_unused_towers_are_no_error(families, ids):
    opt = patch(families["opt"].build(layerdrop=1.0), "all").train()
    clip = patch(families["clip"].build(), "all", stack="vision")
    assert opt(ids)[0].isfinite().all()
    assert clip.get_text_features(ids)[0].isfinite().all()


def test_a_layer_that_skips_itself_is_no_error(llama, ids):
    llama.layers[1].forward = lambda hidden_states, **_: hidden_states
    assert llama(ids)[0].isfinite().all()


@pytest.mark.parametrize("how", ["module", "in place", "graph break"])
def test_partly_compiled_code_is_no_error(llama, ids, how):
    expected = copy.deepcopy(llama)(ids)[0]
    layer = llama.layers[1]
    if how == "module":
        layer.mlp = torch.compile(layer.mlp, backend="eager")
    elif how == "in place":
        layer.mlp.compile(backend="eager")
    else:
        layer.mlp.down_proj.forward = torch.compiler.disable(layer.mlp.down_proj.forward)
        llama.layers[1] = torch.compile(layer, backend="eager")
    for _ in range(2):
        torch.testing.assert_close(llama(ids)[0], expected)


def test_threads_can_share_a_patched_model(llama, ids):
    expected = llama(ids)[0]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: torch.equal(llama(ids)[0], expected), range(40)))
