import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from brownne_hf import brownian_relu
from brownne_hf.core import kernels, noise

ONE = torch.tensor(1.0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@given(
    shape=st.lists(st.integers(0, 23), max_size=3),
    dtype=st.sampled_from([torch.float64, torch.float32, torch.bfloat16, torch.float16]),
    view=st.sampled_from([lambda x: x, lambda x: x.transpose(0, -1), lambda x: x.expand(3, *x.shape)[::2]]),
    key=st.integers(0, 2**62 - 1),
)
def test_kernels_agree_with_the_reference(shape, dtype, view, key):
    x, grad = (view(t) for t in torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)).to(dtype))
    tolerance = dict(atol=1e-3, rtol=2 * torch.finfo(dtype).eps)
    expected = noise.forward(x, None, torch.tensor(key), ONE)
    torch.testing.assert_close(kernels.forward(x, None, key, 1.0), expected, **tolerance)
    expected = noise.backward(grad, x, torch.tensor(key), ONE, 1.0)
    torch.testing.assert_close(kernels.backward(grad, x, key, 1.0), expected, **tolerance)


def test_bf16_is_the_fp32_result_rounded_once():
    x = torch.randn(50_000).bfloat16()
    assert torch.equal(
        kernels.forward(x, None, 7, 0.01), kernels.forward(x.float(), None, 7, 0.01).bfloat16()
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_result_does_not_depend_on_the_thread_count(threads, dtype):
    x = torch.randn(100_003).to(dtype)
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(torch.stack([kernels.forward(x, None, 7, 0.5), kernels.backward(x, x, 8, 0.5)]))
        assert torch.get_num_threads() == count
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_processor_without_bf16_instructions_rounds_alike(tmp_path):
    program = """
import torch
from brownne_hf.core.kernels import forward
x = torch.cat([torch.randn(5000), torch.tensor([torch.nan])]).bfloat16()
expected = forward(x.float(), None, 7, 0.01).bfloat16()
torch.testing.assert_close(forward(x, None, 7, 0.01), expected, atol=0, rtol=0, equal_nan=True)
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0


def test_python_threads_may_call_at_once(threads):
    threads(2)
    x = torch.randn(100_000)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: kernels.forward(x, None, 7, 0.5), range(16)))
    assert all(torch.equal(result, results[0]) for result in results)


def noisy_batch(rows):
    return brownian_relu(-torch.ones(100_000), alpha=1.0)


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader forks its workers on Linux alone")
def test_forked_dataloader_workers_can_draw_after_their_parent(threads):
    threads(2)
    noisy_batch(None)
    loader = torch.utils.data.DataLoader(
        range(2), num_workers=2, collate_fn=noisy_batch, multiprocessing_context="fork", timeout=120
    )
    first, second = loader
    assert (first - second).std() == pytest.approx(2**0.5, abs=0.02)
    assert noisy_batch(None).std() == pytest.approx(1, abs=0.02)


def test_a_new_process_finds_the_kernel_on_disk_and_keeps_its_thread_count(threads):
    threads(2)
    brownian_relu(torch.ones(99999))
    program = (
        "import torch, brownne_hf; torch.set_num_threads(3); brownne_hf.brownian_relu(torch.ones(99999));"
        "print('threads', torch.get_num_threads())"
    )
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert "data loaded" in output
    assert "data saved" not in output
    assert "threads 3" in output
