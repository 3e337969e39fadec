"""Where tensors are: two modes that put them on the simulated GPU, and refuse what CUDA refuses."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulated_gpu import operations
from tests.simulated_gpu.state import on_gpu, tensors

PROPERTIES = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # these take indices that are on the host
WAITING = {
    *(
        "_local_scalar_dense",
        "equal",
        "allclose",
        "is_nonzero",
        "_linalg_check_errors",
    ),  # they return a value
    *("nonzero", "masked_select", "bincount", "_unique2", "unique_dim", "unique_consecutive"),  # or a size
}


class Placement(TorchFunctionMode):
    """Turns `cuda` into `cpu` in every call, and notes where its results are meant to be."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu
        self.to_gpu = None  # whether the call names the GPU or the CPU, or None if it names no device
        self.given_gpu = False  # whether any of its tensors is on the GPU

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        given_gpu = any(map(on_gpu, tensors(args, kwargs)))
        if given_gpu and name == "__get__" and func.__self__.__name__ in PROPERTIES:
            return PROPERTIES[func.__self__.__name__]
        if given_gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if given_gpu and name == "tolist":
            self.gpu.wait("tolist")
        if (
            given_gpu
            and name == "one_hot"
            and (classes := kwargs.get("num_classes", args[-1] if args[1:] else 0)) > 0
        ):
            func, args, kwargs = _one_hot, (args[0], classes), {}
        if given_gpu and name == "__deepcopy__":
            func, args = _deep_copy, args[:1]
        if name == "_parse_to":
            return func(*args, **kwargs)
        func, args, to_gpu = _on_the_cpu(func, args, kwargs)
        outer = self.to_gpu, self.given_gpu
        self.to_gpu, self.given_gpu = to_gpu, given_gpu
        try:
            return func(*args, **kwargs)
        finally:
            self.to_gpu, self.given_gpu = outer


def _one_hot(labels, classes):
    """On a CPU, torch's own reads the labels to check them."""
    return (labels[..., None] == torch.arange(classes)).long()


def _deep_copy(tensor):
    """torch's own copies the storage, which would lose its tag."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _stand_in(device):
    """The device that holds the tensors of this one, and whether this one is the GPU."""
    is_gpu = torch.device(device).type == "cuda"
    return "cpu" if is_gpu else device, is_gpu


def _on_the_cpu(func, args, kwargs):
    """The same call with `cpu` for its device, and whether that was the GPU. It edits `kwargs`."""
    name, to_gpu = getattr(func, "__name__", ""), None
    if func in _device._device_constructors() and kwargs.get("device") is None:
        kwargs["device"] = _device.CURRENT_DEVICE
    if kwargs.get("device") is not None:
        kwargs["device"], to_gpu = _stand_in(kwargs["device"])
    if name in ("cpu", "cuda"):
        func, args, to_gpu = Tensor.to, (args[0], "cpu"), name == "cuda"
    elif name in ("to", "type_as") and args[1:] and isinstance(args[1], Tensor):
        func, args, to_gpu = Tensor.to, (args[0], args[1].dtype), on_gpu(args[1])
    elif name == "to" and args[1:] and isinstance(args[1], str | torch.device):
        device, to_gpu = _stand_in(args[1])
        args = (args[0], device, *args[2:])
    elif name == "as_tensor" and isinstance(args[0], Tensor) and to_gpu is not None:
        func = Tensor.to
    if func is Tensor.to and to_gpu is not None and to_gpu != on_gpu(args[0]):
        kwargs["copy"] = True
    return func, args, to_gpu


class Dispatch(TorchDispatchMode):
    """Runs each of ATen's operations, tags its results, and adds it to a graph that is being captured."""

    def __init__(self, gpu, placement):
        super().__init__()
        self.gpu, self.placement = gpu, placement

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        with torch._C.DisableTorchFunction():
            if torch.is_inference_mode_enabled():  # which hands over operations such as `to` whole
                with self:
                    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                        return result
            if name == "_efficientzerotensor" or not self._runs_on_gpu(
                name, args, kwargs
            ):  # it has no memory
                return func(*args, **kwargs)
            if name in WAITING or (name in INDEXING and _takes_a_mask(name, args)):
                self.gpu.wait(name)
            if name != "lift_fresh" and (func.is_view or torch.Tag.inplace_view in func.tags):
                return func(*args, **kwargs)
            return self._launch(func, name, args, kwargs)

    def _runs_on_gpu(self, name, args, kwargs):
        given, to_gpu = tensors(args, kwargs), self.placement.to_gpu
        on_host = [tensor for tensor in given if not on_gpu(tensor)]
        there = len(on_host) < len(given) if given else self.placement.given_gpu
        if name == "lift_fresh":  # torch.tensor(...), or a list as an index
            there = self.placement.given_gpu and args[0].dim() > 0 if to_gpu is None else to_gpu
            if there:
                self.gpu.wait("a tensor made from Python data")
            return there
        if to_gpu is not None:
            if name == "_to_copy" and there != to_gpu:
                self.gpu.wait("a copy between devices", not kwargs.get("non_blocking"))
            return to_gpu
        if not (there and on_host):
            return there
        if name == "copy_" or (name in INDEXING and on_gpu(args[0])):
            self.gpu.wait("a copy between devices", not (name == "copy_" and args[2:] and args[2]))
            return on_gpu(args[0])
        writes_to_host = name.endswith("_") and on_host[0] is args[0]
        if writes_to_host or name in ("cat", "stack") or any(tensor.dim() for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        return True  # a scalar on the host is passed by value

    def _launch(self, func, name, args, kwargs):
        gpu, graph = self.gpu, self.gpu.graph
        gpu.check()
        kernel = operations.kernel(gpu, func)
        inputs = graph.addresses((args, kwargs)) if graph else None
        result = kernel(*args, **kwargs)
        for tensor in tensors(result):
            if not on_gpu(tensor):
                storage = (tensor._values() if tensor.is_sparse else tensor).untyped_storage()
                gpu.memory.allocate(storage, graph.pool if graph else None)
        if graph and "empty" not in name:
            graph.add(kernel, inputs, result)
        if gpu.observer:
            gpu.observer(name, args, result)
        return result


def _takes_a_mask(name, args):
    """Indexing by a mask counts it first. Only filling through one with a single number does not."""
    fills = name != "index" and args[2].numel() == 1
    return not fills and any(index.dtype == torch.bool for index in tensors(args[1]))
