"""A stand-in for a CUDA device, so that the GPU's code paths run on any machine.

The CPU does the arithmetic. Each storage is marked as lying on the host or the device, and what
CUDA would refuse is refused: mixed devices, NumPy on a device tensor, a generator from elsewhere,
and a wait inside a graph's capture. It says nothing about kernels or speed.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
import torch._dynamo  # which looks at torch.cuda when it is first imported
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

HOST, DEVICE = torch.device("cpu"), torch.device("cuda", 0)
RealGenerator, RealAutocast = torch.Generator, torch.autocast
# Of the functions that only CUDA's autocast takes to float32, those that networks use.
IN_FLOAT32 = {"exp", "log", "pow", "__pow__", "square", "rsqrt", "reciprocal", "softplus", "sum"}
IN_FLOAT32 |= {"layer_norm", "interpolate", "norm", "cumsum"}
WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "to host"}
WAITS |= {"to device", "synchronize", "_linalg_check_errors"}
NO_KERNEL = {"empty", "empty_like", "new_empty", "new_empty_strided", "empty_strided"}
NO_KERNEL |= {"_unsafe_view", "lift_fresh"}


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    nested = isinstance(value, list | tuple | dict)
    return [tensor for item in items for tensor in tensors_in(item)] if nested else []


def place_named(device):
    return DEVICE if torch.device(device).type == "cuda" else HOST


class AnyGenerator(type(RealGenerator)):
    def __instancecheck__(cls, one):
        return (
            isinstance(one, RealGenerator) if cls is Generator else super().__instancecheck__(one)
        )


class Generator(RealGenerator, metaclass=AnyGenerator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = place_named(device)
        return generator

    @property
    def device(self):
        return self.place


class Autocast(RealAutocast):
    def __init__(self, device_type, *arguments, **named):
        super().__init__("cpu", *arguments, **named)


class PretendGpu:
    """Use it in `with`. `operations` counts what the device has been asked to do, by name."""

    places = WeakKeyDictionary()  # shared, since problems keep tensors from one test to the next

    def __init__(self):
        self.operations, self.graph = Counter(), None

    @property
    def waits(self):
        return {name: count for name, count in self.operations.items() if name in WAITS}

    def __enter__(self):
        card = SimpleNamespace(total_memory=80 * 2**30, major=9)
        answers = {"is_available": True, "device_count": 1, "current_device": 0}
        answers |= {"get_device_name": "pretend GPU", "get_device_properties": card}
        answers |= {"get_device_capability": (9, 0), "get_arch_list": ["sm_90"]}
        answers |= {"is_bf16_supported": torch.cpu._is_avx512_bf16_supported()}  # or it is slow
        answers |= {"max_memory_allocated": 0, "is_current_stream_capturing": False}
        answers |= dict.fromkeys(("manual_seed", "get_rng_state", "set_rng_state", "set_device"))
        cuda = {name: lambda *_, a=answer, **__: a for name, answer in answers.items()}
        cuda |= {"synchronize": lambda *_: self.note("synchronize")}
        cuda |= {"CUDAGraph": lambda: Graph(self), "graph": Graph.capture}
        backward, enabled = torch.autograd._engine_run_backward, torch.is_autocast_enabled
        grouped = torch._C._group_tensors_by_device_and_dtype

        def backward_here(*arguments, **named):
            with Functions(self):  # for the Python in custom gradients
                return backward(*arguments, **named)

        def grouped_here(*arguments):
            groups = grouped(*arguments).items()
            return {(self.place(one[0][0][0]), dtype): one for (_, dtype), one in groups}

        with ExitStack() as stack:
            for context in (
                patch.multiple(torch.cuda, **cuda),
                patch.multiple(
                    torch, autocast=Autocast, is_autocast_enabled=lambda *_: enabled("cpu")
                ),
                patch.object(torch.autograd, "_engine_run_backward", backward_here),
                patch.object(torch._C, "_group_tensors_by_device_and_dtype", grouped_here),
                generators_replaced(),
                Functions(self),
                Kernels(self),
            ):
                stack.enter_context(context)
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def place(self, tensor):
        """None for what torch made for its own use, which may go anywhere."""
        return self.places.get(tensor.untyped_storage(), HOST)

    def put(self, result, place):
        for tensor in tensors_in(result):
            self.places[tensor.untyped_storage()] = place
        return result

    def move(self, tensor, place):
        if self.place(tensor) in (place, None):
            return tensor
        self.note("to device" if place == DEVICE else "to host")
        return self.put(tensor.clone(), place)

    def note(self, name):
        if self.graph and name in WAITS:
            raise RuntimeError(f"'{name}' is not permitted while a stream is capturing")
        self.operations[name] += 1


@contextmanager
def generators_replaced():
    def swap(old, new):
        for name, module in list(sys.modules.items()):
            if name == "torch" or name.startswith("cipbench"):
                vars(module).update({k: new for k, v in vars(module).items() if v is old})

    swap(RealGenerator, Generator)
    try:
        yield
    finally:
        swap(Generator, RealGenerator)


class Functions(TorchFunctionMode):
    """Where Python names a device, or asks for one."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, arguments=(), named=None):
        gpu, named, name = self.gpu, dict(named or {}), getattr(function, "__name__", "")
        if name == "__get__":
            asked = getattr(function.__self__, "__name__", "")
            if asked in ("device", "is_cuda", "is_cpu") and gpu.place(arguments[0]) == DEVICE:
                return {"device": DEVICE, "is_cuda": True, "is_cpu": False}[asked]
        if name in ("__get__", "device", "_parse_to") or isinstance(function, OpOverload):
            return function(*arguments, **named)
        if name in ("numpy", "__array__", "tolist") and gpu.place(arguments[0]) == DEVICE:
            if name != "tolist" and not named.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            arguments = gpu.move(arguments[0], HOST), *arguments[1:]
        if name in ("cpu", "cuda"):
            return gpu.move(arguments[0], place_named(name))
        if name == "to":
            return self.to(*arguments, **named)
        if name == "__deepcopy__":
            return arguments[0].detach().clone().requires_grad_(arguments[0].requires_grad)
        if name in IN_FLOAT32 and torch.is_autocast_enabled("cpu"):
            low = getattr(arguments[0], "dtype", None) == torch.bfloat16
            arguments = (arguments[0].float(), *arguments[1:]) if low else arguments

        given, place = tensors_in((arguments, named)), None
        if named.get("device") is not None:
            place, named["device"] = place_named(named["device"]), "cpu"
        elif name.startswith("new_") or not given:
            place = gpu.place(given[0]) if given else HOST
        result = function(*arguments, **named)
        if place and name in ("tensor", "as_tensor", "new_tensor"):
            copied = given and name != "new_tensor"
            return gpu.move(result if copied else gpu.put(result, HOST), place)
        if place and gpu.put(result, place) is not None and place == DEVICE and not given:
            gpu.operations[name] += name not in NO_KERNEL
        for one in (*arguments, *named.values()):
            if isinstance(one, RealGenerator) and one.device != gpu.place(result):
                raise RuntimeError(f"{name}: expected a generator on {gpu.place(result)}")
        return result

    def to(self, tensor, *arguments, copy=False, **named):
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **named)
        layout = layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, memory_format=layout, copy=copy)
        if like := tensors_in(arguments):
            return self.gpu.move(result, self.gpu.place(like[0]) or self.gpu.place(result))
        return result if device is None else self.gpu.move(result, place_named(device))


class Kernels(TorchDispatchMode):
    """Where torch does the work."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        with torch._C.DisableTorchFunction():
            return self.run(operation, arguments, named or {})

    def run(self, operation, arguments, named):
        gpu, name = self.gpu, operation.overloadpacket.__name__
        given = tensors_in((arguments, named))
        places = [gpu.place(tensor) for tensor in given]
        strays = [t for t, place in zip(given, places, strict=True) if place == HOST and t.ndim]
        if DEVICE in places and strays and not name.startswith("_has_compatible"):
            indexes = name.removesuffix("_") in ("index", "index_put") and places[0] == DEVICE
            if not (name == "copy_" or (indexes and not any(map(torch.is_floating_point, strays)))):
                raise RuntimeError(f"{name}: expected all tensors to be on the same device")
            gpu.note("to device" if places[0] == DEVICE else "to host")
        only_shapes = operation.is_view or torch.Tag.inplace_view in operation.tags
        if DEVICE in places and not only_shapes and name not in NO_KERNEL:
            gpu.note(name)
        old = {id(tensor.untyped_storage()) for tensor in given}
        with (
            gpu.graph.recording(operation, arguments, named)
            if gpu.graph and not only_shapes
            else nullcontext([]) as made
        ):
            result = operation(*arguments, **named)
            made += [t if id(t.untyped_storage()) not in old else None for t in tensors_in(result)]
        gpu.put(made, next((place for place in (DEVICE, HOST) if place in places), None))
        return result


class Graph:
    """Replays the very operations that it recorded, on the very same memory, as CUDA's does.
    Whatever Python decided or computed while it was captured therefore stays as it was."""

    def __init__(self, gpu):
        self.gpu, self.calls, self.overwritten = gpu, [], []

    def register_generator_state(self, generator):
        assert generator.device == DEVICE

    @contextmanager
    def capture(self):
        self.gpu.graph = self
        try:
            yield
        finally:
            self.gpu.graph = None
        with _disable_current_modes():  # a real capture runs nothing
            for tensor, before in reversed(self.overwritten):
                tensor.copy_(before)

    @contextmanager
    def recording(self, operation, arguments, named):
        def frozen(value):
            if isinstance(value, list | tuple):
                return [frozen(item) for item in value]
            return value.data if isinstance(value, torch.Tensor) else value

        arguments, named, made = frozen(arguments), {k: frozen(v) for k, v in named.items()}, []
        for declared, value in zip(operation._schema.arguments, arguments, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tensors_in(value)]
        yield made
        self.calls.append((operation, arguments, named, frozen(made)))

    def replay(self):
        self.gpu.note("graph")
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for operation, arguments, named, made in self.calls:
                for memory, new in zip(
                    made, tensors_in(operation(*arguments, **named)), strict=True
                ):
                    if memory is not None:
                        memory.copy_(new)
