"""Run each page's examples when the site is built, and show their output and figures.

An example is a block marked `python`, or `py` if it is too slow for the tests. The output or the
picture that a page holds for readers of the repository is replaced by the fresh one.
"""

import ast
import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from mkdocs.structure.files import File

DATA = Path(__file__).parents[2] / "examples" / "data"
EXAMPLE = re.compile(
    r"(?P<block>```py(?:thon)?\n(?P<code>.*?)```\n)"
    r"(?:\n```text\n.*?```\n)?(?:\n!\[(?P<caption>[^]]*)\]\([^)]*\)\n)?",
    re.DOTALL,
)
DOTS_AN_INCH = 110


def is_worth_showing(value):
    return value is not None and not (
        isinstance(value, np.ndarray) and value.size and isinstance(value.flat[0], Axes)
    )


def output_of(code, namespace):
    """What the code prints, and the value of each bare expression, as at Python's prompt."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for statement in ast.parse(code).body:
            if not isinstance(statement, ast.Expr):
                exec(compile(ast.Module([statement], []), "<example>", "exec"), namespace)
                continue
            value = eval(compile(ast.Expression(statement.value), "<example>", "eval"), namespace)
            if is_worth_showing(value):
                print(value)
    return output.getvalue()


def new_figures():
    for number in plt.get_fignums():
        image = io.BytesIO()
        plt.figure(number).savefig(image, dpi=DOTS_AN_INCH)
        yield image.getvalue()
    plt.close("all")


def on_page_markdown(markdown, page, config, files):
    plt.switch_backend("Agg")
    namespace = {"__name__": "__main__"}

    def with_results(match):
        parts = [match["block"]]
        if output := output_of(match["code"], namespace):
            parts.append(f"```text\n{output}```\n")
        for i, image in enumerate(new_figures()):
            path = f"figures/{page.file.name}-{match.start()}-{i}.png"
            files.append(File.generated(config, path, content=image))
            parts.append(f"![{match['caption'] or 'The figure that this code draws'}]({path})\n")
        return "\n".join(parts)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(DATA, "examples/data")
        return EXAMPLE.sub(with_results, markdown)
