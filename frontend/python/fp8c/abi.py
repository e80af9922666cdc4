"""runtime/fp8c.h, for ctypes."""

import ctypes
import enum
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p

VERSION = 1
TENSOR_ALIGNMENT = 16
WORKSPACE_ALIGNMENT = 256


class Role(enum.IntEnum):
    INPUT = 0
    OUTPUT = 1
    OUTPUT_GRADIENT = 2
    INPUT_GRADIENT = 3
    ACCUMULATOR = 4
    STATE = 5


class Entry(enum.IntEnum):
    PREPARE = 0
    FORWARD = 1
    BACKWARD = 2


class ProbeKind(enum.IntEnum):
    CAST = 0
    VALUE = 1


class Extent(ctypes.Structure):
    _fields_ = (("factor", c_int64), ("powers", c_uint64))


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("role", c_int),
        ("type", c_int),
        ("entries", c_uint),
        ("rank", c_int),
        ("shape", Extent * 6),
        ("unread", c_uint),  # Not in release 0.1.0.
    )


class Probe(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int),
        ("entry", c_int),
        ("value", POINTER(TensorInfo)),
        ("operation", c_char_p),
        ("file", c_char_p),
        ("line", c_int),
        ("column", c_int),
    )


class Reading(ctypes.Structure):
    _fields_ = (
        ("elements", c_uint64),
        ("saturated", c_uint64),
        ("flushed", c_uint64),
        ("amax", ctypes.c_float),
        ("inverse_scale", ctypes.c_float),
        ("first_nan", c_uint64),
        ("first_infinity", c_uint64),
    )


class Sizes(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("workspace_bytes", c_size_t),
        ("saved_bytes", c_size_t),
        ("prepared_bytes", c_size_t),
        ("forward_workspace_bytes", c_size_t),
        ("backward_workspace_bytes", c_size_t),
    )

    def workspace_for(self, entry: Entry) -> int:
        """A library of release 0.1.0 tells only the whole size, and leaves the parts 0."""
        parts = {Entry.FORWARD: self.forward_workspace_bytes, Entry.BACKWARD: self.backward_workspace_bytes}
        return int(parts[entry] if entry in parts and any(parts.values()) else self.workspace_bytes)


class Launch(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("index", c_int),
        ("kind", c_char_p),
        ("name", c_char_p),
        ("bytes_read", c_double),
        ("bytes_written", c_double),
    )


Observer = CFUNCTYPE(c_int, c_void_p, POINTER(Launch))


class Call(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("entry", c_int),
        ("dimensions", POINTER(c_int64)),
        ("tensors", POINTER(c_void_p)),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("saved", c_void_p),
        ("saved_bytes", c_size_t),
        ("stream", c_void_p),
        ("before_launch", Observer),
        ("context", c_void_p),
        ("gemm_candidate", c_int),
        ("prepared", c_void_p),
        ("prepared_bytes", c_size_t),
        ("readings", c_void_p),
    )


class Descriptor(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("abi_version", c_int),
        ("graph_name", c_char_p),
        ("targets", c_char_p),
        ("entries", c_uint),
        ("dimension_count", c_int),
        ("dimension_names", POINTER(c_char_p)),
        ("tensor_count", c_int),
        ("tensors", POINTER(POINTER(TensorInfo))),
        ("open", CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_void_p))),
        ("close", CFUNCTYPE(None, c_void_p)),
        ("sizes", CFUNCTYPE(c_int, c_void_p, POINTER(c_int64), POINTER(Sizes))),
        ("call", CFUNCTYPE(c_int, c_void_p, POINTER(Call))),
        ("fallback_gemms", CFUNCTYPE(c_uint64, c_void_p)),
        ("error", CFUNCTYPE(c_char_p)),
        ("saved_term_count", c_int),
        ("saved_terms", POINTER(Extent)),
        ("probe_count", c_int),
        ("probes", POINTER(POINTER(Probe))),
    )
