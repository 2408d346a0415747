"""Compiles every kernel into the file that its argument names. This runs as a process of its own."""

import sys
from pathlib import Path
from typing import Any, get_args, get_type_hints

from llvmlite import binding
from numba import types
from numba.extending import intrinsic

from betahat.core.kernels import by_level, combinations, lanes, machine_code, products, sliding, sorting

ENTRY_POINTS = (
    products.sum_products,
    by_level.add_by_level,
    by_level.subtract_by_level,
    by_level.through_levels,
    by_level.project_by_group,
    sliding.fit_windows,
    sorting.count_codes,
    sorting.sorted_places,
    sorting.place_values,
    combinations.combine_columns,
    combinations.predict_rows,
)


def _numba_type(annotation: Any) -> Any:
    if annotation in (int, bool):
        return types.int64
    if get_args(annotation):
        _, dtype, axes = get_args(annotation)
        return types.Array(getattr(types, dtype), axes, "C")
    return types.BaseTuple.from_types(_parameter_types(annotation), annotation)


def _parameter_types(owner: Any) -> list[Any]:
    hints = get_type_hints(owner, include_extras=True)
    return [_numba_type(annotation) for name, annotation in hints.items() if name != "return"]


def _as_module(kernel: Any) -> Any:
    """With one public function, of the kernel's name, which takes the address of all the arguments."""
    together = types.Tuple(_parameter_types(kernel.py_func))

    def load(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return context.unpack_value(
            builder, together, builder.inttoptr(given[0], context.get_data_type(together).as_pointer()), 1
        )

    arguments_at = intrinsic(lambda context, address: (together(types.int64), load))
    entry = lanes.kernel(lambda address: kernel(*arguments_at(address)))
    entry.compile((types.int64,))
    (result,) = entry.overloads.values()
    module = binding.parse_assembly(result.library.get_llvm_str())
    for value in (*module.functions, *module.global_variables):
        if value.name == result.fndesc.llvm_func_name:
            value.name, value.linkage = kernel.__name__, "external"
        elif not value.is_declaration:
            value.linkage = "internal"
    return module


def compiled() -> bytes:
    module, *others = map(_as_module, ENTRY_POINTS)
    for other in others:
        module.link_in(other)
    machine = machine_code.target_machine()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    code = machine.emit_object(module)
    # The link would end a process that lacks Numba's helpers, which only a kernel that allocates calls.
    if helpers := [
        own.name for own in module.functions if own.is_declaration and own.name.startswith(("numba", "NRT"))
    ]:
        raise RuntimeError(f"The kernels call {helpers}.")
    machine_code.linked(code)
    return code


if __name__ == "__main__":
    path = Path(sys.argv[1])
    try:
        machine_code.store(compiled(), path)
    finally:
        machine_code.claim_of(path).unlink(missing_ok=True)
