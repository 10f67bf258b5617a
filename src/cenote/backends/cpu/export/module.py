"""An LLVM module of several functions that call each other and the system's library."""

import contextlib
from collections.abc import Iterator, Sequence

import llvmlite.binding as llvm

from cenote.backends.cpu import jit
from cenote.backends.cpu.codegen import Builder, Pointer, Val
from cenote.backends.cpu.codegen.values import ADDRESS, Type
from cenote.backends.cpu.export.systems import System
from cenote.backends.cpu.target import baseline
from cenote.native.loader import PAGE
from cenote.spec import INT64

_MARK = b"cenote: the data goes here......"


class Function(Builder):
    def __init__(self, system: System, result: Type, parameters: Sequence[Type]) -> None:
        super().__init__(baseline(system.arch), parameters)
        self.system, self.result = system, result
        self.null = Val(self, ADDRESS, "null")

    def symbol(self, name: str) -> Pointer:
        """One of the module's own functions or arrays."""
        return Pointer(Val(self, ADDRESS, f"@{name}"), INT64)

    def is_null(self, address: Val) -> Val:
        return self.emit(Type("u", 1), f"icmp eq {address}, null")

    def give(self, value: Val | int, when: Val | bool = True) -> None:
        """Return from the function."""
        with self.when(when):
            self.line(f"ret {value if isinstance(value, Val) else self.const(self.result, value)}")
            self._lines.append(f"{self._labels(1)[0]}:")

    def parts(self, head: str) -> list[str]:
        """What it needs declared, and its definition."""
        parameters = ", ".join(map(str, self.parameters))
        body = "\n".join([*self._allocas, *self._lines, "  unreachable"])
        attributes = 'nounwind "no-builtins"'
        return [*self._declarations, f"define {head}({parameters}) {attributes} {{\n{body}\n}}"]


class Module:
    """Its own names have a dot in them, so that none is a name in C."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._parts: dict[str, None] = {}

    @property
    def source(self) -> str:
        return "\n".join(self._parts)

    def _add(self, *parts: str) -> None:
        self._parts.update(dict.fromkeys(parts))

    @contextlib.contextmanager
    def function(self, name: str, result: Type, *parameters: Type) -> Iterator[Function]:
        k = Function(self.system, result, parameters)
        yield k
        self._add(*k.parts(f"{'internal ' * ('.' in name)}{result} @{name}"))

    def words(self, name: str, count: int, *, shared: bool = False) -> None:
        """Zeros that may be written. The linker makes one of all the `shared` ones of a name."""
        # Mach-O has no groups: there, a weak definition is enough.
        grouped = shared and self.system.platform != "darwin"
        linkage = "linkonce_odr hidden" if shared else "internal"
        array = f"@{name} = {linkage} global [{count} x i64] zeroinitializer"
        self._add(*[f"${name} = comdat any"] * grouped, f"{array}{', comdat' * grouped}, align 128")

    def code(self, name: str, text: bytes) -> None:
        """Finished machine code. As a function's prologue, it lands among the instructions."""
        alignment = PAGE if self.system.arch == "aarch64" else 64
        self._add(
            f"define internal void @{name}() naked nounwind align {alignment} "
            f"prologue {_bytes(text)} {{\n  unreachable\n}}"
        )

    def constants(self, name: str, nbytes: int) -> None:
        """Room for read-only data. As text in the IR, weights would take minutes to parse."""
        rest = f"[{nbytes - len(_MARK)} x i8]"
        self._add(
            f"@{name} = internal externally_initialized constant <{{[{len(_MARK)} x i8], {rest}}}> "
            f"<{{{_bytes(_MARK)}, {rest} zeroinitializer}}>, align 64"
        )

    def compile(self) -> tuple[bytes, int]:
        """The object file, and where in it the room for `constants` starts."""
        jit.initialize()
        # It must run on a processor that the kernels cannot, to say so.
        is_x86 = self.system.arch == "x86_64"
        machine = llvm.Target.from_triple(self.system.triple).create_target_machine(
            cpu="x86-64" if is_x86 else "generic",
            features="+xsave" if is_x86 else "+reserve-x18",
            opt=2,
            reloc="pic",
            codemodel="small",
        )
        with jit.optimized_module(self.source, machine) as module:
            file = jit.emit_object(machine, module)
        return file, file.index(_MARK)


def _bytes(content: bytes) -> str:
    return f'[{len(content)} x i8] c"\\{content.hex(chr(92))}"'
