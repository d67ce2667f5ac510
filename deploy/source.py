"""Writes the C that runs a Program: its constants, tensor tables and calls, around the runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from armlet.base.tensors import Port
from armlet.deploy.c_text import comment, initializer, string_literal
from armlet.lowering.program import ALIGNMENT, Address, Call, Check, Program, Region, Step

# Neither depends on the model's name, so that no name can hide a header of the runtime.
HEADER_FILE = "interface.h"
CONSTANTS_FILE = "constants.bin"

_STEPS_PER_FUNCTION = 32
"""A compiler's time grows faster than the length of a function."""


def source_text(
    program: Program, name: str, inputs: Sequence[Port], outputs: Sequence[Port]
) -> str:
    """One translation unit, which reads HEADER_FILE and CONSTANTS_FILE from beside it."""
    sections = (
        _configured_runtime(program, name),
        _table("input", inputs),
        _table("output", outputs),
        _constants(),
        _kernel_declarations(program.steps),
        _parallel_calls(program.steps),
        _run_steps(program.steps),
    )
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _is_parallel(step: Step) -> bool:
    return isinstance(step, Call) and step.parallel and step.tasks > 1


def _configured_runtime(program: Program, name: str) -> Iterator[str]:
    features = " ".join(f"X({feature})" for feature in program.target.features)
    yield "#define _GNU_SOURCE"
    yield f'#include "{HEADER_FILE}"'
    yield f"#define API(_suffix) {name}_##_suffix"
    yield f"#define TARGET_NAME {string_literal(program.target.name)}"
    yield f"#define REQUIRED_FEATURES(X) {features}"
    yield f"#define BUFFER_ALIGNMENT {ALIGNMENT}"
    yield f"#define ARENA_BYTES {program.arena_bytes}"
    yield f"#define SCRATCH_BYTES {program.scratch_bytes}"
    yield f"#define HAS_PARALLEL_CALLS {int(any(map(_is_parallel, program.steps)))}"
    yield '#include "session.h"'


def _table(role: str, ports: Sequence[Port]) -> Iterator[str]:
    """Built from the header's macros, so that the two cannot differ."""
    rows = (_table_row(f"{role.upper()}_{index}", port) for index, port in enumerate(ports))
    yield f"const API(tensor) API({role}s)[] = {{"
    yield from (f"  {row}," for row in (rows if ports else ["{0}"]))
    yield "};"


def _table_row(tensor: str, port: Port) -> str:
    def macro(key: str) -> str:
        return f"API({tensor}_{key})"

    fields = {key: macro(key.upper()) for key in ("name", "type", "rank", "bytes")}
    fields["shape"] = f"(const int32_t[]){macro('SHAPE')}"
    if quantization := port.type.quantization:
        count = len(quantization.scales)
        if quantization.per_channel:
            scales, zero_points = macro("SCALES"), macro("ZERO_POINTS")
            fields["quantized_axis"] = macro("QUANTIZED_AXIS")
        else:
            scales, zero_points = initializer([macro("SCALE")]), initializer([macro("ZERO_POINT")])
        fields["scale_count"] = str(count)
        fields["scales"] = f"(const float[{count}]){scales}"
        fields["zero_points"] = f"(const int32_t[{count}]){zero_points}"
    return initializer(f".{key} = {value}" for key, value in fields.items())


def _constants() -> Iterator[str]:
    directives = (
        '.pushsection .rodata.constants, "a"',
        f".balign {ALIGNMENT}",
        "constants:",
        f'.incbin "{CONSTANTS_FILE}"',
        ".popsection",
    )
    yield "__asm__("
    yield from ("  " + string_literal(f"{directive}\n") for directive in directives)
    yield ");"
    yield "#pragma GCC visibility push(hidden)"
    yield "extern const char constants[];"
    yield "#pragma GCC visibility pop"


def _kernel_declarations(steps: Sequence[Step]) -> Iterator[str]:
    arities = {step.symbol: len(step.arguments) for step in steps if isinstance(step, Call)}
    yield "#pragma GCC visibility push(hidden)"
    for symbol, arity in arities.items():
        yield f"void {symbol}({'const void *, ' * arity}void *, int32_t, int32_t);"
    yield "#pragma GCC visibility pop"


def _parallel_calls(steps: Sequence[Step]) -> Iterator[str]:
    """For each call that the pool may share, a function of the one type that the pool knows."""
    parameters = "const void *context, void *scratch, int32_t begin, int32_t end"
    for index, step in enumerate(steps):
        if isinstance(step, Call) and _is_parallel(step):
            yield f"static void step{index}({parameters}) {{"
            yield "  const run_frame *frame = context;"
            yield f"  {_kernel_call(step, 'scratch', 'begin', 'end')}"
            yield "}"


def _run_steps(steps: Sequence[Step]) -> Iterator[str]:
    starts = range(0, len(steps), _STEPS_PER_FUNCTION)
    for start in starts:
        yield f"__attribute__((noinline)) static const char *from{start}(const run_frame *frame) {{"
        for index, step in enumerate(steps[start : start + _STEPS_PER_FUNCTION], start):
            yield from (f"  {line}" for line in _statement(index, step))
        yield "  return NULL;"
        yield "}"
    yield "static const char *run_steps(const run_frame *frame) {"
    yield "  const char *failure = NULL;"
    yield from (f"  if (!failure) failure = from{start}(frame);" for start in starts)
    yield "  return failure;"
    yield "}"


def _statement(index: int, step: Step) -> Iterator[str]:
    match step:
        case Check(flag=flag, message=message):
            yield f"if (*(const int32_t *)({_pointer(flag)})) return {string_literal(message)};"
        case Call():
            yield comment(f"{', '.join(step.layers)}: {step.kernel}")
            if _is_parallel(step):
                yield f"call_in_parallel(frame, step{index}, {step.tasks});"
            elif step.tasks > 0:
                yield _kernel_call(step, "frame->scratch", "0", str(step.tasks))


def _kernel_call(call: Call, *last: str) -> str:
    return f"{call.symbol}({', '.join([*map(_pointer, call.arguments), *last])});"


def _pointer(address: Address) -> str:
    base = {
        Region.INPUT: f"(const char *)frame->inputs[{address.index}]",
        Region.OUTPUT: f"(char *)frame->outputs[{address.index}]",
        Region.ARENA: "frame->arena",
        Region.CONSTANTS: "constants",
    }[address.region]
    return f"{base} + {address.offset}" if address.offset else base
