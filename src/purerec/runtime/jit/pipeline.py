"""
Compiling quickly: each kernel is optimised once, as a whole, and each kind of call is typed once.

Left alone, Numba optimises and assembles every function with all that it calls, so a callee's code goes through LLVM
again at each level of calls above it. That is most of the time that a first call takes.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar

from llvmlite import ir
from llvmlite.binding import ModuleRef
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import PassManager
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

_WRAPPER = "_ZN7cpython"  # how the name of the function that Python calls begins
_IDLE_PASSES = InlineClosureLikes, NopythonRewrites  # for closures and array expressions, which no kernel has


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


class _Flags(Flags):
    """
    Numba looks up every overload by its caller's flags, all of which hash alike and are slow to compare. Here there is
    one object for each set of the flags that a callee inherits.
    """

    _shared: ClassVar[dict[str, Flags]] = {}
    __hash__, __eq__ = object.__hash__, object.__eq__

    def copy(self) -> Flags:
        return self._shared.setdefault(str((self.nrt, self.fastmath, self.error_model, self.forceinline)), self)


class _TypingContext:
    """Remembers the calls of one function, which type inference goes over many times."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve = cache(lambda function, args, kws: context.resolve_function_type(function, args, dict(kws)))

    def resolve_function_type(self, function: object, args: Any, kws: Any) -> object:
        return self._resolve(function, tuple(args), tuple(dict(kws).items()))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class Pipeline(Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.flags, self.state.typingctx = _Flags(self.state.flags), _TypingContext(self.state.typingctx)

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        kind = _CalleeLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.allocates = state.flags.nrt and not state.flags.fastmath
        state.library.enable_object_caching()
        (manager,) = super().define_pipelines()
        manager.passes = [entry for entry in manager.passes if entry[0] not in _IDLE_PASSES]
        return [manager]
