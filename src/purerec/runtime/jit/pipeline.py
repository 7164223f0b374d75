"""
Optimising each kernel once, as a whole.

Left alone, Numba optimises and assembles every function with all that it calls, so a callee's code goes through LLVM
again at each level of calls above it. That is most of the time that a first call takes.
"""

from types import SimpleNamespace

from llvmlite import ir
from llvmlite.binding import ModuleRef
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import PassManager

_WRAPPER = "_ZN7cpython"  # how the name of the function that Python calls begins


class _Library(JITCodeLibrary):
    allocates = False

    def add_ir_module(self, ir_module: ir.Module) -> None:
        for function in ir_module.functions:
            if function.name.startswith(_WRAPPER):  # It only unpacks the arguments, and is long.
                function.attributes |= {"noinline", "optnone"}
            elif self.allocates and not function.is_declaration:  # A call costs little beside an allocation.
                function.attributes.add("noinline")
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: ModuleRef) -> None:
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration and not function.name.startswith(_WRAPPER):
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _CalleeLibrary(_Library):
    """One function's code, which only the kernels that call it will run."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        # The linker takes only what is already called for, so callers go before their callees.
        self._linking_libraries = list(_callees_first(self, {}))[-2::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        callees = [library for library in self._linking_libraries if isinstance(library, _CalleeLibrary)]
        names = {function.name for library in callees for function in library.get_defined_functions()}
        for function in self._final_module.functions:
            if function.name in names:
                function.linkage = "internal"  # so that LLVM may drop the many arguments that a callee never reads
        passes, builder = self._codegen._module_pass_manager(opt=2)
        passes.run(self._final_module, builder)


def _callees_first(library: JITCodeLibrary, found: dict[JITCodeLibrary, None]) -> dict[JITCodeLibrary, None]:
    if library not in found:
        for callee in library._linking_libraries if isinstance(library, _Library) else ():
            _callees_first(callee, found)
        found[library] = None
    return found


class Pipeline(Compiler):
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        kind = _CalleeLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.allocates = state.flags.nrt and not state.flags.fastmath
        state.library.enable_object_caching()
        return super().define_pipelines()
