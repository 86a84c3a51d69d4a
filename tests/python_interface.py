"""The Python package's part of public_interface.py. It reads the source, so it needs no PyTorch.

python NAME                                    a public name, or a member of a public class
base CLASS BASE
key FUNCTION KEY                               of the dict that it returns
parameter CALLABLE PLACE NAME [= DEFAULT]      PLACE is 0, 0/ (by position only), 0* (the rest), keyword or **
"""

import ast
import functools
import re

from targets import ROOT

SPECIAL_METHODS = ("__init__", "__call__")


def package_file(module):
    path = ROOT.joinpath("python", *module.split("."))
    files = [path / "__init__.py", path.with_suffix(".py"), path.with_suffix(".pyi")]
    return next((file for file in files if file.exists()), None)


@functools.cache
def statements_of(module):
    file = package_file(module)
    return ast.parse(file.read_text()).body if file else []


def definition(module, name):
    """The module that defines a name, and the definition or the value; None if it is not the package's."""
    for statement in reversed(statements_of(module)):
        match statement:
            case ast.FunctionDef() | ast.ClassDef() if statement.name == name:
                return module, statement
            case ast.Assign(targets=[ast.Name(id=own)]) | ast.AnnAssign(target=ast.Name(id=own)) if (
                own == name
            ):
                value = statement.value
                return definition(module, value.id) if isinstance(value, ast.Name) else (module, value)
            case ast.ImportFrom(level=level, module=str(source)) if level:
                folder = package_file(module).relative_to(ROOT / "python").parents[level - 1]
                for alias in statement.names:
                    if (alias.asname or alias.name) == name:
                        return definition(".".join([*folder.parts, source]), alias.name)
    return module, None


def parameter(module, owner, place, name, default=None):
    """A constant's name is no part of the interface, but its value is."""
    if isinstance(default, ast.Name) and isinstance(value := definition(module, default.id)[1], ast.expr):
        default = value
    return f"parameter {owner} {place} {name}" + (f" = {ast.unparse(default)}" if default else "")


def parameters(module, owner, function, skipped=0):
    given = function.args
    ordered = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults
    for index in range(skipped, len(ordered)):
        place = f"{index - skipped}{'/' * (index < len(given.posonlyargs))}"
        yield parameter(module, owner, place, ordered[index].arg, defaults[index])
    for one, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        yield parameter(module, owner, "keyword", one.arg, default)
    for place, one in [(f"{len(ordered) - skipped}*", given.vararg), ("**", given.kwarg)]:
        if one:
            yield parameter(module, owner, place, one.arg)


def members(module, node):
    """By name, with those of the package's own bases: the module of each, and its statement."""
    found = {}
    for base in reversed(node.bases):
        home, parent = definition(module, ast.unparse(base))
        found |= members(home, parent) if isinstance(parent, ast.ClassDef) else {}
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                found[name] = module, statement
    return found


def class_facts(module, owner, node):
    bases = [ast.unparse(base) for base in node.bases]
    for base in bases:
        if base in exported(owner.rpartition(".")[0]) or not definition(module, base)[1]:
            yield f"base {owner} {base}"
    if "Opaque:" in (ast.get_docstring(node) or ""):  # only its name is promised
        return
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    takes_fields = "dataclass" in decorators or "NamedTuple" in bases
    by_keyword, index = "kw_only=True" in decorators, 0
    for name, (home, member) in members(module, node).items():
        is_public, is_field = not name.startswith("_"), isinstance(member, ast.AnnAssign)
        if is_public or name == "__call__":
            yield f"python {owner}.{name}"
        if is_field and "KW_ONLY" in ast.unparse(member.annotation):
            by_keyword = True
        elif is_field and takes_fields:
            if is_public:
                yield parameter(home, owner, "keyword" if by_keyword else index, name, member.value)
            index += 1
        elif not is_field and (is_public or name in SPECIAL_METHODS):
            is_static = "staticmethod" in map(ast.unparse, member.decorator_list)
            called = owner if name == "__init__" else f"{owner}.{name}"
            yield from parameters(home, called, member, skipped=0 if is_static else 1)


def exported(module):
    listed = definition(module, "__all__")[1]
    return ast.literal_eval(listed) if listed else []


def facts():
    binding = (ROOT / "python/binding/module.cpp").read_text()
    yield from (f"key warpknit.system_info {key}" for key in re.findall(r'found\["(\w+)"\]', binding))
    for file in sorted((ROOT / "python").glob("warpknit/**/*.py")):
        module = ".".join(file.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__")
        for name in exported(module) if "._" not in module else []:
            owner = f"{module}.{name}"
            yield f"python {owner}"
            home, node = definition(module, name)
            if isinstance(node, ast.FunctionDef):
                yield from parameters(home, owner, node)
            elif isinstance(node, ast.ClassDef):
                yield from class_facts(home, owner, node)
            else:
                assert package_file(owner), (
                    f"{owner} is no function, class or module, so it cannot be recorded"
                )
