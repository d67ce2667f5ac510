"""Values that LLVM's optimiser cannot see through, at the cost of no instruction.

A register tile is planned to the last register. Left alone, LLVM would unroll its short loops,
hoist every load that it can, and spill the results. TIR has no words for this, so these are
small functions in LLVM's own language, most of them an empty piece of assembly.
"""

from collections.abc import Sequence

_HEAD = "define {type} @{name}({type} %value) alwaysinline {{\n"
_BODY = '  %same = call {type} asm {effect} "", "={register},0"({type} %value) {attributes}\n'
_TAIL = "  ret {type} %same\n}}\n"


def identity_function(name: str, llvm_type: str, register: str, pinned: bool) -> str:
    """`register` is a constraint letter. A pinned call is neither moved nor merged with another."""
    return (_HEAD + _BODY + _TAIL).format(
        name=name,
        type=llvm_type,
        register=register,
        effect="sideeffect" if pinned else "",
        attributes="nounwind willreturn "
        + ("memory(inaccessiblemem: readwrite)" if pinned else "memory(none)"),
    )


def instruction_function(name: str, types: Sequence[str], constraints: str, text: str) -> str:
    """Its result has the type of the first operand."""
    llvm_type, operands = types[0], ", ".join(f"{x} %operand{k}" for k, x in enumerate(types))
    call = f'call {llvm_type} asm "{text}", "{constraints}"({operands})'
    return (
        f"define {llvm_type} @{name}({operands}) alwaysinline {{\n"
        f"  %result = {call} nounwind willreturn memory(none)\n"
        f"  ret {llvm_type} %result\n}}\n"
    )


def constant_function(name: str, lanes: int, rows: Sequence[int]) -> str:
    """From a row's number to its bits in every lane, loaded anew each time."""
    vector = f"<{lanes} x i32>"
    values = ", ".join(f"{vector} <{', '.join([f'i32 {bits}'] * lanes)}>" for bits in rows)
    return (
        f"@{name}_rows = private constant [{len(rows)} x {vector}] [{values}]\n"
        f"define {vector} @{name}(i32 %row) alwaysinline {{\n"
        f"  %place = getelementptr {vector}, ptr @{name}_rows, i32 %row\n"
        f"  %bits = load volatile {vector}, ptr %place\n"
        f"  ret {vector} %bits\n}}\n"
    )


CLAIM_REGISTERS = """define void @armlet_claim() alwaysinline {
  call void asm sideeffect "", "~{v8},~{v9},~{v10},~{v11},~{v12},~{v13},~{v14},~{v15}"() nounwind
  ret void
}
"""

CHOOSE_POINTER = """define ptr @armlet_choose(i1 %condition, ptr %yes, ptr %no) alwaysinline {
  %chosen = select i1 %condition, ptr %yes, ptr %no
  ret ptr %chosen
}
"""
