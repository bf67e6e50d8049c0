"""Write docs/reference/python-api.md from the docstrings of the names in `klrbench.__all__`."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import klrbench
from klrbench.api.experiments import Split
from klrbench.api.results import Results

PAGE_PATH = Path(__file__).parent / "reference" / "python-api.md"
INTRODUCTION = """# Python API

`make docs` generates this page from the docstrings. Import every name from `klrbench` itself; its
submodules are private. The estimators also have scikit-learn's usual methods, such as `get_params`
and `score`. [Use the estimators](../how-to/use-the-estimators.md) is the guide."""
# numpydoc sections whose entries are a line "name : type" and an indented description.
FIELD_SECTIONS = {"Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns"}
# Types that public functions return. Users do not construct them.
RETURNED_CLASSES = (Results, Split)


def format_signature(function: Callable[..., object]) -> str:
    """Return the parameter list of `function`, without `self` and type annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def format_fields(section_text: str) -> str:
    """Return the entries of a numpydoc section as a Markdown list."""
    items = []
    for heading, description in re.findall(r"^(\S.*)((?:\n+ .*)*)", section_text, re.M):
        name, _, field_type = heading.partition(" : ")
        label = f"`{name}` ({field_type})" if field_type else f"`{name}`"
        items.append(f"- {label}: {' '.join(description.split())}".removesuffix(": "))
    return "\n".join(items)


def format_docstring(documented: object) -> Iterator[str]:
    """Yield the numpydoc docstring of `documented` as Markdown blocks."""
    summary, *sections = re.split(r"^(\w.*)\n-{3,}\n", inspect.getdoc(documented) or "", flags=re.M)
    yield summary.strip()
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title in FIELD_SECTIONS:
            yield format_fields(text)
        elif title == "Examples":
            yield f"```pycon\n{text.strip()}\n```"
        else:
            yield text.strip()


def format_members(public_class: type, class_by_docstring: dict[str, str]) -> Iterator[str]:
    """Yield Markdown blocks for the documented public methods and properties of `public_class`.

    Members that are inherited from another library are omitted. `class_by_docstring` records the
    class under which each docstring was first shown; a repeated docstring becomes a link to it.
    """
    class_name = public_class.__name__
    for name, member in inspect.getmembers(public_class):
        function = getattr(member, "fget", member)
        is_own = inspect.isfunction(function) and function.__module__.startswith("klrbench.")
        if is_own and function.__doc__ and not name.startswith("_"):
            signature = format_signature(function) if function is member else ""
            yield f"### `{class_name}.{name}{signature}`"
            first_class = class_by_docstring.setdefault(function.__doc__, class_name)
            if first_class == class_name:
                yield from format_docstring(function)
            else:
                yield f"As in [`{first_class}`](#{first_class.lower()})."


def build_page() -> str:
    """Return the Markdown text of the API reference."""
    public_objects = {name: getattr(klrbench, name) for name in klrbench.__all__}
    public_objects |= {returned.__name__: returned for returned in RETURNED_CLASSES}
    contents = "\n".join(f"- [`{name}`](#{name.lower()})" for name in public_objects)
    blocks = [INTRODUCTION, contents]
    class_by_docstring: dict[str, str] = {}
    for name, public_object in public_objects.items():
        blocks.append(f"## {name}")
        if public_object not in (*RETURNED_CLASSES, klrbench.LabelShiftWarning):
            signature = name + format_signature(public_object)
            blocks.append(
                f"```text\n{textwrap.fill(signature, 100, subsequent_indent='    ')}\n```"
            )
        blocks.extend(format_docstring(public_object))
        if inspect.isclass(public_object):
            blocks.extend(format_members(public_object, class_by_docstring))
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(build_page(), "utf-8")
