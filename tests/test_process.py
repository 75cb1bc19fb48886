"""What a long-lived host needs: a bounded registry, forks that work, and devices that say why they fail."""

import gc
import multiprocessing
import os
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cgics_graph import build_graph
from cgics_graph.cache import MEGABYTE, ByteCache
from cgics_graph.errors import SetupError
from cgics_graph.models import registry
from cgics_graph.models.compute import exclusive, pick_device
from cgics_graph.models.info import ModelInfo
from cgics_graph.segmenters import backends, load_segmenter
from cgics_graph.settings import SegmenterSettings
from cgics_graph.testing import toy_input
from tests.helpers import dog_segmenter
from tests.mock_server import says

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver."
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    """Shelves of this test's own, so that other tests' models need not load again."""
    monkeypatch.setattr(registry, "models", registry.Shelf(registry.MOST_MODELS))
    monkeypatch.setattr(registry, "notes", registry.Shelf(registry.MOST_SMALL_THINGS))


@pytest.fixture
def loads(monkeypatch):
    """The settings of each load, with a stand-in for the models."""
    made = []

    def create(settings):
        made.append(settings)
        return SimpleNamespace(cache=ByteCache(128), info=ModelInfo(backend=settings.backend))

    monkeypatch.setattr(backends, "create", create)
    return made


def load(**settings):
    return load_segmenter(SegmenterSettings(**{"backend": "lite", "device": "cpu", "dtype": "float32"} | settings))


def test_a_new_cache_size_changes_the_budget_and_loads_nothing(loads):
    assert load(cache_mb=5).cache.budget == 5 * MEGABYTE
    assert load(cache_mb=7).cache.budget == 7 * MEGABYTE
    assert load().cache.budget == 128 * MEGABYTE
    assert len(loads) == 1


def test_settings_that_mean_the_same_models_share_them(loads):
    lite = load()
    chosen = load(backend="auto")
    assert load(weights="other/sam3", compile=True) is lite
    assert chosen.cache is lite.cache
    assert chosen is load(backend="auto")
    assert lite.info.reason is None
    assert load(dtype="bfloat16") is not lite
    assert load(dtype="auto") is not lite  # it may multiply in int8
    assert len(loads) == 3


def test_the_oldest_models_are_let_go_and_a_reset_lets_go_of_all(loads):
    caches = [weakref.ref(load(backend="sam3", weights=f"me/sam-{n}").cache) for n in range(registry.MOST_MODELS + 2)]
    assert [cache() is not None for cache in caches] == [False] * 2 + [True] * registry.MOST_MODELS
    registry.reset()
    assert not any(cache() for cache in caches)


def test_threads_load_a_key_once_and_other_keys_do_not_wait():
    shelf, began, may_end, made = registry.Shelf(4), threading.Event(), threading.Event(), []

    def slow():
        began.set()
        made.append(may_end.wait(20))
        return "model"

    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(shelf.get, "slow", slow) for _ in range(4)]
        began.wait(20)
        assert shelf.get("quick", lambda: "other") == "other"
        may_end.set()
    assert [future.result() for future in waiting] == ["model"] * 4
    assert made == [True]


def test_a_failed_load_is_tried_again():
    shelf = registry.Shelf(1)
    with pytest.raises(ZeroDivisionError):
        shelf.get("key", lambda: 1 / 0)
    assert shelf.get("key", lambda: 1) == 1


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3000)), min_size=1))
def test_a_cache_keeps_its_newest_entry_and_otherwise_its_budget(entries):
    cache = ByteCache(2000 / MEGABYTE)
    for key, size in entries:
        cache.put(key, bytes(size))
        assert cache.get(key) == bytes(size)
        assert cache.used <= max(2000, size + 512)


def ask(server, **mllm):
    return build_graph({"mllm": server.mllm | mllm}, segmenter=dog_segmenter()).invoke(toy_input())["concept"]


def test_one_connection_serves_every_timeout(server):
    for timeout in range(10, 16):
        ask(server, timeout=timeout)
    assert len(set(server.callers)) == 1


def test_the_sockets_of_dropped_clients_close(server):
    for number in range(registry.MOST_CLIENTS + 3):
        ask(server, api_key=f"key-number-{number}")
    gc.collect()
    assert server.connections_fall_to(registry.MOST_CLIENTS)
    registry.reset()
    gc.collect()
    assert server.connections_fall_to(0)


def in_a_child(work):
    """What `work` returns or raises in a forked child."""
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()

    def report():
        try:
            theirs.send(work())
        except Exception as error:
            theirs.send(error)

    child = forking.Process(target=report)
    child.start()
    try:
        assert ours.poll(30), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@exclusive
def sum_on_two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)  # OpenMP starts workers, which a child does not inherit
    try:
        return torch.ones(500, 500).matmul(torch.ones(500, 500)).add(1).double().sum().item()
    finally:
        torch.set_num_threads(before)


@needs_fork
def test_a_child_computes_with_its_parents_models(loads):
    model = load()
    total = sum_on_two_threads()
    assert in_a_child(lambda: (sum_on_two_threads(), load() is model)) == (total, True)
    assert sum_on_two_threads() == total


@needs_fork
def test_a_child_has_its_own_connection_even_if_forked_during_a_request(server):
    ask(server, concurrency=1)
    asked, may_answer = threading.Event(), threading.Event()

    def hold_the_first(body):
        if not asked.is_set():
            asked.set()
            may_answer.wait(40)
        return says()

    server.behave = hold_the_first
    with ThreadPoolExecutor(1) as pool:
        parents = pool.submit(ask, server, concurrency=1)
        asked.wait(20)
        childs = in_a_child(lambda: ask(server, concurrency=1))
        may_answer.set()
    assert (parents.result(), childs) == ("dog", "dog")
    assert len(set(server.callers)) == 2


@needs_fork
def test_a_child_forked_during_a_model_call_fails_at_once_and_says_why():
    working, may_end = threading.Event(), threading.Event()

    @exclusive
    def long_call():
        working.set()
        may_end.wait(40)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(long_call)
        working.wait(20)
        error = in_a_child(sum_on_two_threads)
        may_end.set()
    assert isinstance(error, SetupError)
    assert "'spawn'" in str(error)


@pytest.fixture
def gpu(monkeypatch):
    """Make PyTorch report one working GPU. Call the result to change what it reports."""

    def report(**answers):
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer if callable(answer) else lambda *_, answer=answer: answer)

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    report(is_available=True, device_count=1, get_device_capability=(8, 9), get_arch_list=["sm_75", "sm_120"])
    return report


def fails_with(message):
    def fail():
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"is_available": lambda: warnings.warn(f"CUDA initialization: {OLD_DRIVER}", stacklevel=1)}, "too old"),
        ({"is_available": False, "init": fails_with(OLD_DRIVER)}, "too old"),
        ({"get_device_capability": (7, 0)}, "no kernels"),
        ({"_is_in_bad_fork": True}, "'spawn'"),
    ],
)
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_that_cannot_be_used_stops_a_run_and_the_cpu_must_be_asked_for(gpu, server, answers, message, device):
    gpu(**answers)
    for _ in range(2):
        with pytest.raises(SetupError, match=f"{message}.*segmenter.device to cpu"):
            build_graph({"mllm": server.mllm, "segmenter": {"device": device}}).invoke(toy_input())
    assert pick_device("cpu").type == "cpu"


@pytest.mark.parametrize("message", ["Found no NVIDIA driver on your system.", "No CUDA GPUs are available"])
def test_a_machine_without_a_gpu_takes_the_cpu(gpu, message):
    gpu(is_available=False, init=fails_with(message))
    assert pick_device("auto").type == "cpu"


def test_a_working_gpu_is_taken(gpu):
    assert pick_device("auto").type == "cuda"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        MemoryError(),
    ],
)
def test_running_out_of_memory_while_loading_gives_the_fix(monkeypatch, error):
    def create(settings):
        raise error

    monkeypatch.setattr(backends, "create", exclusive(create))
    with pytest.raises(SetupError, match="--gpu-memory-utilization"):
        load()
