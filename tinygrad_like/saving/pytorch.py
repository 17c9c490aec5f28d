"""Reads the files of `torch.save`: a pickle, with the values of its tensors beside it.

Since PyTorch 1.6 they are records of a zip archive. Before, they followed one another.
"""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from ..core import dtypes
from ..core.deferral import eager
from ..core.devices import device
from ..core.size import Size
from ..core.tensor import Tensor
from ..ops.creation import empty
from .storages import KINDS, Storage
from .unpickling import Maker, Refused, Unpickler, listed

Finder = Callable[[str, str], Any]
MAGIC = 0x1950A86A20F9469CFC6C  # the first thing in the old format
_DAMAGE = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, MemoryError, OSError, RuntimeError),
    *(TypeError, zipfile.BadZipFile, zlib.error),
)


def is_pytorch(start: bytes) -> bool:
    """By a file's first 32 bytes. A safetensors file may begin as a zip archive does."""
    if start.startswith(b"PK\x03\x04"):
        return start[4:9] != b"\0\0\0\0{"
    return start.startswith(b"\x80") and MAGIC.to_bytes(10, "little") in start


def read(file: IO[bytes], find: Finder, is_meta: bool) -> Any:
    """`find(module, name)` may know more names than those of tensors and plain containers."""
    reader = _Reader(file, find, is_meta)
    try:
        with eager():
            return reader.old() if file.read(1) == b"\x80" else reader.archive()
    except Refused as name:
        raise ValueError(
            f"it needs {name}, which is not among the tensors, containers and NumPy values that "
            "can be loaded without running code. Where it was made, save a state_dict() instead"
        ) from None
    except _DAMAGE as error:
        raise ValueError(f"it is cut short or damaged ({error!r})") from None


class _Reader:
    def __init__(self, file: IO[bytes], find: Finder, is_meta: bool) -> None:
        self.file, self.find, self.is_meta = file, find, is_meta
        self.room = file.seek(0, os.SEEK_END)  # the bytes that storages may still claim
        self.storages: dict[str, Storage] = {}
        file.seek(0)

    def archive(self) -> Any:
        with zipfile.ZipFile(self.file) as archive:
            records = {each.filename.partition("/")[2]: each for each in archive.infolist()}
            self._check(records)
            self.room = sum(each.file_size for each in records.values())
            order = archive.read(records["byteorder"]) if "byteorder" in records else b"little"
            with archive.open(records["data.pkl"]) as file:
                found = self._unpickled(file)
                file.read()  # at its end, a record is compared with its checksum
            for key, storage in self.storages.items():
                record = records[f"data/{key}"]
                if record.file_size != storage.nbytes:
                    raise EOFError("a tensor's values do not have the size that it claims")
                if not self.is_meta:
                    with archive.open(record) as file:
                        storage.fill(file, ">" if order == b"big" else "<")
        return found

    def _check(self, records: dict[str, zipfile.ZipInfo]) -> None:
        if "constants.pkl" in records:
            raise ValueError("it is a TorchScript program. Save the model's state_dict() instead")
        if "data.pkl" not in records:
            raise ValueError("it is a zip archive, but none of PyTorch's, or is damaged")
        if sum(each.compress_size for each in records.values()) > self.room:
            raise EOFError("its records claim more bytes than it has")
        for record in records.values():
            if record.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is damaged, or compressed in a way that PyTorch does not know")
            most = 1100 if record.compress_type == zipfile.ZIP_DEFLATED else 1
            if record.file_size > most * record.compress_size:
                raise EOFError("a record claims more bytes than it can hold")
        if not any(record.CRC for record in records.values()):  # PyTorch can be told to skip them
            for record in records.values():
                del record.CRC

    def old(self) -> Any:
        self.file.seek(0)
        _magic, _version, _system, found, keys = (self._unpickled(self.file) for _ in range(5))
        if sorted(listed(keys)) != sorted(self.storages):
            raise EOFError("the values of a tensor are missing")
        for key in () if self.is_meta else keys:
            if int.from_bytes(self.file.read(8), "little") != self.storages[key].array.size:
                raise EOFError("a tensor's values do not have the size that it claims")
            self.storages[key].fill(self.file)
        return found

    def _unpickled(self, file: IO[bytes]) -> Any:
        try:
            return Unpickler(self._named, self._stored).load(file)
        except ValueError as error:
            raise ValueError(f"it is damaged, or holds what is not plain data ({error})") from None

    def _named(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in KINDS:
            return _StorageClass(name)
        return self.find(module, name) or NAMES.get(f"{module}.{name}")

    def _stored(self, claim: tuple[Any, ...]) -> Any:
        if listed(claim)[0] == "module":  # the old format has a class's source with it
            return claim[1]
        _, kind, key, _device, count, *view = claim
        if type(kind) is not _StorageClass or (type(key), type(count)) != (str, int) or any(view):
            raise TypeError("a storage is of no known kind")
        if key not in self.storages:
            self.room -= count * KINDS[kind].itemsize
            if self.room < 0 or count < 0:
                raise EOFError(f"a tensor claims {count} values, which the file cannot hold")
            self.storages[key] = Storage(KINDS[kind], count, self.is_meta)
        return self.storages[key]


class _StorageClass(str):
    """Such as `torch.FloatStorage`, by its name."""


def _tensor(
    storage: Storage,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    marks: Any = None,
) -> Tensor:
    if marks and any(marks.values()):
        raise ValueError("a tensor is a negated or conjugated view")
    tensor = Storage.tensor(storage, offset, shape, strides)
    tensor.requires_grad = bool(requires_grad)
    return tensor


def _meta_tensor(dtype: dtypes.DType, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    sizes = map(int.__index__, listed(shape))
    return empty([*sizes], dtype=dtype, device="meta", requires_grad=bool(requires_grad))


def _parameter(data: Tensor, requires_grad: bool, hooks: Any = None, state: Any = None) -> Tensor:
    """A plain tensor, as in safetensors."""
    tensor = Tensor.detach(data)
    tensor.requires_grad = bool(requires_grad)
    return tensor


NAMES: dict[str, Any] = {
    "torch._utils._rebuild_tensor": Maker(_tensor),
    "torch._utils._rebuild_tensor_v2": Maker(_tensor),
    "torch._utils._rebuild_meta_tensor_no_storage": Maker(_meta_tensor),
    "torch._utils._rebuild_parameter": Maker(_parameter),
    "torch._utils._rebuild_parameter_with_state": Maker(_parameter),
    # A tensor with attributes of the user's, which are left out.
    "torch._tensor._rebuild_from_type_v2": Maker(
        lambda maker, _, args, __: maker.make(*listed(args))
    ),
    "torch.Tensor": Maker(lambda: None),
    "torch.Size": Maker(lambda sizes: Size(tuple.__getitem__(sizes, slice(None)))),
    "torch.device": Maker(lambda kind, index=None: device(str.__str__(kind), index)),
    "torch.torch_version.TorchVersion": Maker(str.__str__),
    **{f"torch.{x.name}": x for x in dtypes.ALL},
}
