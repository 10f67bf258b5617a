"""The functions that the header declares.

A run finds the first plan that fits the processor, the threads and the sizes, has the filler
complete a copy of its table in the workspace, and hands that to the scheduler. So runs share
nothing that changes, but for the pool.
"""

from cenote.backends.cpu import scheduler
from cenote.backends.cpu.codegen import I32, I64, Pointer, Val
from cenote.backends.cpu.codegen.values import ADDRESS
from cenote.backends.cpu.export import workers
from cenote.backends.cpu.export.contents import ANY_SIZE, Contents, Row
from cenote.backends.cpu.export.interface import Interface, Status
from cenote.backends.cpu.export.module import Function, Module
from cenote.backends.cpu.export.processors import first_that_runs
from cenote.backends.cpu.target import Target
from cenote.native import layouts, processor
from cenote.native.image import Code
from cenote.native.pool import ALIGNMENT
from cenote.spec import BYTE, INT64

_CODE, _DATA = "model.code", "model.data"
_ROW_WORDS = len(Row._fields)


class _Row:
    """A `Row` in generated code."""

    def __init__(self, k: Function, words: Pointer) -> None:
        self._k, self.words = k, words

    def __getitem__(self, field: str) -> Val:
        return self.words[Row._fields.index(field)]

    def array(self, field: str) -> Pointer:
        return _data(self._k, self[field])


def _data(k: Function, offset: Val | int) -> Pointer:
    return (k.symbol(_DATA).cast(BYTE) + offset).cast(INT64)


class Entries:
    """The workspace holds a table, the filler's values, the slots, the faults, then the arena."""

    def __init__(self, module: Module, interface: Interface, contents: Contents) -> None:
        runtime = contents.runtime
        assert runtime
        self._module, self._interface, self._contents = module, interface, contents
        cpuid = Code("cpuid", processor.cpuid_function(module.system.platform), 0)
        helpers = {"fill": runtime.fill, "work": runtime.work}
        helpers |= {"cpuid": cpuid} if module.system.arch == "x86_64" else {}
        # Read from the data, because not every format can call into the middle of a symbol.
        self._helpers = {n: contents.add_words([contents.add_code(c)]) for n, c in helpers.items()}
        self._rows = contents.add_words(contents.rows)
        self._usual_sizes = contents.add_words(interface.usual_sizes)
        self._pool = workers.pool_name(runtime.work.text)
        self._slots = contents.table_words + contents.value_words
        ports = len(interface.inputs) + len(interface.outputs)
        self._faults = self._slots + layouts.FIRST_PORT_SLOT + ports + 1
        self._arena = _whole_lines(8 * (self._faults + contents.fault_words))

    def emit(self, targets: list[Target]) -> None:
        module, prefix = self._module, self._interface.prefix
        module.code(_CODE, bytes(self._contents.code))
        module.constants(_DATA, self._contents.data_bytes)
        workers.emit_pool(module, self._pool)
        self._emit_processor(targets)
        self._emit_fill()
        with module.function(f"{prefix}_workspace_bytes", I64) as k:
            k.give(self._arena + _whole_lines(self._contents.arena_bytes))
        run = f"{prefix}_run_sized" if self._interface.free else "model.run"
        with module.function(run, I32, *[ADDRESS] * 4, I32) as k:
            self._run(k, len(targets))
        with module.function(f"{prefix}_run", I32, *[ADDRESS] * 3, I32) as k:
            k.give(k.call(I32, k.symbol(run), _data(k, self._usual_sizes).address, *k.parameters))
        if self._interface.free:
            module.words("model.measuring", 1 + self._slots)
            with module.function(f"{prefix}_measure", I32, *[ADDRESS] * 3) as k:
                self._measure(k, len(targets))

    def _helper(self, k: Function, name: str) -> Pointer:
        offset = _data(k, self._helpers[name])[0] if name in self._helpers else 0
        return k.symbol(_CODE).cast(BYTE) + offset

    def _row(self, k: Function, index: Val) -> _Row:
        return _Row(k, _data(k, self._rows) + index * _ROW_WORDS)

    def _emit_processor(self, targets: list[Target]) -> None:
        """It is asked once: in a virtual machine, each question takes up to 70 µs."""
        self._module.words("model.found", 1)
        with self._module.function("model.processor", I64) as k:
            found = k.symbol("model.found")
            with k.when(found.atomic_load().eq(0)):
                found.atomic("xchg", first_that_runs(k, targets, self._helper(k, "cpuid")) + 1)
            k.give(found.atomic_load() - 1)

    def _emit_fill(self) -> None:
        """`model.fill(row, sizes, table)` is 0 unless the plan serves them."""
        with self._module.function("model.fill", I64, *[ADDRESS] * 3) as k:
            words, sizes, table = (Pointer(parameter, INT64) for parameter in k.parameters)
            row, values = _Row(k, words), table + self._contents.table_words
            (values + layouts.TABLE_VALUE).store_pointer(table)
            (values + layouts.POOL_VALUE).store_pointer(k.symbol(self._pool))
            count = k.variable(layouts.FIRST_KERNEL_VALUE)
            for kind, start in (("kernel", _CODE), ("constant", _DATA)):
                offsets = row.array(f"{kind}s")
                with k.loop(row[f"{kind}_count"]) as index:
                    address = k.symbol(start).cast(BYTE) + offsets[index]
                    (values + count.value).store_pointer(address)
                    count.value += 1
            with k.loop(len(self._interface.free)) as index:
                needed = row.array("sizes")[index]
                k.give(0, when=needed.ne(ANY_SIZE) & needed.ne(sizes[index]))
                with k.when(needed.eq(ANY_SIZE)):
                    values[count.value] = sizes[index]
                    count.value += 1
            stored = row.array("table")
            with k.loop(row["table_words"]) as index:
                table[index] = stored[index]
            arguments = row.array("recipe"), values, table
            k.call_void(self._helper(k, "fill"), *(pointer.address for pointer in arguments))
            k.give(values[layouts.TABLE_VALUE])

    def _processor(self, k: Function, target_count: int) -> Val:
        place = k.call(I64, k.symbol("model.processor"))
        k.give(Status.ERROR_CPU, when=place.eq(target_count))
        return place

    def _serves(self, k: Function, row: _Row, sizes: Val, table: Pointer) -> Val:
        return k.call(I64, k.symbol("model.fill"), row.words.address, sizes, table.address).ne(0)

    def _run(self, k: Function, target_count: int) -> None:
        sizes, inputs, outputs, workspace, asked = k.parameters
        interface, table = self._interface, Pointer(workspace, INT64)
        unusable = k.is_null(workspace) | table.misalignment(ALIGNMENT).ne(0)
        k.give(Status.ERROR_ARGUMENT, when=unusable | k.is_null(sizes) | (asked < 1))
        slots, faults = table + self._slots, table + self._faults
        arena, slot = table.cast(BYTE) + self._arena, layouts.FIRST_PORT_SLOT
        slots[layouts.CONSTANT_SLOT] = k.index(0)
        (slots + layouts.ARENA_SLOT).store_pointer(arena)
        for given, ports in ((inputs, interface.inputs), (outputs, interface.outputs)):
            k.give(Status.ERROR_ARGUMENT, when=bool(ports) and k.is_null(given))
            for index, (_, spec) in enumerate(ports):
                port = (Pointer(given, INT64) + index).follow(BYTE)
                k.give(Status.ERROR_ARGUMENT, when=spec.size > 0 and k.is_null(port.address))
                (slots + slot).store_pointer(port)
                slot += 1
        (slots + slot).store_pointer(faults)
        with k.loop(self._contents.fault_words) as fault:
            faults[fault] = k.index(0)

        place = self._processor(k, target_count)
        threads, chosen = k.minimum(asked.to(I64), interface.max_threads), k.variable(-1)
        with k.loop(len(self._contents.rows)) as number:
            row = self._row(k, number)
            fits = (chosen.value < 0) & row["processor"].eq(place) & (row["threads"] >= threads)
            with k.when(fits), k.when(self._serves(k, row, sizes, table)):
                chosen.value = number
        k.give(Status.ERROR_SIZES, when=chosen.value < 0)

        table[layouts.THREADS] = threads = k.minimum(threads, table[layouts.THREADS])
        for alone in k.either(threads.eq(1)):
            if alone:
                scheduler.run_alone(k, table, slots, arena)
                continue
            ready = k.call(I64, k.symbol("pool.grow"), threads, self._helper(k, "work").address)
            k.give(Status.ERROR_THREADS, when=ready.eq(0))
            scheduler.run_together(k, table, slots)
        with k.loop(self._contents.fault_words) as fault:
            k.give(Status.ERROR_INDEX, when=faults[fault].ne(0))
        k.give(Status.OK)

    def _measure(self, k: Function, target_count: int) -> None:
        """It has no workspace to fill tables in, so calls take turns at one of the object's."""
        sizes, nbytes, shapes = k.parameters
        k.give(Status.ERROR_ARGUMENT, when=k.is_null(sizes) | k.is_null(nbytes))
        place, lock = self._processor(k, target_count), k.symbol("model.measuring")
        table, arena, served = lock + 1, k.variable(0), k.variable(0)
        with workers.locked(k, lock), k.loop(len(self._contents.rows)) as number:
            row = self._row(k, number)
            with k.when(row["processor"].eq(place)), k.when(self._serves(k, row, sizes, table)):
                arena.value = k.maximum(arena.value, table[layouts.ARENA_BYTES])
                with k.when(row["threads"].eq(self._interface.max_threads)):  # it takes any number
                    served.value = k.index(1)
                    with k.when(~k.is_null(shapes)), k.loop(self._interface.output_axes) as axis:
                        Pointer(shapes, INT64)[axis] = table[row.array("extents")[axis]]
        k.give(Status.ERROR_SIZES, when=served.value.eq(0))
        Pointer(nbytes, INT64)[0] = (arena.value + (self._arena + ALIGNMENT - 1)) & -ALIGNMENT
        k.give(Status.OK)


def _whole_lines(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT
