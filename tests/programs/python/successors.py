"""Each interpreter ends before the next is made, whose code then has the same addresses."""

import importlib
import sys

NAME = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
HEAD = "import sys; sys.path.append('.'); from burning import burn\n"

interpreters = importlib.import_module(NAME)
for index in range(10, 22):
    interpreter = interpreters.create()
    interpreters.run_string(interpreter, f"{HEAD}def work_{index}(): burn(50)\nwork_{index}()")
    interpreters.destroy(interpreter)
