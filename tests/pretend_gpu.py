"""A pretend GPU: the CPU does the arithmetic, and each storage remembers which device it is on.

    with pretend_gpu(count=2) as gpu:
        work(device="cuda:1")
    gpu.uploads, gpu.uploaded_bytes, gpu.waits, gpu.operations["cuda:1"]

It refuses what CUDA refuses: mixed devices, NumPy of a device tensor, a generator of another kind
of device, products of integer matrices, and float64 on "mps". An index out of range is a
device-side assertion, and each device draws from its own generator, which starts unseeded.

It knows nothing of kernels, speed or memory in use. It does not reach spawned processes, nor the
hooks that run inside a backward pass, and a pickled tensor comes back on the host. A benchmark
imports it after `sys.path.insert(0, str(harness.ROOT / "tests"))`.
"""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch._dynamo  # the optimisers import it late, and it must not meet the patches
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

NAME = "Pretend GPU"
HOST = torch.device("cpu")
_Generator, _autocast, _start_thread = torch.Generator, torch.autocast, threading.Thread.start


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


READS_A_VALUE = _names(
    "item tolist equal allclose is_nonzero __bool__ __int__ __float__ __index__ __contains__ "
    "__repr__ __format__ nonzero argwhere masked_select unique unique_consecutive bincount "
    "linalg_eigh linalg_cholesky linalg_solve linalg_inv"
)
TAKES_ANY_DEVICE = _names(
    "_has_compatible_shallow_copy_type __set__ expand_as view_as reshape_as backward"
)
DRAWS = _names(
    "rand randn randint randperm rand_like randn_like randint_like normal normal_ uniform_ random_ "
    "bernoulli bernoulli_ exponential_ multinomial poisson dropout dropout1d dropout2d dropout3d "
    "alpha_dropout scaled_dot_product_attention multi_head_attention_forward kaiming_uniform_"
)
CHECKS_INDICES = _names("embedding cross_entropy nll_loss gather index_select one_hot")
MULTIPLIES = _names("matmul __matmul__ mm bmm mv addmm")
ADDS_IN_ANY_ORDER = _names("index_add index_add_ scatter_add scatter_add_")


@dataclass(frozen=True)
class Event:
    """A copy to a device, a wait for one, or a sum whose order varies."""

    operation: str
    line: str  # the innermost line of the package that led to it, such as "tda/gradients.py:70"
    bytes: int = 0
    blocking: bool = True  # false for an upload with `non_blocking=True`


def _storage(tensor: Tensor) -> Any:
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _device_of(tensor: Tensor) -> torch.device:
    return getattr(_storage(tensor), "pretend_device", HOST)


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return []


def _event(operation: str, size: int = 0, blocking: bool = True) -> Event:
    frame: Any = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("xai_metrics."):
        frame = frame.f_back
    if frame is None:
        return Event(operation, "", size, blocking)
    path = frame.f_globals["__name__"].removeprefix("xai_metrics.").replace(".", "/")
    return Event(operation, f"{path}.py:{frame.f_lineno}", size, blocking)


class _AnyGenerator(type(_Generator)):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _Generator)


class Generator(_Generator, metaclass=_AnyGenerator):
    """A generator of the CPU that claims the device it was made for."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device) == HOST:
            return _Generator()
        return super().__new__(cls)

    def __init__(self, device: Any = "cpu") -> None:
        self._device = torch.device(device)

    @property
    def device(self) -> torch.device:
        return self._device


class _Stream:
    """Stands for a stream or an event. All work is done at once, so there is nothing to order."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _nothing(self, *args: Any, **kwargs: Any) -> "_Stream":
        return self

    record = record_event = wait = wait_event = wait_stream = synchronize = __enter__ = _nothing

    def __exit__(self, *error: Any) -> None:
        pass

    def query(self) -> bool:
        return True


class PretendGPU(TorchFunctionMode):
    """Follows every torch call, and keeps the log."""

    def __init__(self, count: int, memory: int) -> None:
        super().__init__()
        self.count, self.memory, self.started = count, memory, False
        self.generators = tuple(_Generator() for _ in range(count))
        for generator in self.generators:
            generator.seed()
        self._thread = threading.local()
        self.reset()

    def reset(self) -> None:
        """Empty the log, such as after a warm-up."""
        self.uploads: list[Event] = []
        self.waits: list[Event] = []  # for a value, or for a shape that depends on values
        self.unordered_sums: list[Event] = []  # on CUDA their last bits differ between runs
        self.operations: Counter[str] = Counter()  # by device, such as "cuda:0"
        self.calls: Counter[str] = Counter()  # on any device, by name, such as "conv2d"

    @property
    def uploaded_bytes(self) -> int:
        return sum(upload.bytes for upload in self.uploads)

    def current(self) -> int:
        return getattr(self._thread, "index", 0)

    def resolve(self, device: Any) -> torch.device:
        """A device with its index. A number or None means a CUDA device, as in `torch.cuda`."""
        if device is None or isinstance(device, int):
            device = torch.device("cuda", device)
        device = torch.device(device)
        if device.type in ("cpu", "meta"):
            return torch.device(device.type)
        if device.index is None:
            device = torch.device(device.type, self.current() if device.type == "cuda" else 0)
        if device.index >= self.count:
            raise RuntimeError(f"CUDA error: invalid device ordinal {device.index}")
        return device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = _tensors([args, list(kwargs.values())])
        if name == "_parse_to" or any(tensor.is_meta for tensor in tensors):
            return func(*args, **kwargs)
        if name == "__get__":
            return self._attribute(func, args[0])
        special = getattr(self, f"_call_{name.strip('_')}", self._compute)
        return special(name, func, args, kwargs, tensors)

    def _put(self, result: Any, device: torch.device) -> Any:
        if device.type not in ("cpu", "meta"):
            self.started = True
            for tensor in _tensors(result):
                if device.type == "mps" and tensor.dtype == torch.float64:
                    raise TypeError("the MPS framework doesn't support float64")
                _storage(tensor).pretend_device = device
        return result

    def _log_copy(
        self, name: str, size: int, source: Any, target: Any, non_blocking: bool = False
    ) -> None:
        if source == HOST and target != HOST:
            self.uploads.append(_event(name, size, not non_blocking))
        elif source != HOST and target == HOST and not non_blocking:
            self.waits.append(_event(name, size))

    def _attribute(self, getter: Any, tensor: Tensor) -> Any:
        attribute = getattr(getter.__self__, "__name__", "")
        if attribute == "device":
            return _device_of(tensor)
        if attribute in ("is_cpu", "is_cuda", "is_mps"):
            return _device_of(tensor).type == attribute.removeprefix("is_")
        value = getter(tensor)
        return self._put(value, _device_of(tensor)) if attribute == "grad" else value

    def _call_to(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> Tensor:
        tensor, *options = args
        source, copy = _device_of(tensor), kwargs.pop("copy", False)
        if name == "cpu":
            options = [HOST]
        elif name == "cuda":
            options = [self.resolve(options[0] if options else kwargs.pop("device", None))]
        elif options and isinstance(options[0], Tensor):
            options[:1] = [_device_of(options[0]), options[0].dtype]
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*options, **kwargs)
        target = source if device is None else self.resolve(device)
        if target.type == "meta":
            return tensor.to(target, dtype)
        layout = layout or torch.preserve_format
        result = tensor.to(dtype=dtype, copy=copy or source != target, memory_format=layout)
        size = result.numel() * result.element_size()
        self._log_copy(name, size, source, target, non_blocking)
        return self._put(result, target)

    _call_cpu = _call_cuda = _call_type_as = _call_to

    def _call_tensor(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> Tensor:
        data = args[name == "new_tensor"] if args else kwargs["data"]
        source = _device_of(data) if isinstance(data, Tensor) else HOST
        target = _device_of(args[0]) if name == "new_tensor" else source
        if kwargs.get("device") is not None:
            target = self.resolve(kwargs["device"])
            kwargs["device"] = target if target.type == "meta" else HOST
        pinned = kwargs.pop("pin_memory", False)
        result = func(*args, **kwargs)
        if not isinstance(data, Tensor):
            self.waits += [_event(name) for item in _tensors(data) if _device_of(item) != HOST]
        if source != target and name in ("as_tensor", "asarray"):
            result = result.clone()
        if pinned:
            _storage(result).pretend_pinned = True
        self._log_copy(name, result.nbytes, source, target)
        return self._put(result, target)

    _call_as_tensor = _call_asarray = _call_new_tensor = _call_tensor

    def _call_copy(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> Any:
        if name == "copy_" and len(tensors) == 2:
            non_blocking = kwargs.get("non_blocking", args[2:] == (True,))
            target, source = map(_device_of, tensors)
            size = tensors[0].numel() * tensors[0].element_size()
            self._log_copy(name, size, source, target, non_blocking)
        return func(*args, **kwargs)

    def _call_getitem(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> Any:
        tensor, index, *value = args
        device = _device_of(tensor)
        for part in index if isinstance(index, tuple) else (index,):
            if isinstance(part, Tensor) and _device_of(part) != HOST:
                if _device_of(part) != device and part.ndim:
                    raise RuntimeError(f"indices should be on the cpu or on {device}")
                filled = value and not isinstance(value[0], Tensor)  # becomes `masked_fill_`
                if (part.dtype == torch.bool and not filled) or not part.ndim:
                    self.waits.append(_event(name))
            elif isinstance(part, Tensor | np.ndarray | list) and device != HOST:
                self._log_copy(name, torch.as_tensor(part).nbytes, HOST, device)
        if value and isinstance(value[0], Tensor) and value[0].ndim:
            source = _device_of(value[0])
            parts = index if isinstance(index, tuple) else (index,)
            if source != device and any(isinstance(p, Tensor | np.ndarray | list) for p in parts):
                raise RuntimeError(f"{name}: expected one device, found {source} and {device}")
            self._log_copy(name, value[0].numel() * value[0].element_size(), source, device)
        return self._put(func(*args), device)

    _call_setitem = _call_getitem

    def _call_grad(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> Any:
        gradients = func(*args, **kwargs)
        for gradient, tensor in zip(gradients, args[1], strict=True):
            self._put(gradient, _device_of(tensor))
        return gradients

    def _call_numpy(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> Any:
        if (device := _device_of(args[0])) == HOST:
            return func(*args, **kwargs)
        if not kwargs.get("force"):
            raise TypeError(f"can't convert {device} device type tensor to numpy")
        self.waits.append(_event(name, args[0].nbytes))
        return func(*args, **kwargs).copy()

    _call_array = _call_numpy

    def _call_pin_memory(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> Any:
        if _device_of(args[0]) != HOST:
            raise RuntimeError("only dense CPU tensors can be pinned")
        result = args[0].clone()
        _storage(result).pretend_pinned = True
        return result

    def _call_is_pinned(self, name: str, func: Any, args: Any, kwargs: Any, tensors: Any) -> bool:
        return hasattr(_storage(args[0]), "pretend_pinned")

    def _call_record_stream(self, *call: Any) -> None:
        pass

    def _compute(self, name: str, func: Any, args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        """Any other call: its tensors share a device, and so does its result."""
        if name in TAKES_ANY_DEVICE:
            result = func(*args, **kwargs)
            return self._put(result, _device_of(args[0])) if name.endswith("_as") else result
        devices = {_device_of(t) for t in tensors if t.ndim or _device_of(t) != HOST}
        if name.endswith("_") and not name.endswith("__") and tensors:  # it works in place
            devices.add(_device_of(tensors[0]))
        if len(devices) > 1:
            raise RuntimeError(f"{name}: expected one device, found {sorted(map(str, devices))}")
        device = devices.pop() if devices else HOST
        if kwargs.get("device") is not None:
            device = self.resolve(kwargs["device"])
            kwargs["device"] = device if device.type == "meta" else HOST
        if (generator := kwargs.get("generator")) and generator.device.type != device.type:
            raise RuntimeError(f"{name}: expected a {device.type!r} device type for generator")
        pinned = kwargs.pop("pin_memory", False)
        if device.type in ("cpu", "meta"):
            result = func(*args, **kwargs)
            if pinned:
                _storage(result).pretend_pinned = True
            return result
        self._note(name, device, args, kwargs, tensors)
        return self._put(self._run(name, func, args, kwargs, device), device)

    def _note(self, name: str, device: Any, args: Any, kwargs: Any, tensors: list[Tensor]) -> None:
        self.operations[str(device)] += 1
        self.calls[name] += 1
        counted = name == "repeat_interleave" and len(tensors) > 1 and "output_size" not in kwargs
        if name in READS_A_VALUE or counted or (name == "where" and len(args) == 1):
            self.waits.append(_event(name))
        if name in ADDS_IN_ANY_ORDER and tensors[0].is_floating_point():
            self.unordered_sums.append(_event(name))
        if name in MULTIPLIES and not tensors[0].is_floating_point():
            raise RuntimeError(f"{name} is not implemented on CUDA for {tensors[0].dtype}")

    def _run(self, name: str, func: Any, args: Any, kwargs: Any, device: torch.device) -> Any:
        if name == "conv2d" and torch.is_autocast_enabled("cpu") and args[0].dtype != torch.float64:
            with _autocast("cpu", enabled=False):  # most CPUs are very slow at it in bfloat16
                wide = [part.float() if isinstance(part, Tensor) else part for part in args]
                result = func(*wide, **kwargs)
            return result.to(torch.get_autocast_dtype("cpu"))
        draws = name in DRAWS and device.type == "cuda" and not kwargs.get("generator")
        try:
            with self._drawing_from(self.generators[device.index]) if draws else nullcontext():
                return func(*args, **kwargs)
        except (IndexError, RuntimeError) as error:
            if name in CHECKS_INDICES and "out of" in str(error):
                raise RuntimeError("CUDA error: device-side assert triggered") from error
            raise

    @contextmanager
    def _drawing_from(self, generator: Any) -> Iterator[None]:
        host_state = torch.default_generator.get_state()
        torch.default_generator.set_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.default_generator.get_state())
            torch.default_generator.set_state(host_state)

    def _generator(self, device: Any = None) -> Any:
        return self.generators[self.resolve(device).index]

    def _start(self) -> None:
        self.started = True

    def _get_rng_state(self, device: Any = None) -> Tensor:
        self._start()
        return self._generator(device).get_state()

    def _set_device(self, device: Any) -> None:
        if device is not None and device != -1:
            if (chosen := self.resolve(device)).type != "cuda":
                raise ValueError(f"Expected a cuda device, but got: {device}")
            self._thread.index = chosen.index

    @contextmanager
    def _using(self, device: Any) -> Iterator[None]:
        before = self.current()
        self._set_device(device)
        try:
            yield
        finally:
            self._thread.index = before

    def cuda_functions(self) -> dict[str, Any]:
        """What stands in for the contents of `torch.cuda`."""
        properties = SimpleNamespace(name=NAME, total_memory=self.memory, major=9, minor=0)
        return {
            "is_available": lambda: True,
            "is_initialized": lambda: self.started,
            "init": self._start,
            "device_count": lambda: self.count,
            "current_device": self.current,
            "set_device": self._set_device,
            "device": self._using,
            "get_device_name": lambda device=None: NAME,
            "get_device_properties": lambda device=None: properties,
            "get_device_capability": lambda device=None: (9, 0),
            "is_bf16_supported": lambda including_emulation=True: True,
            "mem_get_info": lambda device=None: (self.memory, self.memory),
            "memory_allocated": lambda device=None: 0,
            "memory_reserved": lambda device=None: 0,
            "max_memory_allocated": lambda device=None: 0,
            "reset_peak_memory_stats": lambda device=None: None,
            "empty_cache": lambda: None,
            "synchronize": lambda device=None: self.waits.append(_event("synchronize")),
            "default_generators": self.generators,
            "manual_seed": lambda seed: self._generator().manual_seed(seed),
            "manual_seed_all": lambda seed: [g.manual_seed(seed) for g in self.generators],
            "get_rng_state": self._get_rng_state,
            "set_rng_state": lambda state, device=None: self._generator(device).set_state(state),
            "is_current_stream_capturing": lambda: False,
            **dict.fromkeys(["Stream", "Event", "stream", "current_stream"], _Stream),
        }


@contextmanager
def pretend_gpu(count: int = 1, memory: int = 8 * 2**30) -> Iterator[PretendGPU]:
    """Let torch find `count` GPUs with `memory` free bytes each, here and in new threads."""
    gpu = PretendGPU(count, memory)

    def autocast(device_type: str, *args: Any, **kwargs: Any) -> Any:
        return _autocast("cpu", *args, **kwargs)

    def start(thread: threading.Thread) -> None:
        run = thread.run

        def run_with_gpu() -> None:
            with gpu:
                run()

        thread.run = run_with_gpu
        _start_thread(thread)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **gpu.cuda_functions()))
        stack.enter_context(mock.patch.multiple(torch, autocast=autocast, Generator=Generator))
        stack.enter_context(mock.patch.object(torch.nn.RNNBase, "flatten_parameters"))  # for cuDNN
        stack.enter_context(mock.patch.object(threading.Thread, "start", start))
        stack.enter_context(
            mock.patch.object(torch.accelerator, "current_accelerator", lambda **_: None)
        )
        yield stack.enter_context(gpu)
