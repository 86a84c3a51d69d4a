"""HTML and SVG in which whatever is not an element is text."""

import html


class Markup(str):
    """Is not escaped again."""

    __slots__ = ()


def escaped(value: object) -> str:
    text = f"{value:.1f}" if isinstance(value, float) else str(value)
    # XML cannot hold control characters in any form.
    return html.escape("".join(one if one.isprintable() or one == "\n" else " " for one in text))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """In an attribute's name, "_" stands for "-", but is dropped at the end."""
    inside = "".join(child if isinstance(child, Markup) else escaped(child) for child in children)
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{listed}>{inside}</{name}>")
