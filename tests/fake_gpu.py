"""CUDA's rules about where tensors live, on the CPU's arithmetic. It also counts the times that the host would wait."""

import traceback
from collections import Counter
from weakref import WeakSet

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda:0")
_ATTRIBUTES = {"device": GPU, "is_cuda": True, "is_cpu": False}
_READING = {"item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "__index__"}


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def _memory(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


class FakeGpu(TorchFunctionMode):
    """Reading a value is a wait. So is a copy, unless it is queued from pinned memory.

    A custom backward pass is not seen.
    """

    def __init__(self):
        super().__init__()
        self.there, self.pinned, self.waits = WeakSet(), WeakSet(), Counter()

    def holds(self, tensor):
        return _memory(tensor) in self.there

    def __torch_function__(self, function, types, arguments=(), keys=None):
        keys, name = dict(keys or {}), function.__name__
        places = [(self.holds(tensor), tensor) for tensor in _tensors((arguments, keys))]
        uses = any(is_there for is_there, _ in places)
        if name in ("__get__", "__set__"):
            attribute = function.__self__.__name__
            return _ATTRIBUTES[attribute] if uses and attribute in _ATTRIBUTES else function(*arguments)
        if name == "pin_memory":
            assert not uses, "only a tensor on the host can be pinned"
            self.pinned.add(_memory(pinned := arguments[0].clone()))
            return pinned
        if name in ("to", "cpu"):
            return self._moved(*arguments[:1], *(("cpu",) if name == "cpu" else arguments[1:]), **keys)
        if name in ("numpy", "__array__") and uses:
            assert keys.get("force"), "a tensor on the GPU has no NumPy view"
            return self._moved(arguments[0].detach(), "cpu").numpy()
        if keys.get("device") is not None and torch.device(keys["device"]).type == "cuda":
            keys["device"], uses = "cpu", True
            self._wait(name in ("tensor", "as_tensor"))
            return self._placed(function(*arguments, **keys).clone())
        if name in ("__getitem__", "__setitem__") and self.holds(arguments[0]):
            for index in arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]:
                is_there = torch.is_tensor(index) and self.holds(index)
                self._wait(
                    index.dtype == torch.bool
                    if is_there
                    else isinstance(index, list) or hasattr(index, "dtype")
                )
        elif name == "copy_":
            self._wait(places[0][0] != places[1][0])
            return function(*arguments, **keys)
        elif uses and name != "_has_compatible_shallow_copy_type":
            self._wait(name in _READING or name == "new_tensor")
            assert all(is_there or not tensor.ndim for is_there, tensor in places), (
                f"{name} mixes the GPU and the CPU"
            )
        result = function(*arguments, **keys)
        return self._placed(result) if uses else result

    def _moved(self, tensor, *arguments, copy=False, **keys):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **keys)
        is_there = self.holds(tensor)
        goes_there = is_there if device is None else device.type == "cuda"
        self._wait(goes_there != is_there and not (non_blocking and _memory(tensor) in self.pinned))
        result = tensor.to(dtype or tensor.dtype, copy=copy or goes_there != is_there)
        return self._placed(result) if goes_there else result

    def _placed(self, result):
        self.there.update(map(_memory, _tensors(result)))
        return result

    def _wait(self, happens):
        if happens:
            ours = [
                (frame.f_code.co_name, line)
                for frame, line in traceback.walk_stack(None)
                if "/rllib_ntk/" in frame.f_code.co_filename
            ]
            self.waits[next((each for each in ours if each[0] not in ("tensor", "download")), None)] += 1
