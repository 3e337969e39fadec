import pytest

from sweeper.planning import slots
from sweeper.planning.placement import gpu_shares, place
from sweeper.planning.slots import Node
from sweeper.scheduler.gpu_shares import GpuShares, Reservation, lacked_room
from sweeper.space.load import load
from sweeper.store.records import Failure, GpuMemory
from tests.simulated_gpu.nvml import A100, SEVEN, pretend

GB = 10**9


def shares_on(monkeypatch, cards, jobs=1000, resources="{gpu: auto}"):
    """On a machine of 32 cores."""
    pretend(monkeypatch, *cards)
    local = slots.local(load("entropy_plateau", None, [f"resources={resources}"]))
    return GpuShares({"mine": jobs}, local.count, local.per_gpu)


@pytest.mark.parametrize(
    ("cards", "jobs", "resources", "needed", "at_once"),
    [
        ([A100], 1000, "{gpu: auto}", 0, 32),
        ([A100], 1000, "{gpu: auto}", 4 * GB, 8),
        ([A100], 1000, "{gpu: auto}", 39 * GB, 1),
        ([A100], 1000, "{cpu: 8}", GB, 4),
        ([A100], 1000, "{slots: 3}", GB, 3),
        ([A100], 1000, "{gpu: 1}", GB, 1),
        ([A100], 1000, "{gpu: 0.5}", GB, 2),
        ([SEVEN], 1000, "{gpu: auto}", 0, 28),
        ([A100] * 4, 1000, "{gpu: auto}", 10 * GB, 12),
        ([A100] * 4, 6, "{gpu: auto}", GB, 8),  # two on a GPU, and not all six on the first
    ],
)
def test_as_many_run_as_memory_and_cores_allow(monkeypatch, cards, jobs, resources, needed, at_once):
    shares = shares_on(monkeypatch, cards, jobs, resources)
    shares.measured("mine", GpuMemory(needed=needed, free=40 * GB))
    assert shares.at_once("mine") == at_once


def test_the_first_job_is_measured_on_a_share_that_leaves_room_for_all_the_others(monkeypatch):
    shares = shares_on(monkeypatch, [A100])
    assert shares.reserve("mine") == Reservation(1 / 32, measures=True)
    assert shares.reserve("mine", others_share=True) == Reservation(1, measures=True)
    shares.measured("mine", GpuMemory(needed=4 * GB, free=40 * GB))
    assert shares.reserve("mine") == Reservation(1 / 8)
    assert shares_on(monkeypatch, [A100] * 4, jobs=4).reserve("mine") == Reservation(1)


def test_a_job_that_failed_among_others_runs_alone_and_only_its_success_there_makes_fewer_share(monkeypatch):
    shares = shares_on(monkeypatch, [A100])
    shares.measured("mine", GpuMemory(needed=2 * GB, free=40 * GB))
    assert shares.reserve("mine", failed_among=17) == Reservation(1, measures=True)
    assert not shares.measured("mine", GpuMemory(needed=GB, free=40 * GB)) and shares.at_once("mine") == 17
    assert shares.succeeded_alone("mine", failed_among=17)
    assert shares.reserve("mine", failed_among=17) == Reservation(1 / 8)
    assert shares.reserve("mine", failed_among=8).share == 1


def test_trials_with_a_budget_of_seconds_share_only_if_they_leave_the_gpu_alone(project, monkeypatch):
    pretend(monkeypatch, A100)
    project.write("f.py", "def train(config, trial): ...")
    file = project.write("s.yaml", "trainable: f.py\nsweep: {n: {range: 50}}\nstop: {seconds: 60}")
    plan = project.plan(file, "resources.gpu=auto")
    memories = (GpuMemory(needed=needed, free=40 * GB) for needed in (GB, 0))
    shares = gpu_shares(plan, place(plan, slots.local(plan.space)))
    assert [shares.fitting(plan.trainable.key, memory) for memory in memories] == [1, 32]


def test_a_cluster_shares_by_its_node_with_the_fewest_cores_a_gpu():
    nodes = [Node(64, 0), Node(32, 2), Node(8, 1)]
    found = slots.on_cluster(load("entropy_plateau", None, []), nodes, None)
    assert (found.count, found.per_gpu) == (3, 8)


@pytest.mark.parametrize(
    ("words", "lacked"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 MiB", True),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 1.00GiB", True),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", True),
        ("CudaAPIError: [2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY", True),
        ("ResourceExhaustedError: OOM when allocating tensor with shape[64,512]", True),
        ("The command was killed by signal 9.", True),
        ("CUDA error: device-side assert triggered", False),
        ("KeyError: 'lr'", False),
    ],
)
def test_a_lack_of_room_is_known_in_any_librarys_words(words, lacked):
    assert lacked_room(Failure(error="It failed.", traceback=words)) == lacked
