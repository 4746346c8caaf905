"""A pretend accelerator whose tensors live on the CPU.

Like CUDA it refuses tensors of two devices in one operation, and `.numpy()`. Like MPS it can also
refuse float64. It notices where CUDA would make the host wait. It knows nothing of their kernels,
their autocast or their speed.
"""

from contextlib import contextmanager

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_TRANSFERS = (aten._to_copy, aten.copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)

_READING = (
    aten._local_scalar_dense,
    aten.nonzero,
    aten.equal,
    aten._unique2,
    aten.bincount,
    aten.masked_select,
    aten.is_nonzero,
    aten.item,
)


class _Backend(backend_registration._DummyBackendModule):
    def is_available(self):
        return False  # or torch would choose it by itself in other tests

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, *_):
        return torch.empty(0, dtype=torch.uint8)

    def set_rng_state(self, *_):
        pass


backend_registration._setup_privateuseone_for_python_backend("fake", _Backend())
DEVICE = torch.device("fake:0")


class Remote(torch.Tensor):
    """Claims to be on the device. `local` holds its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    has_float64 = True
    on_wait = staticmethod(lambda operation: None)

    def __new__(cls, local):
        if local.dtype == torch.float64 and not cls.has_float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": local.stride(), "storage_offset": local.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, local.shape, dtype=local.dtype, device=DEVICE, **layout
        )
        tensor.local = local
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def numpy(self, **_):
        raise TypeError("Copy the tensor to the CPU first.")

    def tolist(self):
        Remote.on_wait("tolist")
        return self.local.tolist()

    def data_ptr(self):
        return self.local.data_ptr()

    def __format__(self, spec):
        return format(self.local, spec)

    def __repr__(self):
        return f"Remote({self.local!r})"

    def __reduce_ex__(self, protocol):
        return self.local.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = Remote(self.local.clone())
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin


def _check_devices(operation, args, tensors):
    kind = operation.overloadpacket
    if kind in _TRANSFERS:
        return
    # Indices may come from the CPU, and so may single numbers.
    held = [args[0], *args[2:3]] if kind in _INDEXING else tensors
    writes_locally = (kind in _INDEXING or operation._schema.is_mutable) and type(
        args[0]
    ) is torch.Tensor
    if writes_locally or any(not isinstance(t, Remote) and t.ndim for t in held):
        raise RuntimeError(f"{operation} got tensors of two devices.")


def _waits(operation, args, kwargs, remote):
    """Tell whether CUDA would make the host wait here, for a value or for a copy."""
    kind, given = operation.overloadpacket, [one for one in args if torch.is_tensor(one)]
    if kind is aten._to_copy:
        there = torch.device(kwargs.get("device") or given[0].device).type == "fake"
        return remote > there or (remote < there and not kwargs.get("non_blocking"))
    if kind is aten.copy_:
        return remote and type(given[0]) is not type(given[1]) and given[1].ndim > 0
    if kind in _INDEXING:
        indices = [one for one in args[1] if one is not None]
        return remote and any(one.dtype == torch.bool or one.is_cpu for one in indices)
    return remote and kind in _READING


def _run(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = any(isinstance(tensor, Remote) for tensor in tensors)
    if _waits(operation, args, kwargs, remote):
        Remote.on_wait(operation)
    if remote and operation is aten._has_compatible_shallow_copy_type.default:
        return False
    if remote:
        _check_devices(operation, args, tensors)
    if kwargs.get("device") is not None:
        remote, kwargs = torch.device(kwargs["device"]).type == "fake", {**kwargs}
        kwargs["device"] = torch.device("cpu") if remote else kwargs["device"]
    local_args, local_kwargs = tree_map_only(Remote, lambda t: t.local, (args, kwargs))
    result = operation(*local_args, **local_kwargs)
    given = {id(t.local if isinstance(t, Remote) else t): t for t in tensors}

    def placed(tensor):
        if operation._schema.is_mutable and id(tensor) in given:
            return given[id(tensor)]
        return Remote(tensor) if remote else tensor

    return tree_map_only(torch.Tensor, placed, result)


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _Undispatched(TorchFunctionMode):
    """What torch would hand to the device's own code."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.lstm, torch.gru) and isinstance(args[0], Remote):
            assert all(t.device == DEVICE for t in tree_leaves(args) if torch.is_tensor(t))
            result = function(*tree_map_only(Remote, torch.Tensor.cpu, args))
            return tree_map_only(torch.Tensor, lambda t: t.to(DEVICE), result)
        if function is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            return args[0].local.new_tensor(*args[1:]).to(DEVICE)
        if function is torch.Tensor.__getitem__ and type(args[1]) is tuple:
            args = args[0], tuple(torch.tensor(i) if type(i) is list else i for i in args[1])
        from_python = function in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0])
        if from_python and str(kwargs.get("device")).startswith("fake"):
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        return function(*args, **kwargs)


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def on_the_device(options):
    """A Trainer's options, with `accelerator="auto"` landing on the device."""
    if options.get("accelerator") == "cpu":
        return options
    placed = {"accelerator": _Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)}
    return options | placed | {"devices": 1, "inference_mode": False}


@contextmanager
def in_use(*, float64):
    Remote.has_float64 = float64
    with torch.autograd.set_multithreading_enabled(False), _Factories(), _Undispatched():
        yield DEVICE
