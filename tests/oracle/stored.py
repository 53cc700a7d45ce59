"""A checkpoint's tensors as bytes: read by the reference library, changed, and saved again."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors

from tests.oracle.formats import Array, Shape, to_bf16


@dataclass(frozen=True)
class Stored:
    dtype: str
    shape: Shape
    data: bytes

    def floats(self) -> Array:
        if self.dtype == "BF16":
            bits = np.frombuffer(self.data, np.uint16).astype(np.uint32) << 16
            return bits.view(np.float32).reshape(self.shape)
        values = np.frombuffer(self.data, {"F16": np.float16, "F32": np.float32}[self.dtype])
        return values.astype(np.float32).reshape(self.shape)


Tensors = dict[str, Stored]


def from_floats(values: Array, dtype: str) -> Stored:
    if dtype == "BF16":
        return Stored(dtype, values.shape, to_bf16(values).tobytes())
    narrowed = values.astype({"F16": np.float16, "F32": np.float32}[dtype])
    return Stored(dtype, values.shape, narrowed.tobytes())


def read_tensors(folder: Path) -> Tensors:
    return {
        name: Stored(entry["dtype"], tuple(entry["shape"]), bytes(entry["data"]))
        for path in folder.glob("*.safetensors")
        for name, entry in safetensors.deserialize(path.read_bytes())
    }


def write_tensors(path: Path, tensors: Tensors) -> None:
    entries = {}
    end = 0
    for name, tensor in tensors.items():
        span = [end, end := end + len(tensor.data)]
        entries[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
    header = json.dumps(entries).encode()
    data = b"".join(tensor.data for tensor in tensors.values())
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def copy_side_files(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))


def save_variant(source: Path, folder: Path, tensors: Tensors) -> Path:
    copy_side_files(source, folder)
    write_tensors(folder / "model.safetensors", tensors)
    return folder


def compress_scales(name: str, scales: Stored) -> Tensors:
    """The "csf" codec. Bases lie above each row's least byte, so that exceptions occur."""
    rows, cols = scales.shape
    values = np.frombuffer(scales.data, np.uint8).reshape(rows, cols).astype(np.int64)
    bases = values.min(axis=1, keepdims=True) + 1
    offsets = np.clip(values - bases, 0, 15)
    places = np.flatnonzero(bases + offsets != values)
    exceptions = (values.ravel()[places] << 24 | places).astype(np.uint32)
    nibbles = offsets[:, 0::2] | offsets[:, 1::2] << 4
    slabs = np.hstack([bases.reshape(-1, 16), nibbles.reshape(rows // 16, -1)]).astype(np.uint8)
    return {
        f"{name}.nvfp4_csf_fixed": Stored("U8", slabs.shape, slabs.tobytes()),
        f"{name}.nvfp4_csf_exceptions": Stored("U32", exceptions.shape, exceptions.tobytes()),
    }
