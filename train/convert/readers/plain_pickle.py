"""Reads the plain data in a pickle. Nothing that the file names is imported or called.

Python's own unpickler can be kept from calling code, but a few bytes still make it allocate
gigabytes, hash for ever or overflow the C stack. So the opcodes are interpreted here.
"""

import codecs
import io
import pickletools
import re
import warnings
from collections.abc import Callable
from typing import Any

from train.convert.parts import Refusal
from train.convert.readers.stand_ins import NUMPY, Array, DataType, Unread, text_of

MAX_STEPS = 2_000_000  # opcodes and copied elements; a map takes 3 a character, or 30 from NumPy

_BYTES_A_STEP = 64
_OLD_START = re.compile(rb"[(\]}]|c[\w.]+\r?\n")  # a container, or a class
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = {  # the opcodes whose argument is the value
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "STRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


class HoldsCode(Refusal):
    def __init__(self, name: str) -> None:
        super().__init__(f"it holds a pickled {name}, and loading that could run code")


def is_pickle(data: bytes) -> bool:
    """Protocols 0 and 1 have no signature, but every pickle ends with a full stop."""
    return data.startswith(b"\x80") or (data.endswith(b".") and bool(_OLD_START.match(data)))


def read_pickles(data: bytes) -> list[Any]:
    """The value of each pickle.dump to the file. Raises Refusal."""
    if not data.startswith(b"\x80") and data.count(b"\n") == data.count(b"\r\n") > 1:
        data = data.replace(b"\r\n", b"\n")  # Python 2 on Windows, with open(path, "w")
    stream, machine, values = io.BytesIO(data), _Machine(), []
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes in damaged strings
            while stream.tell() < len(data):
                values.append(machine.load(stream))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = str(error)[:100]
        raise Refusal(f"it is a damaged pickle ({cause}). Restore it from a copy") from None
    return values


def _instruction(stream: io.BytesIO) -> tuple[str, Any]:
    opcode = _OPCODES.get(stream.read(1))
    if opcode is None:
        raise ValueError(f"no opcode at byte {stream.tell():,}")
    if opcode.name == "STRING":  # pickletools would refuse Python 2's bytes above 127
        return opcode.name, _unescaped(stream.readline()[1:-2])
    return opcode.name, opcode.arg.reader(stream) if opcode.arg else None


def _unescaped(quoted: bytes) -> bytes:
    return codecs.decode(quoted, "unicode_escape").encode("latin-1")


class _Machine:
    def __init__(self) -> None:
        self._steps = 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._stand_ins: dict[str, Callable[..., Any]] = NUMPY | {
            "_codecs.encode": self._bytes,
            "builtins.bytes": self._bytes,
            "builtins.set": Unread,
            "builtins.frozenset": Unread,
            "builtins.int": Unread,  # these two are the usual defaults of a defaultdict
            "builtins.str": Unread,
            "collections.Counter": self._dict,
            "collections.OrderedDict": self._dict,
            "collections.defaultdict": lambda *default: {},
        }

    def load(self, stream: io.BytesIO) -> Any:
        self._memo = {}
        while True:
            self._spend(1)
            name, argument = _instruction(stream)
            if name == "STOP":
                return self._stack.pop()
            if name in _LITERALS:
                self._stack.append(argument)
            else:
                self._execute(name, argument)

    def _execute(self, name: str, argument: Any) -> None:
        stack = self._stack
        match name:
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else _key(argument)] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "BINSTRING" | "SHORT_BINSTRING":
                stack.append(argument.encode("latin-1"))
            case "NONE" | "NEWTRUE" | "NEWFALSE":
                stack.append(_CONSTANTS[name])
            case "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "TUPLE":
                stack.append(tuple(self._take(_TUPLE_SIZES.get(name))))
            case "EMPTY_LIST" | "LIST":
                stack.append(self._take(None if name == "LIST" else 0))
            case "APPEND" | "APPENDS":
                items = self._take(1 if name == "APPEND" else None)
                list.extend(stack[-1], items)
            case "EMPTY_DICT" | "DICT":
                stack.append(self._dict(_pairs(self._take(None if name == "DICT" else 0))))
            case "SETITEM" | "SETITEMS":
                pairs = _pairs(self._take(2 if name == "SETITEM" else None))
                dict.update(stack[-1], self._dict(pairs))
            case "EMPTY_SET" | "FROZENSET":
                stack.append(Unread(self._take(None if name == "FROZENSET" else 0)))
            case "ADDITEMS" | "POP_MARK" | "POP":
                self._take(1 if name == "POP" else None)
            case "GLOBAL" | "INST":
                stack.append(self._stand_in(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self._stand_in(*self._take(2)))
            case "REDUCE":
                stand_in, arguments = self._take(2)  # nothing else on the stack can be called
                self._spend(len(arguments))
                stack.append(stand_in(*arguments))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Array | DataType):
                    stack[-1].__setstate__(state)
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                raise HoldsCode("object")

    def _take(self, count: int | None) -> list[Any]:
        """The top `count` values of the stack, or all since the last mark."""
        begin = self._marks.pop() if count is None else len(self._stack) - count
        if begin < 0:
            raise ValueError("a value is missing")
        taken, self._stack[begin:] = self._stack[begin:], []
        return taken

    def _stand_in(self, module: Any, attribute: Any) -> Callable[..., Any]:
        module = text_of(module).replace("__builtin__", "builtins")
        name = f"{module}.{text_of(attribute)}".replace("builtins.long", "builtins.int")
        if name.startswith(("copy_reg.", "copyreg.")):  # the class's own name comes next
            return Unread
        if name not in self._stand_ins:
            raise HoldsCode(name if name.isprintable() else ascii(name))
        return self._stand_ins[name]

    def _dict(self, pairs: Any = ()) -> dict[Any, Any]:
        self._spend(len(pairs))
        pairs = pairs.items() if isinstance(pairs, dict) else pairs
        return {_key(key): value for key, value in pairs}

    def _bytes(self, text: str = "", encoding: str = "latin1") -> bytes:
        self._spend(len(text) // _BYTES_A_STEP)
        return text.encode("latin-1")

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise Refusal("it holds far more than a vocabulary. Save the vocabulary alone")


def _pairs(items: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(items[::2], items[1::2], strict=True))


def _key(key: Any) -> Any:
    """A key whose hash is quick: long numbers can all collide, and tuples nest without end."""
    is_short_text = isinstance(key, str | bytes) and len(key) <= 1024
    if is_short_text or key is None or (isinstance(key, int) and key.bit_length() <= 64):
        return key
    raise Refusal("it holds a key that is no short string or number. Save the vocabulary alone")
