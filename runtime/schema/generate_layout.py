#!/usr/bin/env python3
"""Writes runtime/module/layout.c and tables.h from module.fbs. Run it after changing the schema.

The two files are checked in, so that the runtime builds with nothing but a C compiler.
"""

import re
from dataclasses import dataclass
from pathlib import Path

RUNTIME = Path(__file__).resolve().parent.parent
NOTICE = "Generated from schema/module.fbs by schema/generate_layout.py. Do not edit."
SCALAR_BYTES = {"ubyte": 1, "int": 4, "uint": 4, "long": 8, "ulong": 8}


@dataclass
class Field:
    name: str
    type: str
    attributes: dict[str, str]


@dataclass
class Table:
    name: str
    struct: str  # Completes the name of a struct in description.h.
    fields: list[Field]


def parse_attributes(text: str) -> dict[str, str]:
    return dict(re.findall(r'(\w+): "(.*?)"', text))


def parse_field(text: str) -> Field:
    # A default value is not matched, since the reader takes every absent field for zero.
    match = re.fullmatch(r"(\w+): (\[?\w+]?)( \(.*\))?", text.strip())
    if not match:
        raise ValueError(f"the runtime cannot read a field like {text.strip()!r}")
    return Field(match[1], match[2], parse_attributes(match[3] or ""))


def parse_tables(schema: str) -> list[Table]:
    return [
        Table(
            name,
            parse_attributes(attributes).get("c_struct", name.lower()),
            [parse_field(text) for text in body.split(";")[:-1]],
        )
        for name, attributes, body in re.findall(r"^table (\w+)(.*?){(.*?)}", schema, re.M | re.S)
    ]


def row(table: Table, field: Field, widths: dict[str, int], table_names: set[str]) -> str:
    member = f"{table.struct}, {field.attributes.get('c_member', field.name)}"
    if field.type == "bool":
        return f"FLAG({member})"
    if field.type == "string":
        return f"STRING({member})"
    if field.type in widths:
        return f"NUMBER({member}, {widths[field.type]})"
    count = field.attributes.get("c_count", field.name.removesuffix("s") + "_count")
    element = field.type.strip("[]")
    if element in table_names:
        return f"TABLES({member}, {count}, {element.upper()})"
    return f"{'STRINGS' if element == 'string' else 'WORDS'}({member}, {count})"


def generate() -> dict[Path, str]:
    """The text of each generated file."""
    schema = re.sub("//.*", "", (RUNTIME / "schema/module.fbs").read_text())
    tables = parse_tables(schema)
    names = {table.name for table in tables}
    enums = {name: SCALAR_BYTES[base] for name, base in re.findall(r"enum (\w+) : (\w+)", schema)}

    source = [
        f"// layout.c: {NOTICE}",
        "// clang-format off",
        '#include "module/layout_rows.h"',
        "",
    ]
    for table in tables:
        source.append(f"static const plumb_schema_field {table.struct}[] = {{")
        source += [f"    {row(table, f, SCALAR_BYTES | enums, names)}," for f in table.fields]
        source += ["    {0},", "};"]
    source += [
        "",
        "const plumb_schema_field *plumb_schema_fields(plumb_schema_table table) {",
        "  static const plumb_schema_field *const tables[PLUMB_SCHEMA_TABLE_COUNT] = {",
        *(f"      [PLUMB_SCHEMA_{table.name.upper()}] = {table.struct}," for table in tables),
        "  };",
        "  return tables[table];",
        "}",
    ]
    header = [
        f"// tables.h: {NOTICE}",
        "// clang-format off",
        "#ifndef PLUMB_MODULE_TABLES_H",
        "#define PLUMB_MODULE_TABLES_H",
        "",
        "#define PLUMB_EACH_SCHEMA_TABLE(X) \\",
        " \\\n".join(f"  X(PLUMB_SCHEMA_{table.name.upper()}, {table.name})" for table in tables),
        "",
        "#endif",
    ]
    files = {"layout.c": source, "tables.h": header}
    return {RUNTIME / "module" / name: "\n".join(lines) + "\n" for name, lines in files.items()}


if __name__ == "__main__":
    for path, text in generate().items():
        path.write_text(text)
