"""The kinds of program. Each module has `write(random)`, which gives the source of one.

A program defines `run`, and `call0`, `call1` and so on, which make the arguments of its calls.
"""

from fuzz.families import arrays, containers, flow, loops, mixed, numbers, objects, stencils, tiny

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.write
    for module in (mixed, arrays, loops, containers, numbers, flow, stencils, tiny, objects)
}
