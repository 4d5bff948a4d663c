"""Write api.md from the docstrings: `python docs/make_api.py`."""

import inspect
from pathlib import Path
from typing import Any

import rlsjax
import rlsjax.sklearn
import rlsjax.study


def describe(name: str, item: Any) -> str:
    """A heading, then the signature and docstring verbatim."""
    if inspect.isfunction(item):
        signature = inspect.signature(item)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        call = f"{name}{inspect.Signature(bare)}"
    else:
        call = f"{name}: {', '.join(getattr(item, '_fields', getattr(item, '__members__', [])))}"
    return f"### {name}\n\n```text\n{call.rstrip(': ')}\n\n{inspect.getdoc(item)}\n```\n"


def page() -> str:
    """The whole reference."""
    parts = ["# API reference\n\nGenerated from the docstrings by `python docs/make_api.py`.\n"]
    for module in (rlsjax, rlsjax.study):
        items = [(name, getattr(module, name)) for name in module.__all__]
        parts.append(f"## {module.__name__}\n")
        for kind in (inspect.isfunction, inspect.isclass):
            ordered = sorted((i for i in items if kind(i[1])), key=lambda i: i[1].__module__)
            parts += [describe(*item) for item in ordered]
    parts.append(f"## rlsjax.sklearn\n\n{rlsjax.sklearn.__doc__}")
    for base in rlsjax.sklearn._Estimator.__subclasses__():
        rows = "".join(
            f"| `{c.__name__}` | `{c._function.__name__}` |\n" for c in base.__subclasses__()
        )
        parts.append(f"{inspect.getdoc(base)}\n\n| Estimator | Function |\n|---|---|\n{rows}")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
