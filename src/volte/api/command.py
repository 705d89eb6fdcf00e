"""The `volte` command."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.runtime import thread_count
from volte.runtime.cache import folder
from volte.runtime.processor import host_processor

_ABOUT_CALLS = """\
FUNCTION is `file.py:expression` or `package.module:expression`. That expression and each ARGUMENT are Python,
evaluated among the module's globals, with `np` and `vt` added:

  %(prog)s 'model.py:vt.grad(loss)' 'np.ones(100)' 0.5
"""


class _BadCommand(Exception):
    """The user's mistake, which needs no traceback."""


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (_BadCommand, CompileError, OSError, ValueError) as error:
        print(f"volte: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="volte", description="A compiler for ordinary Python and NumPy.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Any, takes_call: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=run.__doc__,
            description=run.__doc__,
            epilog=_ABOUT_CALLS if takes_call else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(run=run)
        if takes_call:
            command.add_argument("function", metavar="FUNCTION")
            command.add_argument(
                "examples", metavar="ARGUMENT", nargs="*", help="an example, which gives a type"
            )
        return command

    add("info", _info)
    add("explain", _explain, takes_call=True).add_argument("--html", action="store_true", help="print HTML")
    export = add("export", _export, takes_call=True)
    export.add_argument("--name", help="of the C function and the files (default: the function's own)")
    export.add_argument("--path", default=".", help="the folder to write to (default: the current one)")
    export.add_argument("--cpu", help="such as x86-64-v3 or aarch64 (default: this machine's)")
    add("cache", _cache).add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    return parser


def _info(options: argparse.Namespace) -> None:
    """Show the versions, the processor and the settings."""
    import llvmlite.binding as llvm

    processor = host_processor()
    _print_table(
        Volte=_version("volte"),
        Python=platform.python_version(),
        NumPy=np.__version__,
        LLVM=f"{'.'.join(map(str, llvm.llvm_version_info))} (llvmlite {_version('llvmlite')})",
        processor=processor.description,
        vectors=f"{8 * processor.target.vector_bytes} bits",
        threads=thread_count(),
        cache=folder.location() if folder.is_on() else "off",
    )


def _cache(options: argparse.Namespace) -> None:
    """Show the disk cache, or clear it."""
    if options.action == "clear":
        folder.clear()
    files = folder.listing()
    _print_table(
        folder=folder.location(),
        state="on" if folder.is_on() else "off",
        entries=len(files),
        size=f"{sum(file.size for file in files) / 1e6:.1f} MB of at most {folder.most_bytes() / 1e6:g} MB",
    )


def _explain(options: argparse.Namespace) -> None:
    """Show what becomes of each line of a function."""
    from volte.api.explanation import explain

    function, examples = _call(options)
    explanation = explain(function, *examples)
    print(f'<meta charset="utf-8">\n{explanation._repr_html_()}' if options.html else explanation)


def _export(options: argparse.Namespace) -> None:
    """Write a function as a C header, an object file and a shared library."""
    from volte.api.export import export

    function, examples = _call(options)
    name = getattr(function, "__name__", "") if options.name is None else options.name
    if options.name is None and not name.isidentifier():
        raise _BadCommand("this function has no name that C could use: give one with --name")
    for file in export(function, *examples, path=options.path, name=name, cpu=options.cpu):
        print(file)


def _call(options: argparse.Namespace) -> tuple[Any, list[Any]]:
    module, colon, expression = options.function.partition(":")
    if not (module and colon and expression):
        raise _BadCommand(f"expected `file.py:function` or `module:function`, not {options.function!r}")
    scope = {"np": np, "vt": importlib.import_module("volte"), **_globals(module)}
    function, *examples = (_evaluate(text, scope) for text in (expression, *options.examples))
    if not callable(function):
        raise _BadCommand(f"`{expression}` is a {type(function).__name__}, not a function")
    return function, examples


def _globals(module: str) -> dict[str, Any]:
    """Imports are found as under `python file.py` and `python -m module`, but neither runs as `__main__`."""
    is_file = module.endswith(".py")
    sys.path.insert(0, os.path.dirname(os.path.abspath(module)) if is_file else os.getcwd())
    if is_file:
        if not os.path.isfile(module):
            raise _BadCommand(f"there is no file {module}")
        name = os.path.basename(module).removesuffix(".py")
        specification = importlib.util.spec_from_file_location(name, os.path.abspath(module))
        assert specification and specification.loader
        loaded = importlib.util.module_from_spec(specification)
        sys.modules.setdefault(name, loaded)
        specification.loader.exec_module(loaded)
        return vars(loaded)
    try:
        return vars(importlib.import_module(module))
    except ModuleNotFoundError as error:
        raise _BadCommand(str(error)) from None


def _evaluate(text: str, scope: dict[str, Any]) -> Any:
    try:
        return eval(text, scope)
    except Exception as error:
        raise _BadCommand(f"cannot evaluate `{text}`: {type(error).__name__}: {error}") from None


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _print_table(**rows: object) -> None:
    for label, value in rows.items():
        print(f"{label:11}{value}")
