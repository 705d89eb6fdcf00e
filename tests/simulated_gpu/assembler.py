"""Turns the PTX that LLVM writes into instructions for `machine.c`. Anything else is an error, never a guess.

Every operand becomes a register, constants and parameters included. Nothing recurses, so each function has
registers and a frame of its own, and a call is a few moves and a jump.
"""

import re
from pathlib import Path

import numpy as np

MACHINE = Path(__file__).with_name("machine.c")
NUMBERS = {
    name.lower(): number
    for listed in re.findall(r"enum \w+ \{(.*?)\}", MACHINE.read_text(), re.DOTALL)
    for number, name in enumerate(re.findall(r"\w+", listed))
}
WINDOWS = {"global": 0, "shared": 2 << 60, "local": 1 << 60}
POISON = 0xFFF8DEADFFC0BEEF

_ORDERED = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ne": 5, "ge": 6}
_COMPARISONS = {**_ORDERED, **{f"{name}u": mask | 8 for name, mask in _ORDERED.items()}, "num": 7, "nan": 8}
_COMPARISONS |= {"lo": 1, "ls": 3, "hi": 4, "hs": 6}
_AS_THEY_ARE = {
    "add",
    "sub",
    "mul",
    "div",
    "rem",
    "abs",
    "neg",
    "min",
    "max",
    "and",
    "or",
    "xor",
    "shl",
    "shr",
}
_AS_THEY_ARE |= {"popc", "clz", "brev", "prmt", "bfe", "selp", "fma", "sqrt", "copysign", "mov"}
_FUNCTION = re.compile(
    r"\.(entry|func)\s+(?:\(([^)]*)\)\s*)?([\w$]+)\(([^)]*)\)([^;{]*)\{(.*?)\n\}", re.DOTALL
)
_VARIABLE = re.compile(
    r"\.(global|shared|local) \.align (\d+) \.[bu](\d+)\s+([\w$]+)\[(\d*)\](?: = \{([^}]*)\})?"
)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
WORD = "u64"


class Module:
    def __init__(self, text, place_table):
        """`place_table` puts bytes on the device, and gives their address."""
        text = re.sub(r"//.*", "", text)
        self.functions = {match[3]: match for match in _FUNCTION.finditer(text)}
        self.variables = {match[4]: match for match in _VARIABLE.finditer(text)}
        self.tables = {}
        for name, (space, _, bits, _, length, values) in ((n, m.groups()) for n, m in self.variables.items()):
            if space == "global":
                given = [int(value) % 2 ** int(bits) for value in values.split(",")] if values else []
                padded = given + [0] * (int(length) - len(given))
                self.tables[name] = place_table(np.array(padded, f"u{int(bits) // 8}").tobytes())


class Kernel:
    def __init__(self, module, name):
        self.name, self._module = name, module
        self.most_threads = int(re.search(r"\.maxntid (\d+)", module.functions[name][5])[1])
        self._slots = {f"%{special}.x": NUMBERS[special] for special in ("tid", "ctaid", "nctaid", "ntid")}
        self._initial = [0] * len(self._slots)
        self._rows, self.lines, self._labels = [], [], {}
        self.used = {"shared": 0, "local": 0}
        self._always = self._operand("1")
        declared = re.findall(r"\.param \.[a-z](\d+)[^,]* (\w+)", module.functions[name][4])
        self.parameters = [(self._operand(parameter), int(bits) // 8) for bits, parameter in declared]
        self._wanted = [name]
        for function in self._wanted:
            self._function(function)
        for row in self._rows:
            row[5] = self._labels.get(row[5], row[5])
        for key, slot in self._slots.items():
            if key in self._module.variables and not self._module.variables[key][5]:
                self.used["shared"] = self._initial[slot] = -(-self.used["shared"] // 16) * 16
        self.program = np.array(self._rows, np.int32)
        self.registers = np.array(self._initial, np.uint64)

    def _operand(self, text):
        key = f"{self._scope} {text}" if text[0] == "%" and text not in self._slots else text
        if key not in self._slots:
            self._slots[key] = len(self._initial)
            self._initial.append(self._value(text) % 2**64)
        return self._slots[key]

    def _value(self, text):
        if text[:2] in ("0f", "0d"):
            return int(text[2:], 16)
        if re.fullmatch(r"-?\d\w*", text):
            return int(text.rstrip("U"), 0)
        if text in self._module.tables:
            return self._module.tables[text]
        if text in self._module.variables:
            space, alignment, bits, _, length, _ = self._module.variables[text].groups()
            start = -(-self.used[space] // int(alignment)) * int(alignment)
            self.used[space] = start + int(length or 0) * int(bits) // 8
            return start
        return POISON

    def _emit(self, code, type, result="_", *sources, source=None, mode=0, space="generic", alignment=1):
        types = [part for name in (type, source or type) for part in _type(name)]
        operands = map(self._operand, (result, *sources, *["0"] * (3 - len(sources))))
        self._rows.append([NUMBERS[code], *types, mode, NUMBERS[space], alignment, *self._guard, *operands])
        self.lines.append(self._line)

    def _function(self, name):
        self._scope, self._labels[name] = name, len(self._rows)
        body = re.sub(
            r"^\s*[{}]\s*$|\{\s*(?=\.reg)|(?<=;)\s*\}",
            "",
            self._module.functions[name][6],
            flags=re.MULTILINE,
        )
        for statement in body.split(";"):
            *labels, self._line = (" ".join(part.split()) for part in statement.split(":"))
            self._labels.update(dict.fromkeys(labels, len(self._rows)))
            if not self._line or self._line[0] == ".":
                continue
            negated, guard, opcode, rest = re.fullmatch(r"(?:@(!?)(\S+) )?(\S+) ?(.*)", self._line).groups()
            self._guard = (self._operand(guard) if guard else self._always, int(bool(negated)))
            self._instruction(*opcode.split("."), operands=[text.strip() for text in _OPERAND.findall(rest)])

    def _instruction(self, name, *modifiers, operands):
        type = modifiers[-1] if modifiers else WORD
        assert not {"ftz", "approx", "full", "sat"} & set(modifiers), f"not exact: {self._line}"
        if type[0] == "f" and name in ("add", "sub", "mul"):
            assert "rn" in modifiers, f"ptxas may fuse this: {self._line}"
        if name in ("ld", "st", "atom"):
            self._memory(name, modifiers, operands)
        elif name in ("addc", "subc") or "cc" in modifiers:
            self._with_carry(name[:3], name[3:], f"u{type[1:]}", *operands)
        elif name == "mov" and "{" in "".join(operands):
            self._packing(type, *operands)
        elif name in ("mul", "mad") and type[0] != "f":
            self._product(modifiers[0], type, *operands)
        elif name in _AS_THEY_ARE:
            assert set(modifiers[:-1]) <= {"rn"}, self._line
            self._emit(name, type, *operands)
        elif name == "not":
            self._emit("xor", type, *operands, "-1")
        elif name == "rcp":
            self._emit(
                "div",
                type,
                operands[0],
                {"f32": "0f3F800000", "f64": "0d3FF0000000000000"}[type],
                operands[1],
            )
        elif name == "setp" and len(operands) == 3:
            self._emit(name, type, *operands, mode=_COMPARISONS[modifiers[0]])
        elif name == "cvt":
            mode = 0 if modifiers[:-2] in ((), ("rn",)) else NUMBERS[modifiers[0]]
            self._emit(name, modifiers[-2], *operands, source=type, mode=mode)
        elif name == "cvta":
            self._emit("sub" if modifiers[0] == "to" else "add", type, *operands, str(WINDOWS[modifiers[-2]]))
        elif name == "shf":
            self._emit(
                *(
                    ("and", "u32", "count", operands[3], "31")
                    if "wrap" in modifiers
                    else ("min", "u32", "count", operands[3], "32")
                )
            )
            self._emit(
                name, type, *operands[:3], "count", mode=NUMBERS["left" if modifiers[0] == "l" else "right"]
            )
        elif (name, *modifiers, *operands[3:]) == ("shfl", "sync", "bfly", "b32", "31", "-1"):
            self._emit(name, type, *operands[:3])
        elif (name, *modifiers, *operands) in (("barrier", "sync", "0"), ("fence", "acq_rel", "gpu")):
            self._emit(name, WORD)
        elif name == "bra":
            self._emit(name, WORD, mode=operands[0])
        elif name == "call":
            self._call(*operands)
        elif name == "ret":
            self._emit(
                *(("exit", WORD) if self._scope == self.name else ("jump", WORD, "_", f"after {self._scope}"))
            )
        else:
            raise NotImplementedError(self._line)

    def _product(self, part, type, result, first, second, addend="0"):
        if part == "wide":
            narrow, type = type, f"{type[0]}{2 * int(type[1:])}"
            self._emit("cvt", type, "first", first, source=narrow)
            self._emit("cvt", type, "second", second, source=narrow)
            first, second = "first", "second"
        self._emit("mulhi" if part == "hi" else "mul", type, "product", first, second)
        self._emit("add", type, result, "product", addend)

    def _with_carry(self, name, takes_carry, type, result, first, second):
        wrapped = _COMPARISONS["lt" if name == "add" else "gt"]
        self._emit(name, type, "partial", first, second)
        self._emit(name, type, "whole", "partial", "carry" if takes_carry else "0")
        self._emit("setp", type, "carry", "partial", first, mode=wrapped)
        self._emit("setp", type, "again", "whole", "partial", mode=wrapped)
        self._emit("or", type, "carry", "carry", "again")
        self._emit("mov", type, result, "whole")

    def _packing(self, type, result, value):
        pieces = _pieces(result if "{" in result else value)
        bits = int(type[1:]) // len(pieces)
        self._emit("mov", type, "whole", value if "{" in result else "0")
        for k, piece in enumerate(pieces):
            if "{" in result:
                self._emit("bfe", f"u{type[1:]}", piece, "whole", str(k * bits), str(bits))
            else:
                self._emit("mov", f"b{bits}", "piece", piece)
                self._emit("shl", type, "piece", "piece", str(k * bits))
                self._emit("or", type, "whole", "whole", "piece")
        if "{" not in result:
            self._emit("mov", type, result, "whole")

    def _memory(self, name, modifiers, operands):
        type = modifiers[-1]
        place, values = operands[name != "st"], _pieces(operands[name == "st"])
        base, _, offset = place.strip("[]").partition("+")
        if "param" in modifiers:
            assert not offset and len(values) == 1, self._line
            self._emit("mov", type, *((base, *values) if name == "st" else (*values, base)))
            return
        space, size = next((word for word in modifiers if word in WINDOWS), "generic"), int(type[1:]) // 8
        mode = next((NUMBERS[word] for word in modifiers if word in ("volatile", "nc")), 0)
        self._emit("add", WORD, "address", base, offset or "0")
        for k, value in enumerate(values):
            if k:
                self._emit("add", WORD, "address", "address", str(size))
            options = {"space": space, "alignment": size * (1 if k else len(values))}
            if name == "atom":
                code = "cas" if modifiers[-2] == "cas" else name
                self._emit(
                    code, type, value, "address", *operands[2:], mode=NUMBERS[modifiers[-2]], **options
                )
            else:
                given = ("_", "address", value) if name == "st" else (value, "address")
                self._emit(name, type, *given, mode=mode, **options)

    def _call(self, *operands):
        *returned, callee, arguments = operands
        self._wanted += [callee] * (callee not in self._wanted)
        for k, argument in enumerate(_pieces(arguments)):
            self._emit("mov", WORD, f"{callee}_param_{k}", argument)
        self._emit("mov", WORD, f"after {callee}", str(len(self._rows) + 2))
        self._emit("bra", WORD, mode=callee)
        for result in returned:
            self._emit("mov", WORD, *_pieces(result), "func_retval0")


def _type(name):
    return (ord("b"), 1) if name == "pred" else (ord(name[0]), int(name[1:]))


def _pieces(text):
    return [piece.strip() for piece in text.strip("{}()").split(",") if piece.strip()]
